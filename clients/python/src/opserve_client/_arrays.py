"""Whatever NumPy can convert, as an array. What the conversion would silently change is refused."""

import sys
from collections import deque
from typing import Any

import numpy as np
from numpy.typing import ArrayLike

from ._values import Array

_PYTHON_NUMBERS = {bool, int, float}
_SEQUENCES = (list, tuple, deque)


def as_array(value: ArrayLike) -> Array:
    array = np.asarray(unmasked(value))
    if array.dtype.kind not in "biuf" and array.dtype.name != "bfloat16":
        raise TypeError(f"A tensor holds bools, integers or floats, but this {type(value).__name__} is {array.dtype}.")
    if isinstance(value, _SEQUENCES) and array.dtype == np.float64:
        _refuse_rounded_integers(value, array)
    return array


def unmasked(value: Any) -> Any:
    """The same values, once it is known that none is masked. `np.asarray` would show what lies under a mask."""
    if type(value) is np.ndarray:
        return value
    if isinstance(value, _SEQUENCES):
        if set(map(type, value)) <= _PYTHON_NUMBERS:
            return value
        return [unmasked(item) for item in value]
    if hasattr(value, "__dask_graph__"):
        value = value.compute()  # Dask's own conversion drops the mask
    if _has_pandas_na(value):
        raise TypeError("pd.NA has no place in a tensor. Send x.fillna(v), with a condition that leaves v out.")
    array = np.asanyarray(value)  # a netCDF4 variable is masked only once it is read
    if np.ma.is_masked(array):
        raise TypeError(
            "A masked array would lose its mask. Send np.ma.filled(x[...], v), with a condition that leaves v out."
        )
    return np.asarray(array)


def _has_pandas_na(value: Any) -> bool:
    """pandas turns a column with pd.NA into floats, which rounds large integers."""
    pandas = sys.modules.get("pandas")  # if nobody has imported it, the value is not one of its own
    if pandas is None:
        return False
    if isinstance(value, pandas.DataFrame):
        return any(_has_pandas_na(column) for _, column in value.items())
    dtype = getattr(value, "dtype", None)
    return getattr(dtype, "na_value", None) is pandas.NA and bool(pandas.isna(value).any())


def _refuse_rounded_integers(sequence: Any, floats: Array) -> None:
    """NumPy makes floats of a list that no one integer dtype suits, such as [2**63 + 1, 1]."""
    large = np.abs(floats) >= 2**53
    if not large.any():
        return
    for number in np.array(sequence, object)[large]:
        if isinstance(number, int | np.integer) and int(number) != float(number):
            raise TypeError(f"NumPy would round {number} to a float. Send np.array(x, dtype), with the dtype you mean.")
