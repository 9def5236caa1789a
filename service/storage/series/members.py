"""What a series has to know of each of its files, which is little enough to keep for very many."""

import json
import posixpath
from collections.abc import Callable, Hashable, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack
from functools import partial
from typing import Any, NamedTuple, TypeVar

from service.core.dtypes import DType, Shape
from service.core.errors import Refusal
from service.core.labels import Axis, Labels
from service.engine.loops.layouts import ReadLayout
from service.runtime.pool import blocked
from service.runtime.requester import UNCOUNTED, requester
from service.storage.arrays import StoredArray
from service.storage.conventions import decoded, described
from service.storage.helpers.pool import MOST_HELPERS
from service.storage.names import Location, array_at, step

T = TypeVar("T")
Item = TypeVar("Item")

BYTES_PER_MEMBER = 1536  # of Python objects, beside its coordinates
MOST_KEPT_CHUNKS = 128  # With more, its index takes memory, and to open it takes little of a read's time.
LOCAL_THREADS = MOST_HELPERS  # since they mostly wait for those, or for the disk
REMOTE_THREADS = 16
_BATCH = 1024  # files, whose memory is reserved at once

_FACTS = ("storedDtype", "decodedDtype", "missingIntegers")


class Values(NamedTuple):
    """What an array gives for one setting of `decode`."""

    dtype: DType
    has_missing_values: bool
    applied_unasked: tuple[str, ...]
    are_in_units: bool  # which packed ones are not


class Member(NamedTuple):
    """One file's array. Equal fields of several members are one object."""

    name: str
    stamp: int | None
    version: Hashable
    can_be_kept: bool  # ready for reading, from one request to the next
    shape: Shape
    layout: ReadLayout
    labels: Labels
    values: tuple[Values | Refusal, ...]  # as stored, by default, and with `decode`
    facts: str  # those of its description that are about decoding, as JSON

    def values_for(self, decode: bool | None) -> Values | Refusal:
        return self.values[(False, None, True).index(decode)]


def stamp_of(location: Location) -> int | None:
    """64 bits that change when its file or its name does. A folder has none, as only a look into it shows a change."""
    entry, _, rest = location
    return None if (identity := entry.identity) is None else hash((identity, entry.name, rest))


def in_threads(work: Callable[[Item], T], items: Sequence[Item], threads: int) -> list[T]:
    """For work that mostly waits. The first fault in the items' order ends it."""
    if min(threads, len(items)) <= 1:
        return list(map(work, items))
    serve = requester().serve
    with ThreadPoolExecutor(threads, "opserve-series") as pool, blocked():
        return list(pool.map(lambda item: serve(partial(work, item)), items))


def _values(array: StoredArray, decode: bool | None) -> Values | Refusal:
    try:
        array = decoded(array, decode)
    except Refusal as refusal:
        return Refusal(refusal.code, refusal.detail)  # without the traceback, which holds the array
    are_in_units = decode is not False or array.labels.units is not None
    return Values(array.spec.dtype, array.has_missing_values, array.applied_unasked, are_in_units)


def _with_inherited_units(array: StoredArray, location: Location, files: ExitStack) -> Labels:
    """The bounds of times are in the units of those, which may differ between files although the bounds state none."""
    labels = array.labels
    if labels.units or array.spec.shape[1:] != (2,) or not labels.axes:
        return labels
    name, coordinates, *_ = labels.axes[0]
    if not name or coordinates is None or not coordinates.calendar:
        return labels
    if location.entry.is_folder:
        beside = step(Location(location.folder, location.folder, name))
    else:
        beside = location._replace(rest=posixpath.join(posixpath.dirname(location.rest), name))
    try:
        times = array_at(beside, files)[0] if beside else array
    except Refusal as refusal:
        if refusal.code != "file_not_found":
            raise
        return labels
    bounds = [str((times.attributes or {}).get(key)) for key in ("bounds", "climatology")]
    if posixpath.basename(location.name) not in bounds:
        return labels
    return labels._replace(units=times.labels.units, calendar=times.labels.calendar)


class Survey:
    """Opens files, a few at a time. Those that are as they were last time are not opened again."""

    def __init__(self, known: Sequence[Member]) -> None:
        self._known = {member.name: member for member in known}
        self._shared: dict[Hashable, Any] = {}
        self._asking = requester()
        self._unreserved = 0

    def of_all(self, locations: Sequence[Location]) -> list[Member]:
        threads = REMOTE_THREADS if locations[0].entry.is_remote else LOCAL_THREADS
        members, new = [], []
        for location in locations:
            known = self._known.get(location.name)
            if known and known.stamp is not None and known.stamp == stamp_of(location):
                members.append(known)
            else:
                new.append(location)
        for start in range(0, len(new), _BATCH):
            requester().reserve(len(new[start : start + _BATCH]) * BYTES_PER_MEMBER)
            members += in_threads(self._of_one, new[start : start + _BATCH], threads)
        return members

    def so_far(self, locations: Sequence[Location]) -> list[Member]:
        """What the next try can start from, if this one met a damaged file or its deadline."""
        return [self._known[each.name] for each in locations if each.name in self._known]

    def _of_one(self, location: Location) -> Member:
        asking = requester()
        asking.check()
        with asking.on_one_of_many(), ExitStack() as files:
            array, contents = array_at(location, files)
            description = described(array, with_extents=False)
            array.read_coordinates()
            labels = _with_inherited_units(array, location, files).with_axes(map(self._axis, array.labels.axes))
            values = tuple(_values(array, decode) for decode in (False, None, True))
        facts = json.dumps({key: description[key] for key in _FACTS if key in description})
        shape, layout, values, facts = map(self._once, (array.spec.shape, array.layout, values, facts))
        has_few_chunks = not layout.chunk or layout.touched_bytes(shape) <= MOST_KEPT_CHUNKS * layout.chunk_bytes
        can_be_kept = contents.can_be_kept and has_few_chunks
        stamp = stamp_of(location)
        member = Member(location.name, stamp, contents.version, can_be_kept, shape, layout, labels, values, facts)
        self._known[member.name] = member
        return member

    def _axis(self, axis: Axis) -> Any:
        """Without its origin, which is all that tells one file's latitudes from the next one's."""
        for each in axis.grid_samples:
            if each.samples not in self._shared:
                self._weigh(each.samples.nbytes)
        shared = tuple(each._replace(samples=self._once(each.samples)) for each in axis.grid_samples)
        axis = axis._replace(grid_samples=shared)
        if axis.coordinates is None or not axis.coordinates.is_read:
            return self._once(axis)
        own = axis._replace(coordinates=axis.coordinates.with_values(axis.coordinates.values))
        if (shared := self._once(own)) is own:
            self._weigh(axis.coordinates.nbytes)
        return shared

    def _weigh(self, nbytes: int) -> None:
        """Many small coordinates add up, though each is too small to reserve."""
        self._unreserved += nbytes
        if self._unreserved > UNCOUNTED:
            nbytes, self._unreserved = self._unreserved, 0
            self._asking.reserve(nbytes)

    def _once(self, value: Hashable) -> Any:
        return self._shared.setdefault(value, value)
