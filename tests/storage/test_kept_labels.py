"""Labels stay with an upload, and with the safetensors files that the command writes."""

import json

import netCDF4
import numpy as np
import pytest
from safetensors import safe_open

from harness.calls import refusal
from service.core.coordinates import Coordinates, Unread
from service.core.errors import Refusal
from service.core.labels import Axis, labels_from
from service.core.specs import Spec
from service.storage.conventions import described, readable
from service.storage.stores.disk import File
from service.storage.uploads import Uploads

TIMES = ["2020-02-29T00:00:00", "2020-02-30T00:00:00", "2020-03-01T06:00:00"]
T = {
    "dtype": "float32",
    "shape": [3, 2],
    "dimensionNames": ["time", "station"],
    "coordinates": {"time": TIMES, "station": ["Oslo", "Zürich!"]},
    "units": "K",
    "calendar": "360_day",
    "data": [1, 6, 5, 4, 3, 2],
}


def evaluate(client, text, inputs, **step):
    body = {"inputs": inputs, "steps": [{"name": "y", "expression": text, **step}], "labels": True}
    reply = client.post("/v1/graph", json=body)
    assert reply.status_code == 200, reply.text
    return reply.json()["outputs"]["y"]


def keep(folder, values, labels):
    store = Uploads(folder, 2**30)
    with store.begin("x", Spec(values.dtype, values.shape), False, labels=labels) as upload:
        upload.write(values.ravel())
        store.commit([upload], lambda: None)
    return store


@pytest.mark.parametrize("layout", [{}, {"order": "F", "data": [1, 5, 3, 6, 4, 2]}], ids=["C", "F"])
def test_an_upload_keeps_its_labels(client, layout):
    client.put("/v1/tensors/kept", json=T | layout).raise_for_status()
    assert client.get("/v1/tensors/kept/data?labels=true").json() == T
    assert client.get("/v1/tensors/kept/data").json().keys() == {"dtype", "shape", "data"}

    description = client.get("/v1/tensors/kept").json()
    assert description["extents"] == {"time": TIMES[::2], "station": ["Oslo", "Zürich!"]}
    assert (description["units"], description["calendar"]) == ("K", "360_day")
    assert client.get("/v1/tensors?prefix=kept").json()["tensors"][0] == description

    part = client.get("/v1/tensors/kept/data?labels=true&slice=::-2,1").json()
    assert (part["coordinates"], part["data"]) == ({"time": TIMES[::-2]}, [2, 6])
    assert evaluate(client, "x", {"x": {"ref": "kept", "slice": "::-2,1"}}) == part


def test_stored_times_stay_times(client):
    t = T | {"data": [1, None, 5, None, 3, None], "hasMissingValues": True}
    stored = evaluate(client, "idxmax(t, dimensions='time')", {"t": t}, store="hottest")
    assert (stored["ref"], stored["dtype"], stored["dimensionNames"]) == ("hottest", "text", ["station"])
    assert client.get("/v1/tensors/hottest").json()["dtype"] == "text"
    assert client.get("/v1/tensors/hottest/data").json()["data"] == [TIMES[1], None]
    assert evaluate(client, "x[0]", {"x": {"ref": "hottest"}})["data"] == [TIMES[1]]
    refusal(client.get("/v1/tensors/hottest/data", headers={"accept": "application/x-npy"}), 406, "not_acceptable")


def test_a_stored_anomaly_meets_its_file_by_name(client, data_folder):
    values = np.arange(12, dtype=np.float32).reshape(4, 3) ** 2
    with netCDF4.Dataset(data_folder / "anomalous.nc", "w") as file:
        for name, along, dtype in ("time", [0, 31, 365, 396], "f8"), ("lat", [0.1, 0.2, 0.3], "f4"):
            file.createDimension(name, len(along))
            file.createVariable(name, dtype, name)[:] = along
        file["time"].setncatts({"units": "days since 2001-01-01", "calendar": "noleap"})
        file.createVariable("t", "f4", ("time", "lat"))[:] = values
    t = {"file": "anomalous.nc/t"}
    evaluate(client, "transpose(t - mean(t, by='time.month'))[::-1]", {"t": t}, store="anomaly")
    normal = evaluate(client, "t - a", {"t": t, "a": {"ref": "anomaly"}})
    assert normal["data"] == np.tile((values[:2] + values[2:]) / 2, (2, 1)).ravel().tolist()
    assert normal["coordinates"]["lat"] == np.float32([0.1, 0.2, 0.3]).tolist()


@pytest.mark.parametrize("dtype", ["int8", "uint64", "float16", "float32", "U3"])
def test_coordinates_keep_their_dtype_and_units(tmp_path, dtype):
    along = np.array([1, 2, 100]).astype(dtype)
    store = keep(tmp_path, np.int8([7, 8, 9]), labels_from([Axis("x", Coordinates(along, units="m"))]))
    with readable(store.open("x"), None) as array:
        found = array.labels.axes[0].coordinates
    assert (found.values.tolist(), found.units) == (along.tolist(), "m")
    assert found.kind == "text" or found.values.dtype == dtype
    with safe_open(tmp_path / "x.safetensors", "numpy") as file:
        assert file.get_tensor("tensor").tolist() == [7, 8, 9]
        assert json.loads(file.metadata()["opserve.labels"])["axes"][0]["name"] == "x"


def test_a_description_reads_only_the_ends_of_a_long_axis(tmp_path, monkeypatch):
    size = 10**6
    store = keep(tmp_path, np.zeros(size, np.int8), labels_from([Axis("x", Coordinates(np.arange(size)))]))
    sizes, fetch = [], File.fetch

    def counted(file, extents, *rest):
        extents = list(extents)
        sizes.extend(extent.size for extent in extents)
        return fetch(file, extents, *rest)

    monkeypatch.setattr(File, "fetch", counted)
    with store.open("x") as array:
        assert described(array)["extents"] == {"x": [0, size - 1]}
    assert 0 < sum(sizes) < 4096


def test_coordinates_that_could_not_be_read_are_still_refused(tmp_path):
    lost = Unread(2, Refusal("unreadable_file", "They were damaged."), "origin")
    with readable(keep(tmp_path, np.int8([1, 2]), labels_from([Axis("x", lost)])).open("x"), None) as array:
        (axis,) = array.labels.axes
    with pytest.raises(Refusal, match="They were damaged"):
        axis.coordinates.as_list()


@pytest.mark.parametrize(("old", "new"), [(b"int64", b"int99"), (b'"opserve.axis0":', b'"opserve.axis9":')])
def test_damaged_coordinates_spoil_only_the_work_that_needs_them(tmp_path, old, new):
    store = keep(tmp_path, np.int8([1, 2]), labels_from([Axis("x", Coordinates(np.arange(2)))]))
    path = tmp_path / "x.safetensors"
    path.write_bytes(path.read_bytes().replace(old, new))
    with readable(store.open("x"), None) as array:
        assert array.read((range(2),)).tolist() == [1, 2]
        with pytest.raises(Refusal, match="cannot be used"):
            array.labels.axes[0].coordinates.as_list()
