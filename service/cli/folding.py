"""Finding the series among a listing's arrays, each with the pattern that names it.

Names that differ only in some neighbouring numbers are a guess at one. Of `r1/tas_2000.nc/u10`, `r1/tas_2001.nc/u10`
and the same under `r2`, the first guess is `r*/tas_*.nc/u10`. The backend refuses that, as its years repeat. The next
are `r1/tas_*.nc/u10` and `r2/tas_*.nc/u10`, which it opens. So only a pattern that works is ever shown.
"""

import re
from collections import defaultdict
from collections.abc import Iterator, Mapping, Sequence
from typing import NamedTuple

from service.cli.backend import Backend
from service.cli.paths import REF
from service.core.errors import Refusal
from service.storage.listing import Listed

MOST_NUMBERS = 12  # of those in a name, from its end, that may vary
FEWEST_UNLABELLED = 3  # two such files are more often a pair than a series

_NO_SERIES = ("file_not_found", "unreadable_file", "invalid_field", "exceeds_memory", "deadline_exceeded")


class Folded(NamedTuple):
    """One line that stands for several arrays."""

    array: Listed  # of the whole series, or else of the first of some that are alike
    names: Sequence[str]


def _pieces(name: str) -> list[str]:
    """Its numbers are at the odd places."""
    return re.split(r"([0-9]+)", name)


def _guesses(names: Sequence[str]) -> Iterator[list[str]]:
    """Groups of names, with those in which more numbers vary first."""
    families: dict[tuple[str, ...], dict[str, list[str]]] = defaultdict(dict)
    for name in names:
        pieces = _pieces(name)
        families[tuple(pieces[::2])][name] = pieces[1::2]
    for texts, family in families.items():
        count = len(texts) - 1
        for width in range(min(count, MOST_NUMBERS), 0, -1):
            for end in range(count, max(count - MOST_NUMBERS, 0) + width - 1, -1):
                groups = defaultdict(list)
                for name, numbers in family.items():
                    groups[*numbers[: end - width], *numbers[end:]].append(name)
                yield from (group for group in groups.values() if len(group) > 1)


def _patterns(names: Sequence[str]) -> Iterator[str]:
    """The plainest, and then one that other files are less likely to match."""
    columns = [set(column) for column in zip(*map(_pieces, names), strict=True)]
    yield re.sub(r"\*([-_]\*)+", "*", "".join(min(each) if len(each) == 1 else "*" for each in columns))
    if all(len(set(map(len, each))) == 1 for each in columns):
        yield "".join(min(each) if len(each) == 1 else "?" * len(min(each)) for each in columns)


def _may_join(arrays: Sequence[Listed]) -> bool:
    """As far as descriptions tell, which saves asking."""
    first = arrays[0].entry
    if len(arrays) < FEWEST_UNLABELLED and "extents" not in first:
        return False
    keys = ("dimensionNames", "units", "calendar")
    return all(each.entry.get(key) == first.get(key) for each in arrays for key in keys)


def _is_repeated(arrays: Sequence[Listed]) -> bool:
    """Whether they lie in the very same place, as the latitudes in each file of a series do."""
    first = arrays[0].entry
    keys = ("dtype", "shape", "dimensionNames", "units", "extents")
    return "extents" in first and all(each.entry.get(key) == first.get(key) for each in arrays for key in keys)


async def _opened(backend: Backend, pattern: str, count: int) -> Listed | None:
    try:
        found = (await backend.under(pattern)).get("")
    except Refusal as refusal:
        if refusal.code not in _NO_SERIES:
            raise
        return None
    return found if found and found.entry.get("files") == count else None


async def find_series(backend: Backend, arrays: Mapping[str, Listed]) -> dict[str, Folded]:
    """By their patterns, which start where the names of `arrays` do."""
    left = {name: each for name, each in arrays.items() if each.is_readable and not each.name.startswith(REF)}
    found = {}
    tried = set()
    for names in _guesses(list(left)):
        if not all(name in left for name in names):
            continue
        group = [left[name] for name in names]
        if not _may_join(group) or _is_repeated(group):
            continue
        start = group[0].name.removesuffix(names[0])
        for pattern in _patterns(names):
            if pattern not in tried and (series := await _opened(backend, start + pattern, len(names))):
                found[pattern] = Folded(series, names)
                for name in names:
                    del left[name]
                break
            tried.add(pattern)
    return found


def find_repeats(arrays: Mapping[str, Listed], series: Mapping[str, Folded]) -> dict[str, Folded]:
    """The other arrays that each file of a series has, such as its latitudes, by the first one's name."""
    taken = {name for each in series.values() for name in each.names}
    members = defaultdict(list)
    for name, array in arrays.items():
        if array.is_readable and name not in taken:
            file, _, member = name.rpartition("/")
            members[file].append(member)
    found = {}
    for files in {tuple(name.rpartition("/")[0] for name in each.names) for each in series.values()}:
        for member in members[files[0]] if len(set(files)) == len(files) else ():
            names = [f"{file}/{member}" for file in files]
            if all(name in arrays for name in names) and _is_repeated([arrays[name] for name in names]):
                found[names[0]] = Folded(arrays[names[0]], names)
    return found
