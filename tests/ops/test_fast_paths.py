"""The paths that only large tensors take, against NumPy on the same values."""

import ml_dtypes
import numpy as np
import pytest

from harness.calls import execute
from service.core.specs import Spec
from service.kernels import halves
from service.kernels.conditions import MODES
from service.kernels.layout import choose_layout
from service.kernels.numeric import working
from service.ops.condition_forms import read_condition

HALVES = [np.dtype(np.float16), np.dtype(ml_dtypes.bfloat16)]


@pytest.mark.parametrize("dtype", HALVES, ids=str)
@pytest.mark.parametrize("mode", MODES, ids=lambda mode: mode.name)
def test_a_tabulated_condition_agrees_on_every_bit_pattern(dtype, mode):
    x, tabulated = np.arange(2**16, dtype=np.uint16).view(dtype), 0
    for value in (0, 0.1, -2, 1e-60, "inf"):
        for condition in (f"{mode.name}:{value}", {"not": f"{mode.name}:{value}"}):
            on_values = read_condition(condition).on(dtype)
            if on_bits := halves.tabulate(on_values, Spec(dtype, (2**20,))):
                with np.errstate(all="ignore"):
                    assert np.array_equal(on_bits(x), on_values(working(x)))
                tabulated += 1
    assert tabulated


@pytest.mark.sweep
@pytest.mark.parametrize("dtype", [*HALVES, np.dtype(np.float32), np.dtype(np.int8)], ids=str)
@pytest.mark.parametrize("shape", [(2, 300_000, 3), (1, 2**18, 4), (3, 2048, 200), (40, 256, 128)], ids=str)
def test_columns_of_short_rows_joined_and_of_rows_searched_in_groups(client, dtype, shape):
    assert (choose_layout((1, 2**16, shape[2]), (1,), False, True).rows_joined > 1) == (shape[2] < 64)
    x = np.random.default_rng(1).integers(-100, 100, shape).astype(dtype)
    x[..., 0], x[..., 1] = abs(x[..., 0]), -abs(x[..., 1]) - 1
    wide = x.astype(np.float64)
    expected = {
        "countNonZero": np.count_nonzero(wide, 1),
        "max": wide.max(1),
        "min": wide.min(1),
        "imin": wide.argmin(1),
        "imax": wide.argmax(1),
        "sum": wide.sum(1),
        "var": wide.var(1, ddof=1),
    }
    for op, wanted in expected.items():
        np.testing.assert_allclose(execute(client, op, x, dimensions=1).astype(float), wanted, rtol=1e-7)
    assert np.array_equal(
        execute(client, "match_condition", x, dimensions=1, condition="less_than:7"), (wide < 7).sum(1)
    )
    hits = wide == 99
    assert np.array_equal(
        execute(client, "first_index", x, dimensions=1, condition="equals:99"),
        np.where(hits.any(1), hits.argmax(1), -1),
    )


def _long_lines(kind):
    x = np.random.default_rng(2).standard_normal((2, 400_003)).astype(np.float32)
    if kind == "few numbers":
        x[:, 3:] = np.nan
    if kind == "some NaNs":
        x[:, 7::50_001] = np.nan
    if kind == "int8":
        return (x * 20).astype(np.int8)
    return {"ties": x.round(), "sorted": np.sort(x), "constant": x * 0}.get(kind, x)


@pytest.mark.parametrize("kind", ["normal", "ties", "sorted", "constant", "int8", "some NaNs", "few numbers"])
@pytest.mark.parametrize("smallest", [False, True])
@pytest.mark.parametrize("skip_nan", [False, True])
def test_the_best_of_a_long_line_are_found_from_the_best_of_its_runs(client, kind, smallest, skip_nan):
    x = _long_lines(kind)
    keys = x.astype(float) if smallest else -x.astype(float)
    order = np.argsort(keys if skip_nan else np.nan_to_num(keys, nan=-np.inf), stable=True)[:, :12]
    wanted = np.where(skip_nan & np.isnan(np.take_along_axis(keys, order, 1)), -1, order)
    found = execute(client, "arg_top_k", x, k=12, dimensions=1, smallest=smallest, skipNan=skip_nan)
    np.testing.assert_array_equal(found, wanted)


@pytest.mark.parametrize("axis", [0, 1])
@pytest.mark.parametrize("is_sorted", [False, True])
def test_large_groups_of_whole_rows_are_reduced_one_by_one(client, axis, is_sorted):
    random = np.random.default_rng(3)
    x = random.integers(-99, 99, (700, 1600)).astype(np.float32)
    labels = random.choice([-1, 0, 1, 3], x.shape[axis])
    labels = np.sort(labels) if is_sorted else labels
    for op, in_numpy in {"mean": np.mean, "max": np.max, "countNonZero": np.count_nonzero, "std": np.std}.items():
        extra = {"biasCorrected": False} if op == "std" else {}
        found = np.moveaxis(execute(client, op, x, labels, dimensions=axis, groups=4, **extra), axis, 0)
        for group in 0, 1, 3:
            wanted = in_numpy(x.compress(labels == group, axis).astype(float), axis)
            np.testing.assert_allclose(found[group], wanted, rtol=1e-6, atol=1e-6)
        np.testing.assert_array_equal(found[2], {"countNonZero": 0, "max": -np.inf}.get(op, np.nan))
