"""The datasets that label another: its dimension scales, and those that its attributes name."""

import posixpath
from collections.abc import Callable
from functools import partial
from typing import Any, NamedTuple

import numpy as np

from service.core.dtypes import Array
from service.core.regions import Ranges
from service.storage.arrays import StoredArray
from service.storage.helpers.pool import HelperError, ask
from service.storage.stores.store import Blob, unreadable
from service.storage.variables import Scope, Text, Variable, unpacked_text


class _Surveyed(StoredArray):
    """A short vector whose values came with the survey, which saves asking where its chunks are."""

    def __init__(self, array: StoredArray, data: bytes) -> None:
        vars(self).update(vars(array))
        self._values = np.frombuffer(data, array.spec.dtype)

    def begin(self, ranges: Ranges) -> Callable[[], Array]:
        return partial(self._values.take, ranges[0])


class Datasets(NamedTuple):
    """Those of one file."""

    file: Blob
    about: dict[str, Any]  # of each, by its path
    open: Callable[[str], StoredArray]

    def scope_of(self, member: str) -> Scope:
        return Scope(partial(self._named, member), partial(self._linked, member))

    def _named(self, member: str, name: str) -> Variable | None:
        """In the dataset's own group, or else the nearest above it."""
        groups = member.split("/")[:-1]
        for depth in reversed(range(len(groups) + 1)):
            path = posixpath.normpath(posixpath.join("/", *groups[:depth], name)).lstrip("/")
            if path in self.about:
                return self._variable(path)
        return None

    def _linked(self, member: str, axis: int) -> Variable | None:
        path = self.about[member]["scale_paths"][axis]
        return self._variable(path) if path in self.about else None

    def _variable(self, path: str) -> Variable:
        file, about = self.file, self.about[path]
        name = f"{file.name}/{path}"
        if "fault" in about:
            raise unreadable(name, about["fault"])
        shape = (*about["full_shape"], *about["element_shape"])
        values: Callable[[], StoredArray] | Text = partial(self._numbers, path)
        if "text_width" in about:
            values = Text(partial(read_text, file, name, about), about["text_width"] == 1 and len(shape) == 2)
        dimensions, origin = tuple(about["dimensions"]), (name, file.version)
        return Variable(name, dimensions, shape, about["attributes"], values, origin, lambda: (file.identity, path))

    def _numbers(self, path: str) -> StoredArray:
        array, about = self.open(path), self.about[path]
        is_whole = "values" in about and about["shape"] == about["full_shape"]
        return _Surveyed(array, about["values"]) if is_whole else array


def read_text(file: Blob, name: str, about: dict[str, Any], most_bytes: int) -> Array:
    try:
        values = unpacked_text(ask("hdf5.text", file, nbytes=most_bytes, path=about["path"], most=most_bytes))
    except HelperError as error:
        raise unreadable(name, str(error)) from None
    if values.ndim and len(values) != about["full_shape"][0]:
        raise unreadable(name, f"It has no value at position {len(values)}.")
    return values
