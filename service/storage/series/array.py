"""The array that a pattern names. A file is open only while it is read, and only those that a read touches are."""

import json
import pickle
from bisect import bisect_right
from collections.abc import Callable, Iterator
from contextlib import ExitStack
from functools import partial
from typing import Any

import numpy as np

from service.core.dtypes import Array, name_of
from service.core.errors import Refusal
from service.core.regions import Ranges, along, lengths, with_range
from service.core.specs import Spec
from service.runtime.requester import requester
from service.storage.arrays import Composite, Converted, StoredArray, as_json
from service.storage.conventions import BOUNDS, MARKS, PACKING, decoded
from service.storage.decoding import Decoding, Missing
from service.storage.names import Location, array_at, follow
from service.storage.patterns import matches
from service.storage.series.members import REMOTE_THREADS, in_threads
from service.storage.series.table import Table, table_of
from service.storage.stores.store import changed, removed

_BYTES_PER_PICKLED_BYTE = 8
_OF_ONE_FILE = {*MARKS, *BOUNDS, *PACKING, "_Unsigned", "actual_range"}  # attributes


def open_pattern(start: Location, files: ExitStack) -> StoredArray:
    locations = matches(start)
    if len(locations) == 1:
        return array_at(locations[0], files)[0]
    return Series(start, table_of(start, locations), decode=False)


class Series(Composite):
    """Several files' arrays, end to end along one axis."""

    def __init__(self, start: Location, table: Table, *, decode: bool | None) -> None:
        self.name, self.layout, self.labels = start.name, table.layout, table.labels
        self._start, self._table, self._decode = start, table, decode
        self._axis, self._offsets = table.axis, table.offsets
        self._names, self._versions, self._keys = table.names, table.versions, table.keys
        values = table.values[decode]
        if isinstance(values, Refusal):  # which `prepare` gives, since another `decode` may work
            self.spec = Spec(np.dtype(np.float64), table.shape)
        else:
            self.spec = Spec(values.dtype, table.shape)
            self.has_missing_values, self.applied_unasked = values.has_missing_values, values.applied_unasked
            if not values.are_in_units:
                self.labels = self.labels._replace(units=None, calendar=None)

    def __getstate__(self) -> dict[str, Any]:
        """A cluster's worker only reads."""
        return {key: value for key, value in super().__getstate__().items() if key != "_table"}

    def decoded(self, decode: bool | None) -> "Series":
        return Series(self._start, self._table, decode=decode)

    def prepare(self) -> None:
        if isinstance(values := self._table.values[self._decode], Refusal):
            raise Refusal(values.code, values.detail)

    def begin(self, ranges: Ranges) -> Callable[[], Array]:
        return partial(self._read, ranges)

    def _read(self, ranges: Ranges) -> Array:
        shares = list(self._shares(ranges[self._axis]))
        if len(shares) == 1:
            return self._read_one(ranges, *shares[0][:2]).astype(self.spec.dtype, copy=False)
        values = np.empty(lengths(ranges), self.spec.dtype)

        def fill(share: tuple[int, range, slice]) -> None:
            index, own, place = share
            values[along(self._axis, place)] = self._read_one(ranges, index, own)

        in_threads(fill, shares, REMOTE_THREADS if self.layout.remote else 1)
        return values

    def _shares(self, positions: range) -> Iterator[tuple[int, range, slice]]:
        """Each file that has some of the positions, which those are in it, and where they go in the result."""
        done = 0
        while rest := positions[done:]:
            index = bisect_right(self._offsets, rest[0]) - 1
            start, end = self._offsets[index : index + 2]
            own = range(rest[0] - start, min(rest.stop, end) - start, rest.step)
            yield index, own, slice(done, done + len(own))
            done += len(own)

    def _read_one(self, ranges: Ranges, index: int, own: range) -> Array:
        requester().check()
        with requester().on_one_of_many(), ExitStack() as files:
            if self._keys[index] is not None:
                key = "member", self._keys[index], self._names[index], self._decode, self.spec.dtype
                array = requester().remembered(key, partial(self._to_keep, index))
            else:
                array = self._decoded(index, files)
            array.prepare()
            return array.read(with_range(ranges, self._axis, own))

    def _to_keep(self, index: int) -> tuple[StoredArray, int]:
        """A pickled array opens its file for each read, and refuses another version."""
        with ExitStack() as files:
            packed = pickle.dumps(self._decoded(index, files))
        return pickle.loads(packed), _BYTES_PER_PICKLED_BYTE * len(packed)

    def _decoded(self, index: int, files: ExitStack) -> StoredArray:
        array = decoded(self._stored(index, files), self._decode)
        if not np.can_cast(array.spec.dtype, self.spec.dtype):
            raise changed(array.name)
        own, common = array.spec.dtype, self.spec.dtype
        if own.itemsize == 8 and own != common:  # integers, among floats that may round them
            return Converted(array, common, Decoding(array.name, own, common, Missing(), 1, 0, (), False))
        return array

    def _stored(self, index: int, files: ExitStack) -> StoredArray:
        """It is found by its name again, and so must prove to be the one that was surveyed."""
        wanted = self._start._replace(rest=self._names[index].removeprefix(self._start.entry.name_of("")))
        try:
            array, contents = array_at(follow(wanted), files)
        except Refusal as refusal:
            raise removed(wanted.name) if refusal.code == "file_not_found" else refusal from None
        shape = list(self.spec.shape)
        shape[self._axis] = self._offsets[index + 1] - self._offsets[index]
        if (contents.version, list(array.spec.shape)) != (self._versions[index], shape):
            raise changed(wanted.name)
        return array

    def describe(self) -> dict[str, Any]:
        """With the first file's attributes, apart from those that say how that file is decoded."""
        usual = self.decoded(None) if not isinstance(self._table.values[None], Refusal) else self
        usual.prepare()
        found = StoredArray.describe(usual) | self._about_decoding(usual)
        if self.layout.chunk:
            found["chunks"] = list(self.layout.chunk)
        with ExitStack() as files:
            attributes = self._stored(0, files).attributes
        if attributes is not None:
            found["attributes"] = as_json({key: each for key, each in attributes.items() if key not in _OF_ONE_FILE})
        return found | {"files": self._table.count}

    def _about_decoding(self, usual: "Series") -> dict[str, Any]:
        every: list[dict[str, Any]] = list(map(json.loads, self._table.facts))
        if len(every) == 1:
            return every[0]
        stored, asked_for = self._table.values[False], self._table.values[True]
        found = {}
        if not isinstance(stored, Refusal) and stored.dtype != usual.spec.dtype:
            found["storedDtype"] = name_of(stored.dtype)
        if not isinstance(asked_for, Refusal) and any("decodedDtype" in each for each in every):
            found["decodedDtype"] = name_of(asked_for.dtype)
        return found
