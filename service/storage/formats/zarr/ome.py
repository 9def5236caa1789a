"""OME-Zarr, in which an image's group names the axes of its arrays."""

import posixpath
from typing import Annotated, Any

from pydantic import BaseModel, BeforeValidator, ValidationError

from service.core.errors import Refusal
from service.storage.formats.zarr.nodes import attributes_of
from service.storage.stores.store import Entry

_RANKS = range(2, 6)  # that an image may have


class _Dataset(BaseModel):
    path: str


class _Multiscale(BaseModel):
    axes: list[Annotated[str, BeforeValidator(lambda axis: axis.get("name") if isinstance(axis, dict) else axis)]]
    datasets: list[_Dataset]


class _Image(BaseModel):
    multiscales: list[_Multiscale]


def axis_names(folder: Entry, key: str, rank: int) -> list[str]:
    """Empty unless the array is one of an image's resolutions."""
    if rank not in _RANKS or not (group := folder.parent()):
        return []
    try:
        attributes: dict[str, Any] = attributes_of(group, key)
        image = _Image.model_validate(attributes.get("ome", attributes))  # as versions 0.5 and 0.4 have it
    except ValidationError:
        return []
    except Refusal as refusal:
        if refusal.code not in ("unreadable_file", "file_not_found"):
            raise
        return []  # the array itself is sound
    own = posixpath.basename(posixpath.normpath(folder.name))
    holders = (each for each in image.multiscales if own in [dataset.path.strip("/") for dataset in each.datasets])
    return next((each.axes for each in holders if len(each.axes) == rank), [])
