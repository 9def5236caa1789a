"""NCZarr: Zarr 2 as netCDF-C writes it. Its arrays are restated here, so as to read as they do in netCDF4-python."""

from contextlib import suppress
from typing import Any

import numpy as np

from service.core.dtypes import DTYPES, DType
from service.storage.conventions import netcdf_fill, unwritten_in_netcdf

_PRIVATE = "_nczarr_"
_DEFAULT_FILL = unwritten_in_netcdf(np.dtype(np.float64))
_DEFAULT_FILL_AS_WRITTEN = 9.96921e36  # even for float64, whose chunks have it in full
_DEFAULT_FILLS = [_DEFAULT_FILL_AS_WRITTEN, *(unwritten_in_netcdf(each) for each in DTYPES if each.kind in "iu")]


def _private(name: str, *documents: dict[str, Any]) -> dict[str, Any]:
    """netCDF-C has kept these in .zarray and in .zattrs, and in either case of letters."""
    found = (value for each in documents for key, value in each.items() if key.lower() == _PRIVATE + name)
    return next((value for value in found if isinstance(value, dict)), {})


def _steps(document: dict[str, Any]) -> list[Any]:
    filters = document.get("filters")
    return [*(filters if isinstance(filters, list) else ()), document.get("compressor")]


def _shuffles_by_zero(step: Any) -> bool:
    """To netCDF-C that is the width of an element. To numcodecs it is no shuffle at all."""
    return isinstance(step, dict) and step.get("id") == "shuffle" and step.get("elementsize") in (0, "0")


def is_marked(document: dict[str, Any], attributes: dict[str, Any]) -> bool:
    has_text_width = any(_shuffles_by_zero(step) and step["elementsize"] == "0" for step in _steps(document))
    return has_text_width or bool(_private("array", document, attributes))


def depends_on_its_writer(document: dict[str, Any]) -> bool:
    """Whether an array with no mark of its own would read differently if netCDF-C had written it."""
    has_default_fill = document.get("fill_value") in _DEFAULT_FILLS
    return has_default_fill or any(map(_shuffles_by_zero, _steps(document)))


def is_root(attributes: dict[str, Any]) -> bool:
    """In the modes `zarr` and `noxarray`, this is the only mark that a store has."""
    return "nczarr=" in str(attributes.get("_NCProperties"))


def restated(document: dict[str, Any], attributes: dict[str, Any]) -> tuple[dict[str, Any], dict[str, Any]]:
    """The array's .zarray and .zattrs, as xarray would have written them."""
    about = _private("array", document, attributes)
    references = about.get("dimension_references", about.get("dimrefs"))
    names = attributes.get("_ARRAY_DIMENSIONS")
    if isinstance(references, list):
        names = [str(each).rpartition("/")[2] for each in references]
    document = document | _with_widths(document)
    if document.get("shape") == [1] and references == []:
        document |= {"shape": [], "chunks": []}
    if document.get("fill_value") == _DEFAULT_FILL_AS_WRITTEN:
        document["fill_value"] = _DEFAULT_FILL
    return document, _typed(attributes) | ({} if names is None else {"_ARRAY_DIMENSIONS": names})


def implied_fill(fill: Any, dtype: DType, attributes: dict[str, Any]) -> Any:
    """netCDF-C writes its default fill as the fill_value, and that means just what it does in a NetCDF file."""
    return netcdf_fill(dtype, attributes) if fill == unwritten_in_netcdf(dtype) else fill


def _with_widths(document: dict[str, Any]) -> dict[str, Any]:
    width = str(document.get("dtype"))[-1:]
    if not width.isdecimal():
        return {}
    steps = [step | {"elementsize": int(width)} if _shuffles_by_zero(step) else step for step in _steps(document)]
    return {"compressor": steps.pop()} | ({"filters": steps} if steps else {})


def _typed(attributes: dict[str, Any]) -> dict[str, Any]:
    """JSON has only float64, and the dtype of a packing attribute decides that of the values."""
    public = {key: value for key, value in attributes.items() if not key.lower().startswith(_PRIVATE)}
    types = _private("attr", attributes).get("types")
    for key, code in types.items() if isinstance(types, dict) else ():
        if key in public and code in ("<f4", ">f4"):
            with suppress(ValueError, TypeError, OverflowError), np.errstate(over="ignore"):
                public[key] = np.array(public[key], np.float32)
    return public
