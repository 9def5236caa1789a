"""Large arrays of 16-bit floats are summed up from a count of their bit patterns."""

import ml_dtypes
import numpy as np
import pytest
from safetensors.numpy import save_file

from harness.calls import execute

SIZE = 2**16 + 3


def arrays_of(dtype):
    usual = np.random.default_rng(0).normal(0.25, 2, SIZE).astype(dtype)
    with_gaps = usual.copy()
    with_gaps[:6] = np.nan, np.inf, -np.inf, 0.0, -0.0, np.nan
    return {
        "usual": usual,
        "with gaps": with_gaps,
        "not positive": np.minimum(usual, dtype(-0.0)),
        "constant": np.full(SIZE, ml_dtypes.finfo(dtype).max, dtype),
        "only NaNs": np.full(SIZE, np.nan, dtype),
        "every pattern": np.arange(2**16, dtype=np.uint16).view(dtype)[::-1].copy(),
    }


@pytest.mark.parametrize("dtype", [np.float16, ml_dtypes.bfloat16])
def test_they_have_the_statistics_of_the_same_values_in_float32(ended, tmp_path, dtype):
    arrays = arrays_of(dtype)
    save_file(arrays, tmp_path / "narrow.safetensors")
    with np.errstate(invalid="ignore"):
        save_file({name: x.astype(np.float32) for name, x in arrays.items()}, tmp_path / "wide.safetensors")
    narrow, wide = (ended("stats", tmp_path / f"{name}.safetensors", "--json").json for name in ("narrow", "wide"))
    assert len(narrow["arrays"]) == len(arrays)
    for found, expected in zip(narrow["arrays"], wide["arrays"], strict=True):
        if found["name"] == "every pattern":  # its terms cancel, so its mean is 0 only within their rounding
            assert abs(found.pop("mean") - expected.pop("mean")) <= 2.0**-52 * expected["greatest"] * 2**16
        assert found | {"dtype": "float32"} == expected


@pytest.mark.parametrize(("dtype", "groups"), [(np.uint8, 256), (np.uint8, 300), (np.uint16, 2**16)])
@pytest.mark.parametrize("shape", [(), (0, 3), (5, 7), (700, 900)])
def test_bincount_of_a_dtype_that_has_no_bad_id(client, dtype, groups, shape):
    x = np.random.default_rng(0).integers(np.iinfo(dtype).max, size=shape, dtype=dtype, endpoint=True)
    assert np.array_equal(execute(client, "bincount", x, groups=groups), np.bincount(x.ravel(), minlength=groups))
