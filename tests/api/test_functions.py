"""Calls of the functions of --functions, under /v1 and as models under /v2."""

import json
import warnings
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest
import tritonclient.http as triton
import xarray
import zarr
from numpy.testing import assert_allclose, assert_array_equal
from tritonclient.utils import InferenceServerException

from harness import servers
from harness.calls import array, outputs, post, refusal, result_of, tensor
from harness.servers import running_server
from tests.compatibility import programs

PAGE = "docs/functions.md"
FUNCTIONS = """
[scaled]
summary = "<b>Times</b> [w](x)"
inputs = { x = "int32[-1]", w = "float64[]" }
steps.y = "x * w"

[picked]
inputs = { rows = "int64[-1]" }
data.table = { file = "private/table.npy" }
steps.found = "gather(table, rows) + 424242 * 0"

[shifted]
inputs = { x = "float32[-1]" }
data.offset = { ref = "private.offset" }
steps.y = "x + offset + 424242 * 0"

[since]
parameters = { start = "2020-01" }
data.t = { file = "private/month*.nc/t" }
steps.kept = "sel(t, time=slice(start, None))"
steps.best = "idxmax(kept, dimensions='time')"

[plus]
inputs = { x = "float64[-1]" }
data.t = { file = "private/grid.zarr/t" }
steps.y = "sum(coord(x, dimensions='lat')) + sum(x) + sum(t)"

[anomaly]
inputs = { x = "float64[-1]" }
data.t = { file = "private/month*.nc/t" }
steps.y = "x - t"

[counted]
data.table = { file = "private/table.npy" }
steps.n = "size(table)"

[missing]
data.x = { file = "private/nowhere.npy" }
steps.total = "sum(x)"
"""
LOGITS = np.float32([[1, 4, 2, 3], [9, 0, 7, 8]])


def write_month(folder, month):
    times = xarray.date_range(f"2020-{month:02}", periods=1, freq="MS")
    with warnings.catch_warnings(action="ignore"):
        xarray.DataArray([10.0 * month], {"time": times}, name="t").to_netcdf(folder / f"month{month}.nc")


@pytest.fixture(scope="module")
def private(tmp_path_factory):
    (folder := tmp_path_factory.mktemp("data") / "private").mkdir()
    np.save(folder / "table.npy", np.arange(5.0))
    write_month(folder, 1), write_month(folder, 2)
    return folder


@pytest.fixture(scope="module")
def server(tmp_path_factory, private):
    file = tmp_path_factory.mktemp("functions") / "functions.toml"
    file.write_text(programs.blocks(PAGE, "toml")[0] + FUNCTIONS)
    with running_server("--functions", file, "--data", private.parent, "--store", file.parent / "store") as running:
        running.client.put("/v1/tensors/private.offset", json={"dtype": "float32", "data": [1]}).raise_for_status()
        yield running
        assert '"level": "error"' not in running.log, running.log


@pytest.fixture
def models(server):
    with triton.InferenceServerClient(f"127.0.0.1:{server.port}") as client:
        yield client


def call(client, name, headers=None, **inputs):
    sent = {name: tensor(x) if isinstance(x, np.ndarray) else x for name, x in inputs.items()}
    return post(client, {"inputs": sent}, f"/v1/functions/{name}", headers)


def classified(logits, k=2, temperature=1):
    p = np.exp(logits.astype(float) / temperature)
    classes = np.argsort(-p, axis=1)[:, :k]
    return classes, np.take_along_axis(p / p.sum(1, keepdims=True), classes, 1)


def assert_classified(classes, scores, *given):
    assert_array_equal(classes, classified(*given)[0])
    assert_allclose(scores, classified(*given)[1], rtol=1e-5)


def as_input(name, values, binary=True):
    datatype = triton.np_to_triton_dtype(values.dtype)
    return triton.InferInput(name, list(values.shape), datatype).set_data_from_numpy(values, binary)


def fast(server):
    return server.metric("opserve_fast_path_requests_total")


HAS_FAST_PATH = "OPSERVE_NO_FAST_PATH" not in servers.ENVIRONMENT


def test_calls_take_the_fast_path_and_are_counted_by_name(server, client):
    before, counted = fast(server), server.metric("opserve_requests_total", op="classify", status="200")
    for logits, k, temperature in [(LOGITS, 2, 1), (-LOGITS, 2, 1), (LOGITS[:1], 3, 1), (LOGITS, 2, 0.5)]:
        found = outputs(call(client, "classify", logits=logits, k=k, temperature=temperature))
        assert_classified(*found.values(), logits, k, temperature)
    assert fast(server) - before == 4 * HAS_FAST_PATH
    assert server.metric("opserve_requests_total", op="classify", status="200") - counted == 4


@pytest.mark.parametrize("x", [[1, 2], {"data": [1, 2]}, {"shape": [2], "data": "AQAAAAIAAAA="}])
def test_json_need_not_repeat_a_dtype(client, x):
    reply = client.post("/v1/functions/scaled", json={"inputs": {"w": 1.5, "x": x}})
    assert outputs(reply)["y"].tolist() == [1.5, 3]


@pytest.mark.parametrize(
    ("inputs", "code", "field", "said"),
    [
        ({}, "missing_field", "inputs.logits", "float32[-1, 4]"),
        ({"logit": LOGITS}, "unknown_field", "inputs.logit", "Its inputs: logits"),
        ({"logits": LOGITS, "p": 1}, "unknown_field", "inputs.p", "k, temperature"),
        ({"logits": LOGITS.astype(float)}, "invalid_dtype", "inputs.logits", "float64[2, 4]"),
        ({"logits": LOGITS[0]}, "invalid_shape", "inputs.logits", "float32[4]"),
        ({"logits": LOGITS[:, :3]}, "invalid_shape", "inputs.logits", "float32[2, 3]"),
        ({"logits": {"file": "private/table.npy"}}, "invalid_dtype", "inputs.logits", "float64[5]"),
        ({"logits": LOGITS, "k": 1.5}, "invalid_field", "inputs.k", "whole number"),
        ({"logits": LOGITS, "k": True}, "invalid_field", "inputs.k", "whole number"),
        ({"logits": LOGITS, "k": "1) + (2"}, "invalid_field", "inputs.k", "whole number"),
        ({"logits": LOGITS, "temperature": LOGITS}, "invalid_field", "inputs.temperature", "a number"),
    ],
)
def test_a_call_is_checked_against_the_signature(client, inputs, code, field, said):
    problem = refusal(call(client, "classify", **inputs), 422, code)
    assert problem["field"] == field
    assert said in problem["detail"]


def test_an_unknown_name_makes_no_label(client):
    for reply in client.get("/v1/functions/nonesuch"), call(client, "nonesuch", x=1):
        refusal(reply, 404, "function_not_found")
    assert client.post("/v2/models/nonesuch/infer", json={}).status_code == 404
    assert "nonesuch" not in client.get("/metrics").text


def test_a_function_sees_the_current_version_of_a_file_or_an_upload(client, private):
    for size in 7, 7, 3, 5:
        values = np.random.default_rng().random(size, np.float32)
        np.save(private / "table.npy", values)
        upload = {"dtype": "float32", "data": [float(values[0])]}
        client.put("/v1/tensors/private.offset", json=upload).raise_for_status()
        assert outputs(call(client, "picked", rows=np.int64([2])))["found"] == values[2]
        assert outputs(call(client, "shifted", x=np.float32([0])))["y"] == values[0]
        assert outputs(call(client, "counted"))["n"] == size  # for which nothing is read


def test_a_pattern_gains_files_and_replies_have_labels_and_progress(client, private):
    path, body = "/v1/functions/since", {"inputs": {"start": "2020-02"}, "labels": True}
    kept = client.post(path, json=body).json()["outputs"]["kept"]
    assert (kept["data"], kept["dimensionNames"]) == ([20], ["time"])
    write_month(private, 3)
    assert array(result_of(client, body, path)["kept"]).tolist() == [20, 30]
    (private / "month3.nc").unlink()


def test_a_reply_may_be_csv(client):
    header, *rows = call(client, "scaled", {"accept": "text/csv"}, x=[1, 2], w=1.5).text.splitlines()
    assert [float(row.split(",")[header.split(",").index("y")]) for row in rows] == [1.5, 3]


def test_text_stays_a_value(client):
    assert (
        "2020-01'" in refusal(call(client, "since", start="2020-01', None)) + (t"), 422, "invalid_selection")["detail"]
    )


def test_callers_see_neither_steps_nor_the_names_of_data(server, client):
    unreadable = call(client, "missing")
    refused = [
        call(client, "picked", rows=np.int64([99])),
        call(client, "picked", rows=np.int64([0]), table={"file": "other.npy"}),
        call(client, "classify", logits=LOGITS, k=5),
        call(client, "since", start="2031"),
        call(client, "since", {"accept": "text/event-stream"}, start="2031"),
    ]
    under_v2 = [client.get("/v2/models/missing"), client.post("/v2/models/missing/infer", json={})]
    assert [each.status_code for each in (*refused, *under_v2)] == [422] * 5 + [503] * 2
    refusal(unreadable, 503, "storage_unavailable")
    for reply in unreadable, *refused, *under_v2, client.get("/v1/functions"), client.get("/openapi.json"):
        assert not [word for word in ("private", "424242", "top_k(p", "sel(t") if word in reply.text], reply.text
    (line,) = [line for line in server.log.splitlines() if unreadable.headers["x-request-id"] in line]
    assert "private/nowhere.npy" in line


def test_an_error_does_not_quote_the_coordinates_of_data(server, client):
    reply = call(client, "since", start="2031")
    assert "2020" not in refusal(reply, 422, "invalid_selection")["detail"]
    (line,) = [line for line in server.log.splitlines() if reply.headers["x-request-id"] in line]
    assert "2020-01" in line


def test_nor_does_an_input_on_other_coordinates_learn_them(server, client):
    x = {
        "dtype": "float64",
        "data": [1, 2],
        "dimensionNames": ["time"],
        "coordinates": {"time": ["1999-01", "1999-02"]},
    }
    reply = call(client, "anomaly", x=x)
    detail = refusal(reply, 422, "axis_mismatch")["detail"]
    assert "do not fit the data of anomaly" in detail
    assert "2020" not in detail
    (line,) = [line for line in server.log.splitlines() if reply.headers["x-request-id"] in line]
    assert "2020-01" in line


@pytest.mark.parametrize("damaged", ["own.zarr/t", "own.zarr/lat", "private/grid.zarr/t"])
def test_a_damaged_chunk_is_the_callers_fault_only_in_a_file_that_it_named(client, private, damaged):
    for name in "own.zarr", "private/grid.zarr":
        grid = zarr.open_group(private.parent / name, mode="w")
        for key in "t", "lat":
            grid.create_array(key, data=np.arange(1.0, 4), dimension_names=["lat"])
    assert outputs(call(client, "plus", x={"file": "own.zarr/t"}))["y"] == 18
    (private.parent / damaged / "c/0").write_bytes(b"no")
    reply = call(client, "plus", x={"file": "own.zarr/t"})
    if damaged.startswith("own"):
        problem = refusal(reply, 422, "unreadable_file")
        assert problem["field"] == "inputs.x"
        assert damaged in problem["detail"]
    else:
        refusal(reply, 503, "storage_unavailable")
    assert "private" not in reply.text


def test_each_function_has_an_entry_whose_example_works(client):
    paths = client.get("/openapi.json").json()["paths"]
    names = [each["name"] for each in client.get("/v1/functions").json()["functions"]]
    assert names == ["classify", "scaled", "picked", "shifted", "since", "plus", "anomaly", "counted", "missing"]
    for path in (f"/v1/functions/{name}" for name in names if name not in ("plus", "missing")):
        example = paths[path]["post"]["requestBody"]["content"]["application/json"]["example"]
        assert client.post(path, json=example).status_code == 200
    entry = paths["/v1/functions/scaled"]["post"]
    assert entry.pop("summary") == "<b>Times</b> [w](x)"
    assert "Times" not in json.dumps(entry)  # a description is read as Markdown


def test_a_model_has_metadata_and_readiness(models):
    described = models.get_model_metadata("classify", "1")
    assert described["inputs"] == [{"name": "logits", "datatype": "FP32", "shape": [-1, 4]}]
    assert [tuple(each.values()) for each in described["outputs"]] == [
        ("classes", "INT64", [-1, -1]),
        ("scores", "FP32", [-1, -1]),
    ]
    assert [each["datatype"] for each in models.get_model_metadata("since")["outputs"]] == ["FP64", "BYTES"]
    assert [models.is_model_ready(name) for name in ("classify", "picked", "missing")] == [True, True, False]
    assert "classify" in [each["name"] for each in models.get_model_repository_index()]


@pytest.mark.parametrize("binary", [(True, True), (True, False), (False, False)])
@pytest.mark.parametrize("ids", [("", "", ""), ("a", "b", "longer"), ('"', "é\n", "a b")])
def test_a_model_echoes_each_id(server, models, binary, ids):
    wanted = [triton.InferRequestedOutput(*each) for each in zip(("scores", "classes"), binary, strict=True)]
    before = fast(server)
    for id, logits in zip(ids, (LOGITS, -LOGITS, LOGITS / 2), strict=True):
        reply = models.infer("classify", [as_input("logits", logits, binary[0])], outputs=wanted, request_id=id)
        assert_classified(reply.as_numpy("classes"), reply.as_numpy("scores"), logits)
        assert reply.get_response().get("id", "") == id
    assert fast(server) - before == 3 * (HAS_FAST_PATH and '"' not in ids)


def test_an_id_that_is_not_first_is_echoed_too(client):
    for id in "ab":
        text = json.dumps({"inputs": [as_input("logits", LOGITS)._get_tensor()], "id": id}).encode()
        headers = {"inference-header-content-length": str(len(text))}
        assert (
            client.post("/v2/models/classify/infer", content=text + LOGITS.tobytes(), headers=headers).json()["id"]
            == id
        )


def test_concurrent_calls_of_a_model_get_their_own_answers(server):
    def keep_calling(caller):
        random = np.random.default_rng(caller)
        with triton.InferenceServerClient(f"127.0.0.1:{server.port}", concurrency=8) as models:
            sent = {f"{caller}-{each:02}": random.normal(size=(1, 4)).astype("f4") for each in range(40)}
            calls = {
                id: models.async_infer("classify", [as_input("logits", x)], request_id=id) for id, x in sent.items()
            }
            for id, pending in calls.items():
                reply = pending.get_result()
                assert reply.get_response()["id"] == id
                assert_classified(reply.as_numpy("classes"), reply.as_numpy("scores"), sent[id])

    with ThreadPoolExecutor(3) as pool:
        list(pool.map(keep_calling, range(3)))


def test_a_model_takes_parameters_and_gives_the_outputs_asked_for(models):
    for k in 3, "3":
        wanted = [triton.InferRequestedOutput("classes")]
        reply = models.infer("classify", [as_input("logits", LOGITS)], outputs=wanted, parameters={"k": k})
        assert_array_equal(reply.as_numpy("classes"), classified(LOGITS, 3)[0])
        assert reply.as_numpy("scores") is None
    reply = models.infer("scaled", [as_input("w", np.array(2.0)), as_input("x", np.int32([1, 2]))])
    assert reply.as_numpy("y").tolist() == [2, 4]
    reply = models.infer("since", [], parameters={"start": "2020-02"})
    assert (reply.as_numpy("kept").tolist(), reply.as_numpy("best").item()[:10]) == ([20], "2020-02-01")


@pytest.mark.parametrize(
    ("names", "options", "said"),
    [
        ([], {}, "needs the input logits"),
        (["x"], {}, "no input 'x'"),
        (["logits", "logits"], {}, "Two inputs"),
        (["logits"], {"parameters": {"kk": 1}}, "no parameter 'kk'"),
        (["logits"], {"parameters": {"k": "many"}}, "whole number"),
        (["logits"], {"outputs": [triton.InferRequestedOutput("p")]}, "no output 'p'"),
        (["logits"], {"model_version": "2"}, "no version"),
    ],
)
def test_a_bad_call_of_a_model_is_told_why(models, names, options, said):
    with pytest.raises(InferenceServerException, match=said):
        models.infer("classify", [as_input(name, LOGITS) for name in names], **options)


@pytest.mark.slow
def test_workers_serve_the_functions(tmp_path):
    (file := tmp_path / "functions.toml").write_text(programs.blocks(PAGE, "toml")[0])
    with running_server("--functions", file, "--workers", 2) as running:
        assert_classified(*outputs(call(running.client, "classify", logits=LOGITS)).values(), LOGITS)
