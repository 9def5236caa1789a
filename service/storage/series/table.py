"""A series' files in order, with where each starts. It is kept between requests until one of them changes."""

from collections import Counter
from collections.abc import Hashable, Sequence
from functools import partial
from itertools import accumulate
from typing import NamedTuple

import numpy as np

from service.core.dtypes import DTYPES, DType, Shape, is_float, name_of
from service.core.errors import Refusal
from service.core.labels import Labels
from service.core.specs import check_shape
from service.engine.loops.layouts import ReadLayout
from service.runtime.requester import requester
from service.storage.names import Location
from service.storage.series.members import BYTES_PER_MEMBER, Member, Survey, Values
from service.storage.series.seams import axis_of, coordinates_of, joined, misfit


class Table:
    """Files of 31, 28 and 31 days have the offsets 0, 31, 59 and 90."""

    def __init__(self, pattern: str, surveyed: Sequence[Member]) -> None:
        self.count = len(surveyed)
        self.axis, self.members = joined(surveyed)
        self.offsets = list(accumulate((each.shape[self.axis] for each in self.members), initial=0))
        self.shape = check_shape(_with(self.members[0].shape, self.axis, self.offsets[-1]))
        self.layout = self._layout()
        self.labels = self._labels(pattern)
        self.values = {decode: _common_values(self.members, decode) for decode in (False, None, True)}

    def _labels(self, pattern: str) -> Labels:
        first = self.members[0]
        if axis_of(first, self.axis).coordinates is None:
            return first.labels
        parts = [coordinates_of(each, self.axis).values for each in self.members]
        requester().reserve(self.offsets[-1] * max(each.itemsize for each in parts))
        axes = list(first.labels.axes)
        whole = coordinates_of(first, self.axis).with_values(np.concatenate(parts), (pattern, self.axis))
        axes[self.axis] = axes[self.axis]._replace(coordinates=whole)
        return first.labels.with_axes(axes)

    def _layout(self) -> ReadLayout:
        """That of most of the values. Where files do not end on its grid, a chunk lies in two tiles at worst."""
        shares: Counter[ReadLayout] = Counter()
        for member in self.members:
            shares[member.layout] += member.shape[self.axis]
        chunked = [layout for layout in shares if layout.chunk]
        usual = max(chunked or shares, key=shares.__getitem__)._replace(contiguous=False)
        if not usual.chunk:
            return usual
        longest = max(each.shape[self.axis] for each in self.members)
        side = max(min(usual.chunk[self.axis], longest), 1)  # an unlimited axis may have chunks longer than its file
        is_regular = len({each.chunk for each in chunked}) == 1 and not any(at % side for at in self.offsets[:-1])
        return usual._replace(
            chunk=_with(usual.chunk, self.axis, side),
            chunk_bytes=max(each.chunk_bytes for each in chunked),
            chunk_copies=max(each.chunk_copies for each in chunked),
            rereads=1 if is_regular else 2,
        )


def _with(shape: Shape, axis: int, size: int) -> Shape:
    return (*shape[:axis], size, *shape[axis + 1 :])


def _holds(wide: DType, narrow: DType) -> bool:
    """Every value, exactly. NumPy would let a float64 take an int64."""
    rounds = is_float(wide) and not is_float(narrow) and narrow.itemsize >= wide.itemsize
    return bool(np.can_cast(narrow, wide)) and not rounds


def _common_values(members: Sequence[Member], decode: bool | None) -> Values | Refusal:
    kinds: dict[Values, Member] = {}
    for member in members:
        if isinstance(values := member.values_for(decode), Refusal):
            return values
        kinds.setdefault(values, member)
    dtypes = {values.dtype: member for values, member in kinds.items()}
    candidates = [*dtypes, *sorted(DTYPES, key=lambda each: (each.itemsize, is_float(each)))]
    dtype = next((wide for wide in candidates if all(_holds(wide, each) for each in dtypes)), None)
    if dtype is None:
        a = max(dtypes, key=lambda each: (each.itemsize, not is_float(each)))
        b = next(each for each in dtypes if not _holds(a, each))
        return misfit(dtypes[a], dtypes[b], f"They hold {name_of(a)} and {name_of(b)}, and no dtype holds both.")
    applied = tuple(key for each in kinds for key in each.applied_unasked)
    has_missing_values = any(each.has_missing_values for each in kinds)
    return Values(dtype, has_missing_values, applied, all(each.are_in_units for each in kinds))


def _weight(members: Sequence[Member]) -> int:
    """A file's own coordinates are in the joined ones too."""
    coordinates = {id(each): each.nbytes for member in members for each in member.labels.every_coordinates}
    return BYTES_PER_MEMBER * len(members) + 2 * sum(coordinates.values())


class _Outcome(NamedTuple):
    """Of joining some files. A failure is kept too, so that a second try does not open them all again."""

    members: Sequence[Member]
    nbytes: int
    result: Table | Refusal
    identities: dict[str, Hashable] | None = None  # of the files, if the result lasts as long as they do


def _attempt(pattern: str, locations: Sequence[Location], known: Sequence[Member]) -> _Outcome:
    survey = Survey(known)
    try:
        members = survey.of_all(locations)
        table = Table(pattern, members)
    except Refusal as refusal:
        members = survey.so_far(locations)
        return _Outcome(members, _weight(members), Refusal(refusal.code, refusal.detail))
    return _Outcome(members, _weight(members), table, {each.name: each.identity for each in members})


def _revised(pattern: str, locations: Sequence[Location], last: _Outcome | None) -> tuple[_Outcome, int]:
    requester().reserve(last.nbytes if last else 0)
    identities = {each.name: each.entry.identity for each in locations}
    if last and last.identities == identities and None not in identities.values():
        return last, last.nbytes
    outcome = _attempt(pattern, locations, last.members if last else ())
    return outcome, outcome.nbytes


def table_of(start: Location, locations: Sequence[Location]) -> Table:
    """`locations` are the two or more matches of the pattern at `start`."""
    key = "series", start.entry.place, start.name
    outcome: _Outcome = requester().revised(key, partial(_revised, start.name, locations))
    result = outcome.result
    if isinstance(result, Refusal):
        raise Refusal(result.code, result.detail)
    return result
