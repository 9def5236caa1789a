"""Every format that files can have."""

from service.core.errors import either
from service.storage.formats.flat import NPY
from service.storage.formats.format import FileFormat, Found
from service.storage.formats.safetensors import SAFETENSORS
from service.storage.formats.zarr_format import ZARR

FORMATS = (NPY, SAFETENSORS, ZARR)
NAME_FORMS = either(each.example for each in FORMATS)


def format_of(found: Found) -> FileFormat | None:
    return next((each for each in FORMATS if each.claims(found)), None)
