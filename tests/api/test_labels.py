"""Labels in requests and in replies."""

import json

import msgpack
import numpy as np
import pytest
import xarray

from harness.calls import refusal
from harness.servers import running_server

JSON, MSGPACK, NPY = "application/json", "application/vnd.msgpack", "application/x-npy"
TIMES = ["2020-02-29T00:00:00", "2020-02-30T00:00:00", "2020-03-01T06:00:00"]
T = {
    "dtype": "float32",
    "shape": [3, 2],
    "dimensionNames": ["time", "station"],
    "coordinates": {"time": TIMES, "station": ["Oslo", "Zürich"]},
    "units": "K",
    "calendar": "360_day",
    "data": [1, 6, 5, 4, 3, 2],
}


def post(client, path, body, media_type=JSON, accept=None):
    content = msgpack.packb(body) if media_type == MSGPACK else json.dumps(body)
    return client.post(path, content=content, headers={"content-type": media_type, "accept": accept or media_type})


def read(reply):
    assert reply.status_code == 200, reply.text
    return msgpack.unpackb(reply.content) if reply.headers["content-type"] == MSGPACK else reply.json()


def graph(text, inputs, **step):
    return {"inputs": inputs, "steps": [{"name": "y", "expression": text, **step}], "labels": True}


def evaluate(client, text, media_type=JSON, **inputs):
    return read(post(client, "/v1/graph", graph(text, inputs), media_type))["outputs"]["y"]


def vector(coordinates, **more):
    data = [position % 100 for position in range(len(coordinates))]
    return {"dtype": "int8", "data": data, "dimensionNames": ["x"], "coordinates": {"x": coordinates}, **more}


@pytest.mark.parametrize("media_type", [JSON, MSGPACK])
@pytest.mark.parametrize("text", ["t", "idxmax(t, dimensions='time')", "idxmin(t, dimensions='station')"])
def test_an_output_can_be_sent_back(client, media_type, text):
    first = evaluate(client, text, media_type, t=T)
    assert evaluate(client, "x", media_type, x=first) == first
    assert evaluate(client, "x", x=evaluate(client, "t", t=T)) == T


def test_a_reply_has_no_labels_unless_they_are_asked_for(client):
    reply = post(client, "/v1/execute", {"op": "max", "inputs": [T], "dimensions": "time"})
    assert reply.content == b'{"outputs":[{"dtype":"float32","shape":[2],"data":[5.0,6.0]}]}'


@pytest.mark.parametrize("media_type", [JSON, MSGPACK])
def test_times_and_text_are_never_shown_as_numbers(client, media_type):
    t = T | {"data": [1, None, 5, None, 3, None], "hasMissingValues": True}
    for _ in range(3):  # a plan that is used again must not take the text for raw bytes
        reply = post(client, "/v1/execute", {"op": "idxmax", "inputs": [t], "dimensions": "time"}, media_type)
        assert read(reply)["outputs"] == [{"dtype": "text", "shape": [2], "data": [TIMES[1], None]}]
    assert evaluate(client, "unlabel(coord(t, dimensions='station'))", t=T)["data"] == ["Oslo", "Zürich"]


@pytest.mark.parametrize(("more", "cause"), [({"op": "idxmax"}, "is times"), ({"op": "max", "labels": True}, "labels")])
def test_npy_refuses_what_it_cannot_hold(client, more, cause):
    reply = post(client, "/v1/execute", {"inputs": [T], "dimensions": "time", **more}, accept=NPY)
    assert reply.status_code == 406
    assert cause in reply.json()["detail"]


def test_requests_that_differ_only_in_labels_get_their_own_answers(client):
    for coordinates, units, expected in [([1, 2], "K", 0), ([2, 1], "K", 1), ([1, 2], "m", 0)] * 3:
        x = vector(coordinates, units=units, shape=[2], data=b"\0\1")
        body = {"op": "sel", "inputs": [x], "at": {"x": 1}, "labels": True}
        (output,) = read(post(client, "/v1/execute", body, MSGPACK))["outputs"]
        assert (output["data"], output["units"]) == (bytes([expected]), units)


def test_events_have_labels_and_text(client):
    body = graph("idxmax(t, dimensions='station')", {"t": T})
    last = post(client, "/v1/graph", body, accept="text/event-stream").text.split("event: result\ndata: ")[1]
    output = json.loads(last)["outputs"]["y"]
    assert (output["data"], output["coordinates"]) == (["Zürich", "Oslo", "Oslo"], {"time": TIMES})


def test_a_gradient_has_its_inputs_axes_and_not_its_units(client):
    (output,) = read(post(client, "/v1/gradient", {"op": "sum", "inputs": [T], "labels": True}))["outputs"]
    assert output["coordinates"] == T["coordinates"]
    assert "units" not in output


def test_an_explanation_says_what_the_reply_would(client):
    body = graph("idxmax(t, dimensions='time')", {"t": T})
    output = read(post(client, "/v1/graph", body))["outputs"]["y"]
    del output["data"]
    assert read(post(client, "/v1/explain", body))["outputs"]["y"] == output


@pytest.mark.parametrize("names", ["lat", '["lat"]', "('lat',)"])
def test_labels_can_be_asked_for_in_a_query(client, names):
    query = f"dtype=int8&shape=2&names={names}&labels=true"
    reply = client.post(f"/v1/ops/label?{query}", content=b"\1\2", headers={"accept": JSON})
    assert read(reply)["outputs"][0]["dimensionNames"] == ["lat"]


def test_at_is_read_from_a_query(client):
    query = {"dtype": "int8", "shape": "2", "at": '{"lat": {"from": 1, "to": 2}}'}
    problem = client.post("/v1/ops/sel", params=query, content=b"\1\2").json()
    assert problem["field"] == "at"
    assert "'lat' stands for no axis" in problem["detail"]


def test_two_axes_of_one_name_keep_their_own_coordinates(client):
    output = evaluate(client, "label(t, names=['x', 'x'])", t=T)
    assert output["coordinates"] == {"x": TIMES, "x_": ["Oslo", "Zürich"]}


@pytest.mark.parametrize(
    ("sent", "kept"),
    [
        (["2020-01", "2020-02-03 04:05"], ["2020-01-01T00:00:00", "2020-02-03T04:05:00"]),
        (["2020-01-01T01:00+01:00", "2020-01-01T01:00-0130"], ["2020-01-01T00:00:00", "2020-01-01T02:30:00"]),
        (["2019-20", "2020-21"], ["2019-20", "2020-21"]),
        (["2020-01", "all"], ["2020-01", "all"]),
        ([2**63 + 1, 3], [2**63 + 1, 3]),
        ([0.1, "NaN"], [0.1, "NaN"]),
    ],
)
def test_how_coordinates_are_read(client, sent, kept):
    assert evaluate(client, "x", x=vector(sent))["coordinates"] == {"x": kept}


@pytest.mark.parametrize(
    ("x", "field", "cause"),
    [
        (T | {"dimensionNames": ["time"]}, "dimensionNames", "has 1 entries"),
        (T | {"dimensionNames": ["time", "time"]}, "dimensionNames", "Two axes are called 'time'"),
        (T | {"coordinates": {"lat": [1, 2]}}, "coordinates.lat", "Use 'time' or 'station'"),
        (T | {"coordinates": {"time": [1, 2]}}, "coordinates.time", "has size 3, but 2"),
        (T | {"coordinates": [1, 2]}, "coordinates", "must be a map"),
        (T | {"calendar": "standard"}, "coordinates.time", "calendar has no '2020-02-30"),
        (T | {"calendar": "lunar"}, "calendar", "360_day"),
        (T | {"units": 1}, "units", "text"),
        (vector([1, "a"]), "coordinates.x", "all numbers or all text"),
        (vector([1, None]), "coordinates.x", "position 1"),
        (vector([[1], [2]]), "coordinates.x", "flat list"),
        (vector(["a\0", "a"]), "coordinates.x", "NUL"),
        (vector(["\ud800"]), "coordinates.x", "Unicode"),
        (vector(["2020-01-01T00:00 CET"]), "coordinates.x", "is no date"),
        (vector(["2020-01-01T00:00+25:00"]), "coordinates.x", "is no date"),
        ({"dtype": "text", "data": [1]}, "dtype", "list of text"),
    ],
)
def test_bad_labels_are_refused_with_the_cause(client, x, field, cause):
    reply = post(client, "/v1/execute", {"op": "unlabel", "inputs": [x]})
    assert (reply.status_code, reply.json()["field"]) == (422, f"inputs[0].{field}")
    assert cause in reply.json()["detail"]


def test_labels_go_with_any_layout(client):
    values = np.array(T["data"], ">f4").reshape(3, 2)
    x = T | {"data": values.tobytes("F"), "order": "F", "byteOrder": "big"}
    assert evaluate(client, "sel(x, station='Oslo')", MSGPACK, x=x)["data"] == np.float32([1, 5, 3]).tobytes()


def test_coordinates_count_toward_memory():
    padded = vector(["x" * 1024, *map(str, range(30_000))])  # each is held as wide as the longest
    with running_server("--memory", "64MiB") as server:
        refusal(post(server.client, "/v1/execute", {"op": "sum", "inputs": [padded]}), 413, "exceeds_memory")
        padded["coordinates"]["x"][0] = "x"
        assert post(server.client, "/v1/execute", {"op": "max", "inputs": [padded]}).status_code == 200


def test_an_answer_lines_up_with_its_file_in_xarray(client, data_folder):
    t = xarray.DataArray([1.0, 2], {"lat": np.float32([10.1, 20.3])}, name="t")
    t.to_netcdf(data_folder / "narrow-latitudes.nc")
    answer = evaluate(client, "t * 2", t={"file": "narrow-latitudes.nc/t"})
    assert (xarray.DataArray(answer["data"], answer["coordinates"]) - t).values.tolist() == [1, 2]
