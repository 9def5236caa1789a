"""A series' files in order, with where each starts. It is kept between requests until one of them changes."""

from collections import Counter
from collections.abc import Callable, Hashable, Sequence
from functools import partial
from itertools import accumulate
from typing import NamedTuple

import numpy as np

from service.core.coordinates import Coordinates
from service.core.dtypes import DTYPES, FLOAT64, Array, DType, Shape, is_float, name_of
from service.core.errors import Refusal
from service.core.labels import Labels
from service.core.specs import check_shape
from service.engine.loops.layouts import ReadLayout
from service.runtime.requester import requester
from service.storage.names import Location
from service.storage.series.members import BYTES_PER_MEMBER, Member, Survey, Values, stamp_of
from service.storage.series.seams import coordinates_of, joined, misfit, with_shared_places

BYTES_PER_ROW = 384  # beside the characters of its name


class Table:
    """Files of 31, 28 and 31 days have the offsets 0, 31, 59 and 90.

    Of each file it keeps only what tells it from the others, in columns. Its coordinates are among the joined ones.
    """

    def __init__(self, identity: Hashable, surveyed: Sequence[Member]) -> None:
        self.count = len(surveyed)
        self.axis, members = joined(surveyed)
        self.offsets = list(accumulate((each.shape[self.axis] for each in members), initial=0))
        self.shape = check_shape(_with(members[0].shape, self.axis, self.offsets[-1]))
        self.layout = self._layout(members)
        self.labels = _as_cuts_of(identity, self._labels(members))
        self.values = {decode: _common_values(members, decode) for decode in (False, None, True)}
        self.facts = {each.facts for each in members}

        self.names = [each.name for each in members]
        self.versions = [each.version for each in members]
        self.keys = [each.stamp if each.can_be_kept else None for each in members]  # to keep its open array by
        self._stamps = [each.stamp for each in members]
        kinds: dict[Member, Member] = {}
        self._kinds = [kinds.setdefault(kind, kind) for kind in map(self._kind_of, members)]
        own_bytes = BYTES_PER_ROW * len(members) + sum(map(len, self.names))
        self.nbytes = own_bytes + _weight(list(kinds)) + self.labels.nbytes

    def members(self) -> list[Member]:
        """As they were surveyed, for when some have changed."""
        requester().reserve(BYTES_PER_MEMBER * len(self.names))
        whole, members = self._along(self.labels), []
        columns = zip(self._kinds, self.names, self._stamps, self.versions, self.offsets, strict=False)
        for kind, name, stamp, version, start in columns:
            labels, own = kind.labels, self._along(kind.labels)
            if whole is not None and own is not None and not len(own):
                labels = self._with_values(labels, whole.values[start : start + kind.shape[self.axis]])
            members.append(kind._replace(name=name, stamp=stamp, version=version, labels=labels))
        return members

    def _kind_of(self, member: Member) -> Member:
        """Without what is in the columns. Coordinates stay if joining gave them another dtype."""
        labels, own, whole = member.labels, self._along(member.labels), self._along(self.labels)
        if whole is not None and own is not None and own.values.dtype == whole.values.dtype:
            labels = self._with_values(labels, np.empty(0, own.values.dtype))
        return member._replace(name="", stamp=None, version=None, labels=labels)

    def _along(self, labels: Labels) -> Coordinates | None:
        return labels.axes[self.axis].coordinates if labels.axes else None

    def _with_values(self, labels: Labels, values: Array) -> Labels:
        axes, coordinates = list(labels.axes), self._along(labels)
        assert coordinates is not None
        axes[self.axis] = axes[self.axis]._replace(coordinates=coordinates.with_values(values))
        return labels.with_axes(axes)

    def _labels(self, members: Sequence[Member]) -> Labels:
        if self._along(first := with_shared_places(members[0].labels, self.axis)) is None:
            return first
        parts = [coordinates_of(each, self.axis).values for each in members]
        requester().reserve(self.offsets[-1] * max(each.itemsize for each in parts))
        return self._with_values(first, np.concatenate(parts))

    def _layout(self, members: Sequence[Member]) -> ReadLayout:
        """That of most of the values. Where files do not end on its grid, a chunk lies in two tiles at worst."""
        shares: Counter[ReadLayout] = Counter()
        for member in members:
            shares[member.layout] += member.shape[self.axis]
        chunked = [layout for layout in shares if layout.chunk]
        usual = max(chunked or shares, key=shares.__getitem__)._replace(contiguous=False)
        if not usual.chunk:
            return usual
        longest = max(each.shape[self.axis] for each in members)
        side = max(min(usual.chunk[self.axis], longest), 1)  # an unlimited axis may have chunks longer than its file
        is_regular = len({each.chunk for each in chunked}) == 1 and not any(at % side for at in self.offsets[:-1])
        return usual._replace(
            chunk=_with(usual.chunk, self.axis, side),
            chunk_bytes=max(each.chunk_bytes for each in chunked),
            chunk_copies=max(each.chunk_copies for each in chunked),
            rereads=1 if is_regular else 2,
        )


def _as_cuts_of(identity: Hashable, labels: Labels) -> Labels:
    """Each axis is this series' own, although another may have the same grid."""
    axes = list(labels.axes)
    for number, axis in enumerate(axes):
        if (each := axis.coordinates) is not None and each.is_read:
            axes[number] = axis._replace(coordinates=each.with_values(each.values, (identity, number)))
    return labels.with_axes(axes)


def _with(shape: Shape, axis: int, size: int) -> Shape:
    return (*shape[:axis], size, *shape[axis + 1 :])


def _holds(wide: DType, narrow: DType) -> bool:
    """Every value, exactly. NumPy would let a float64 take an int64."""
    rounds = is_float(wide) and not is_float(narrow) and narrow.itemsize >= wide.itemsize
    return bool(np.can_cast(narrow, wide)) and not rounds


def _stores_integers(member: Member) -> bool:
    stored = member.values_for(False)
    return isinstance(stored, Values) and not is_float(stored.dtype)


def _common_values(members: Sequence[Member], decode: bool | None) -> Values | Refusal:
    kinds: dict[Values, Member] = {}
    for member in members:
        if isinstance(values := member.values_for(decode), Refusal):
            return values
        kinds.setdefault(values, member)
    dtypes = {values.dtype: member for values, member in kinds.items()}
    candidates = [*dtypes, *sorted(DTYPES, key=lambda each: (each.itemsize, is_float(each)))]
    dtype = next((wide for wide in candidates if all(_holds(wide, each) for each in dtypes)), None)
    if dtype is None and FLOAT64 in dtypes and all(map(_stores_integers, members)):
        dtype = FLOAT64  # Only some have gaps. A read refuses any integer that this rounds, as it does in those.
    if dtype is None:
        a = max(dtypes, key=lambda each: (each.itemsize, not is_float(each)))
        b = next(each for each in dtypes if not _holds(a, each))
        return misfit(dtypes[a], dtypes[b], f"They hold {name_of(a)} and {name_of(b)}, and no dtype holds both.")
    applied = tuple(key for each in kinds for key in each.applied_unasked)
    has_missing_values = any(each.has_missing_values for each in kinds)
    return Values(dtype, has_missing_values, applied, all(each.are_in_units for each in kinds))


def _weight(members: Sequence[Member]) -> int:
    coordinates = {id(each): each.nbytes for member in members for each in member.labels.held}
    return BYTES_PER_MEMBER * len(members) + sum(coordinates.values())


class _Outcome(NamedTuple):
    """Of joining some files. A failure is kept too, so that a second try does not open them all again."""

    members: Callable[[], Sequence[Member]]
    nbytes: int
    result: Table | Refusal
    stamps: list[int | None] | None = None  # of the matches, if the result lasts as long as they do


def _attempt(identity: Hashable, locations: Sequence[Location], known: Sequence[Member]) -> _Outcome:
    survey = Survey(known)
    try:
        table = Table(identity, survey.of_all(locations))
    except Refusal as refusal:
        members = survey.so_far(locations)
        kind = Refusal if members else type(refusal)  # Text beside another file's numbers is a fault.
        return _Outcome(members.copy, _weight(members), kind(refusal.code, refusal.detail))
    return _Outcome(table.members, table.nbytes, table, list(map(stamp_of, locations)))


def _revised(identity: Hashable, locations: Sequence[Location], last: _Outcome | None) -> tuple[_Outcome, int]:
    requester().reserve(last.nbytes if last else 0)
    if last and last.stamps == list(map(stamp_of, locations)) and None not in last.stamps:
        return last, last.nbytes
    outcome = _attempt(identity, locations, last.members() if last else ())
    return outcome, outcome.nbytes


def table_of(start: Location, locations: Sequence[Location]) -> Table:
    """`locations` are the two or more matches of the pattern at `start`."""
    key = "series", start.entry.place, start.name
    outcome: _Outcome = requester().revised((key, start.entry.reach), partial(_revised, key, locations))
    result = outcome.result
    if isinstance(result, Refusal):
        raise type(result)(result.code, result.detail)
    return result
