"""/v1/stats and /v1/diff as requests. tests/cli/test_surveys.py checks their answers, from here and from a server."""

import numpy as np
import pytest
from opserve_client import Client, File, Ref
from safetensors.numpy import save_file

from harness.calls import refusal
from harness.servers import running_server

LAYERS = {f"layer.{number}": np.arange(2**19, dtype=np.float32) + number for number in range(12)}
MODEL = {"file": "m.safetensors"}


@pytest.fixture(scope="module")
def server(tmp_path_factory):
    """Its memory is less than the file, and than what its threads could use."""
    data, store = tmp_path_factory.mktemp("data"), tmp_path_factory.mktemp("store")
    save_file(LAYERS, data / "m.safetensors")
    with running_server("--data", data, "--store", store, "--memory", "16MiB", "--threads", "8") as started:
        yield started


def test_one_request_sums_up_more_than_fits_in_memory(server):
    shares = []
    with Client(server.url) as client:
        found = client.stats(File("m.safetensors"))
        assert client.stats(File("m.safetensors"), progress=shares.append) == found
        assert len(client.stats(File(""))["arrays"]) == len(LAYERS)
    assert {row["name"]: row["greatest"] for row in found["arrays"]} == {name: x.max() for name, x in LAYERS.items()}
    assert (shares, shares[-1]) == (sorted(shares), 1)
    assert server.metric("opserve_requests_total", op="stats", status="200") == 3


def test_an_upload_is_compared_with_a_file(server):
    with Client(server.url) as client:
        client.upload("wide", LAYERS["layer.0"].astype(np.float64))
        places = Ref("wide"), File("m.safetensors/layer.1")
        assert client.diff(*places, atol=1)["arrays"][0]["dtypes"] == ["float64", "float32"]
        (row,) = client.diff(*places, atol=1, ignore_dtype=True)["arrays"]
        assert (row["name"], row["verdict"], row["largest"]) == ("wide", "close", 1)
        assert [row["name"] for row in client.stats(Ref(""))["arrays"]] == ["wide"]


@pytest.mark.parametrize(
    ("route", "body", "status", "code", "field"),
    [
        ("stats", {}, 422, "missing_field", None),
        ("stats", {"file": None}, 422, "missing_field", None),
        ("stats", MODEL | {"ref": "x"}, 422, "invalid_field", None),
        ("stats", MODEL | {"slice": "0"}, 422, "unknown_field", "slice"),
        ("stats", {"ref": "x", "decode": True}, 422, "invalid_field", "decode"),
        ("stats", {"file": "absent"}, 404, "file_not_found", "file"),
        ("diff", {"a": MODEL}, 422, "missing_field", "b"),
        ("diff", {"a": MODEL, "b": {"ref": "absent"}}, 404, "tensor_not_found", "b.ref"),
        ("diff", {"a": MODEL, "b": MODEL, "atol": -1}, 422, "invalid_field", "atol"),
        ("diff", {"a": MODEL, "b": MODEL, "rtol": "NaN"}, 422, "invalid_field", "rtol"),
    ],
)
def test_bad_requests(server, route, body, status, code, field):
    assert refusal(server.client.post(f"/v1/{route}", json=body), status, code).get("field") == field


def test_the_deadline_ends_a_survey_and_is_no_reason_to_skip(server):
    reply = server.client.post("/v1/stats", json=MODEL, headers={"request-timeout": "0.005"})
    refusal(reply, 504, "deadline_exceeded")


def test_the_reply_is_no_tensor(server):
    refusal(server.client.post("/v1/stats", json=MODEL, headers={"accept": "text/csv"}), 406, "not_acceptable")
