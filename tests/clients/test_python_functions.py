"""The Python client's calls of functions, against a real server."""

from datetime import date

import numpy as np
import pytest
import xarray
from numpy.testing import assert_array_equal
from opserve_client import OpserveError

X = np.float32([[0, 1, 2], [3, 0, 5]])
T = xarray.DataArray(np.float32([1, 3, 5]), {"time": xarray.date_range("2020-01-31", periods=3)})


@pytest.fixture(scope="module")
def opserve(connect, server_of_functions):
    return connect(server_of_functions.url)


@pytest.mark.parametrize("progress", [False, lambda _: None])
@pytest.mark.parametrize(("x", "k"), [(X, 2), (X.tolist(), np.int64(2))])
def test_a_call_takes_tensors_and_parameters(opserve, x, k, progress):
    found = opserve.call("best", {"x": x, "k": k, "scale": 0.5, "smallest": True}, progress=progress)
    assert list(found) == ["places", "values"]
    assert_array_equal(found["places"], X.argsort()[:, :2], strict=True)
    assert_array_equal(found["values"], np.sort(X)[:, :2] / 2, strict=True)


def test_what_is_left_out_has_its_default(opserve):
    assert opserve.call("best", {"x": X, "k": None})["values"].tolist() == [[2], [5]]
    assert opserve.call("constant")["answer"] == 42


@pytest.mark.parametrize("start", ["2020-02-02", date(2020, 2, 2), np.datetime64("2020-02-02")])
def test_text_and_dates_are_inputs(opserve, start):
    inputs = {"t": T, "start": start}
    xarray.testing.assert_equal(opserve.call("since", inputs, labels=True)["part"], T[2:])
    assert opserve.evaluate("sel(t, time=slice(start, None))", inputs).tolist() == [5]


def test_functions_are_listed_and_described(opserve):
    assert opserve.function("best") == {
        "name": "best",
        "summary": "The greatest values of each row.",
        "inputs": {"x": {"dtype": "float32", "shape": [-1, 3]}},
        "parameters": {"k": 1, "scale": 1.0, "smallest": False},
        "outputs": ["places", "values"],
    }
    assert opserve.function("since") in opserve.functions()


def test_refusals_are_typed(opserve):
    with pytest.raises(OpserveError, match="404 function_not_found"):
        opserve.call("absent")
    with pytest.raises(OpserveError, match=r"422 invalid_shape at inputs\.x"):
        opserve.call("best", {"x": X.T})
    with pytest.raises(ValueError, match="cannot be a name"):
        opserve.call("../graph")
