"""What `run` and `eval` write and draw."""

import io
import shutil
import signal
import sys

import matplotlib.figure
import ml_dtypes
import numpy as np
import pytest
from matplotlib.image import imread
from numpy.testing import assert_array_equal
from safetensors.numpy import load_file

from harness.servers import running_server
from service.cli.client import AsyncClient
from tests.cli.conftest import X
from tests.storage.samples import IRIS, netCDF4


def test_the_outputs_name_decides_its_format(opserve, where, tmp_path):
    opserve("run", "abs", "m.safetensors/half", "-o", path := tmp_path / "y.SafeTensors", *where)
    assert_array_equal(load_file(path)["result"], abs(X).astype(ml_dtypes.bfloat16), strict=True)
    opserve("eval", "choose(x, condition='less_than:0')", "x=x.npy", "-o", path := tmp_path / "y.npy", *where)
    assert_array_equal(np.load(path), X[X < 0], strict=True)


def test_a_forced_output_may_be_an_input_and_survives_a_failure(opserve, tmp_path):
    np.save(path := tmp_path / "x.npy", X)
    opserve("eval", "x[::-1] * 2", f"x={path}", "-o", path, "--force")
    with pytest.raises(SystemExit, match="out of range"):
        opserve("eval", "gather(x, cast(x, datatype='int32'))", f"x={path}", "-o", path, "--force")
    assert_array_equal(np.load(path), X[::-1] * 2)
    assert list(tmp_path.iterdir()) == [path]


def test_an_output_past_the_servers_limit_comes_by_way_of_an_upload(opserve, tmp_path, tmp_path_factory, monkeypatch):
    np.save(tmp_path / "v.npy", v := np.arange(1500.0))
    store = tmp_path_factory.mktemp("store")
    with running_server("--store", store, "--data", tmp_path, "--max-output", "8MiB") as server:
        opserve("eval", "v[:, None] - v", "v=file:v.npy", "-o", tmp_path / "big.npy", "--url", server.url)
        assert server.client.get("/v1/tensors").json() == {"tensors": []}

        download = AsyncClient.download

        def terminate_while_the_upload_exists(*arguments):
            assert server.client.get("/v1/tensors").json()["tensors"]
            assert callable(signal.getsignal(signal.SIGTERM))
            signal.raise_signal(signal.SIGTERM)
            return download(*arguments)

        monkeypatch.setattr(AsyncClient, "download", terminate_while_the_upload_exists)
        with pytest.raises(SystemExit, match="143"):
            opserve("eval", "v[:, None] + v", "v=file:v.npy", "-o", tmp_path / "big.npy", "--url", server.url)
        assert server.client.get("/v1/tensors").json() == {"tensors": []}
    assert not list(tmp_path.glob(".*"))
    assert_array_equal(np.load(tmp_path / "big.npy"), v[:, None] - v)


@pytest.mark.parametrize(("file", "name"), [("x.npy", "-"), ("m.safetensors", "-/a/b")])
def test_standard_input(opserve, where, files, monkeypatch, file, name):
    for words in ["run", "sum", name], ["eval", "sum(x + y) / 2", f"x={name}", f"y={name}"]:
        monkeypatch.setattr(sys, "stdin", io.TextIOWrapper(io.BytesIO((files / file).read_bytes())))
        assert opserve(*words, *where) == f"float32[]\n{X.sum():.0f}.\n"


def test_a_survey_takes_an_array_in_standard_input(opserve, files, monkeypatch):
    monkeypatch.setattr(sys, "stdin", io.TextIOWrapper(io.BytesIO((files / "m.safetensors").read_bytes())))
    assert opserve("diff", "-/a/b", "x.npy") == "1 equal\n"


@pytest.fixture
def drawn(opserve, tmp_path, monkeypatch):
    """The panel that a command draws on."""
    figures, save = [], matplotlib.figure.Figure.savefig
    monkeypatch.setattr(
        matplotlib.figure.Figure, "savefig", lambda self, file, **how: (figures.append(self), save(self, file, **how))
    )

    def draw(*words):
        assert opserve(*words, "--plot", tmp_path / "x.png") == ""
        assert imread(tmp_path / "x.png").shape[1] == 1000
        return figures.pop().axes[0]

    return draw


def test_a_vector_is_a_line_and_a_histogram_is_bars(drawn, where):
    (line,) = drawn("run", "max", "x.npy", "--dimensions", "0,1", *where).lines
    assert_array_equal(line.get_ydata(), X.max((0, 1)))
    counts, edges = np.histogram(abs(X), 3)
    np.save("sizes.npy", abs(X))
    for words in ["eval", "histogram(abs(x), bins=3)", "x=x.npy"], ["run", "histogram", "sizes.npy", "--bins", 3]:
        bars = drawn(*words, *where).patches
        assert [(bar.get_x(), bar.get_height()) for bar in bars] == list(zip(edges, counts, strict=False))


def test_a_matrix_is_a_map_with_its_files_axes(drawn, server, data_folder):
    shutil.copy(IRIS / "ostia_monthly.nc", path := data_folder / "plotted.nc")
    with netCDF4.Dataset(path) as file:
        latitudes = file["latitude"][:]
    for name, where in (path, []), ("file:plotted.nc", ["--url", server.url]):
        panel = drawn("eval", "mean(t, dimensions=['time'])", f"t={name}/surface_temperature", *where)
        assert (panel.get_ylabel(), panel.get_xlabel()) == ("latitude (degrees_north)", "longitude (degrees_east)")
        assert panel.get_ylim() == pytest.approx((latitudes.min(), latitudes.max()), abs=0.3)


@pytest.mark.parametrize(("op", "name", "says"), [("abs", "x.png", "vector or a matrix"), ("sum", "x.txt", ".png")])
def test_what_cannot_be_drawn_is_refused(opserve, op, name, says):
    with pytest.raises(SystemExit, match=says):
        opserve("run", op, "x.npy", "--plot", name)


def test_a_safetensors_output_keeps_its_marks(opserve, tmp_path):
    with netCDF4.Dataset(tmp_path / "gaps.nc", "w") as file:
        file.createDimension("n", 2)
        file.createVariable("v", "f4", ("n", "n"), fill_value=-9)[...] = [[1, 3], [-9, -9]]
    gaps, twice, found = f"v={tmp_path}/gaps.nc/v", tmp_path / "twice.safetensors", tmp_path / "found.safetensors"
    opserve("eval", "2 * v", gaps, "-o", twice)
    opserve("eval", "imax(v, dimensions=[1])", gaps, "-o", found)
    text = "gather(mean(x, dimensions=[0]), i)"
    opserve("eval", text, f"x={twice}/result", f"i={found}/result", "-o", tmp_path / "last.npy")
    assert_array_equal(np.load(tmp_path / "last.npy"), [6, np.nan])


def test_a_safetensors_output_keeps_its_labels(opserve, tmp_path):
    with netCDF4.Dataset(tmp_path / "t.nc", "w") as file:
        for name in "time", "lat":
            file.createDimension(name, 2)
            file.createVariable(name, "f4", name)[:] = [10, 20]
        file["time"].units = "days since 2020-01-01"
        file.createVariable("t", "f4", ("time", "lat"))[...] = [[1, 6], [5, 4]]
    t, kept = f"t={tmp_path}/t.nc/t", tmp_path / "kept.safetensors"
    opserve("eval", "transpose(t)[::-1]", t, "-o", kept)
    opserve("eval", "t - x", t, f"x={kept}/result", "-o", tmp_path / "zeros.npy")
    assert_array_equal(np.load(tmp_path / "zeros.npy"), np.zeros((2, 2)))
    opserve("eval", "idxmax(t, dimensions='time')", t, "-o", kept)  # an earlier result may be replaced
    opserve("eval", "sel(x, lat=10)", f"x={kept}/result", "-o", tmp_path / "hottest.csv")
    assert "2020-01-21" in (tmp_path / "hottest.csv").read_text()


def test_a_npy_output_keeps_a_search_that_found_nothing(opserve, tmp_path):
    np.save(tmp_path / "x.npy", [[1, 3], [np.nan, np.nan]])
    x, found, picked = f"x={tmp_path}/x.npy", tmp_path / "found.npy", tmp_path / "picked.npy"
    opserve("eval", "imax(x, dimensions=[1])", x, "-o", found)
    opserve("eval", "gather(x[0], i)", x, f"i={found}", "-o", picked)
    assert_array_equal(np.load(found), [1, -1])
    assert_array_equal(np.load(picked), [3, np.nan])
    with pytest.raises(SystemExit, match="would pass for an index"):
        opserve("eval", "i + 1", f"i={found}", "-o", picked)
