"""--url: which side a name is on, and where a key and a request may go."""

import asyncio
from pathlib import Path

import httpx
import numpy as np
import pytest
from numpy.testing import assert_array_equal
from safetensors.numpy import save_file

from harness.servers import free_port
from service.cli import sending
from service.cli.asking import Asking
from service.cli.flags import CommandError
from service.cli.local import Local
from service.cli.questions import expression_question, op_question
from service.cli.remote import Server
from service.engine.loops.sources import WithMissingValues
from service.ops.registry import find_op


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
def clients_made(monkeypatch):
    """No real client is made, so nothing can be sent."""
    made = []
    monkeypatch.setattr(httpx, "AsyncClient", lambda **options: made.append(options))
    monkeypatch.setattr(httpx, "AsyncHTTPTransport", object)
    return made


@pytest.mark.parametrize(
    ("url", "key", "says"),
    [
        ("opserve.invalid:8000", "secret", "https://opserve.invalid:8000"),
        ("localhost.invalid", "secret", "needs a scheme"),
        ("192.0.2.1:8000", "secret", "needs a scheme"),
        ("me:secret@opserve.invalid", None, "needs a scheme"),
        ("localhost:8000", "secret\n", "line break"),
    ],
)
def test_a_key_is_not_given_away(clients_made, url, key, says):
    with pytest.raises(CommandError, match=says) as refused:
        Server(url, key, None)
    assert "secret" not in str(refused.value)
    assert not clients_made


@pytest.mark.parametrize("url", ["localhost:1", "127.0.0.1:1", "[::1]:1", "http://a.invalid", "https://a.invalid"])
def test_a_key_goes_to_loopback_or_by_a_stated_scheme(clients_made, url):
    Server(url, "secret", None)
    assert clients_made[0]["headers"] == {"authorization": "Bearer secret"}
    assert (clients_made[0]["transport"] is None) == url.endswith("invalid")


def test_loopback_takes_no_proxy(opserve, server, monkeypatch):
    for name in "no_proxy", "NO_PROXY":
        monkeypatch.delenv(name, raising=False)
    for name in "http_proxy", "all_proxy":
        monkeypatch.setenv(name, f"http://127.0.0.1:{free_port()}")
    assert opserve("eval", "1 + 1", "--url", server.url) == "int64[]\n2\n"


def test_the_mark_for_missing_values_travels_with_an_input(server):
    x = WithMissingValues(np.float32([1, np.nan, 3]))

    async def check(question):
        async with Local(None, "keys") as local, Asking(server.url, None, None) as asking:
            (here,) = await local.execute(question.job, lambda _: None)
            assert_array_equal(await asking.answer(question, lambda _: None), here)

    assert sending.layout(x)["hasMissingValues"] is True
    asyncio.run(check(op_question(find_op("mean"), [], [x])))  # as a raw body
    asyncio.run(check(expression_question("mean(x)", ["x"], [x])))  # inline
