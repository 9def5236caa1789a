"""--url: which side a name is on, and where a key and a request may go."""

import json
from pathlib import Path

import httpx
import numpy as np
import pytest
from safetensors.numpy import save_file

from harness.servers import free_port
from tests.storage.samples import netCDF4


@pytest.fixture
def on_both_sides(opserve, data_folder, tmp_path, monkeypatch):
    """both/m.safetensors is here and on the server, with other values. both/theirs.npy is only there."""
    for folder, value in (tmp_path, 1), (data_folder, 2):
        (folder / "both").mkdir(exist_ok=True)
        save_file({"w": np.float32([value])}, folder / "both/m.safetensors")
    np.save(data_folder / "both/theirs.npy", np.float32([3]))
    monkeypatch.chdir(tmp_path)


@pytest.mark.parametrize(
    "words",
    [
        ["diff", "./both/m.safetensors", "file:both/m.safetensors"],
        ["diff", "file:both/m.safetensors/w", "both/m.safetensors/w"],
        ["stats", "both"],
        ["ls", "both/m.safetensors"],
    ],
)
def test_a_path_that_could_be_on_either_side_is_refused(opserve, on_both_sides, server, capsys, words):
    with pytest.raises(SystemExit) as stop:
        opserve(*words, "--url", server.url)
    assert stop.value.code == 2 or words[0] == "ls"
    assert "could be here or on the server. Write file:both" in f"{stop.value.code} {capsys.readouterr().err}"


def test_a_path_that_can_only_be_the_servers_is_read(opserve, on_both_sides, server):
    assert "theirs.npy" in opserve("stats", "both/theirs.npy", "--url", server.url)
    assert "theirs.npy" in opserve("ls", "file:both", "--url", server.url)


@pytest.mark.parametrize(("file", "name"), [("2", "2"), ("ref:x", "ref:x"), ("file:m", "file:m/w")])
def test_a_file_named_like_a_number_or_a_servers_array_needs_its_folder(opserve, on_both_sides, server, file, name):
    Path("both/m.safetensors").rename(file)
    with pytest.raises(SystemExit, match=f"Write ./{name} "):
        opserve("run", "sum", name, "--url", server.url)
    assert opserve("run", "sum", f"./{file}/w", "--url", server.url) == "float32[]\n1.\n"


@pytest.fixture
def sent(monkeypatch):
    """Each request. No transport opens a connection, and what answers is not opserve."""
    requests = []

    async def answer(_, request):
        requests.append(request)
        return httpx.Response(200, text="<h1>Log in</h1>")

    monkeypatch.setattr(httpx.AsyncHTTPTransport, "handle_async_request", answer)
    monkeypatch.delenv("OPSERVE_API_KEY", raising=False)
    return requests


@pytest.mark.parametrize(
    ("url", "key", "says"),
    [
        ("opserve.invalid:8000", "secret", "https://opserve.invalid:8000"),
        ("localhost.invalid", "secret", "with a scheme"),
        ("192.0.2.1:8000", "secret", "with a scheme"),
        ("me:secret@opserve.invalid", "", "with a scheme"),
        ("localhost:8000", "secret\n", "line break"),
    ],
)
def test_a_key_is_not_given_away(opserve, sent, url, key, says):
    with pytest.raises(SystemExit, match=says) as refused:
        opserve("ls", "--url", url, "--api-key", key)
    assert "secret" not in str(refused.value)
    assert not sent


@pytest.mark.parametrize("url", ["localhost:1", "127.0.0.1:1", "[::1]:1", "http://a.invalid", "https://a.invalid"])
def test_a_key_goes_to_loopback_or_by_a_stated_scheme(opserve, sent, url):
    with pytest.raises(SystemExit, match=r"answered 200\. Is it an opserve server"):
        opserve("ls", "--url", url, "--api-key", "secret")
    assert [request.headers["authorization"] for request in sent] == ["Bearer secret"]


def test_loopback_takes_no_proxy(opserve, server, monkeypatch):
    for name in "no_proxy", "NO_PROXY":
        monkeypatch.delenv(name, raising=False)
    for name in "http_proxy", "all_proxy":
        monkeypatch.setenv(name, f"http://127.0.0.1:{free_port()}")
    assert opserve("eval", "1 + 1", "--url", server.url) == "int64[]\n2\n"


def test_a_local_input_keeps_its_missing_values_and_its_axes(opserve, server, tmp_path):
    with netCDF4.Dataset(tmp_path / "gaps.nc", "w") as file:
        axes = file.createDimension("y", 1), file.createDimension("x", 3)
        file.createVariable("v", "f4", axes, fill_value=-9)[...] = [[1, -9, 3]]
    v = tmp_path / "gaps.nc/v"
    for words in ["run", "mean", v, "--dimensions", "x"], ["eval", "mean(v, dimensions='x')", f"v={v}"]:
        assert opserve(*words, "--url", server.url) == "float32[1] (y)\n[2.]\n"


def test_a_name_lists_nothing_that_only_starts_with_it(opserve, on_both_sides, server, data_folder):
    np.save(data_folder / "both_not.npy", 1)
    listed = json.loads(opserve("ls", "file:both", "--json", "--url", server.url))
    assert [each["name"] for each in listed["arrays"]] == ["m.safetensors/w", "theirs.npy"]
