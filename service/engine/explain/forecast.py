"""How much of each input a schedule will read, and how often."""

from collections import defaultdict
from collections.abc import Mapping, Sequence
from typing import NamedTuple

import numpy as np

from service.core.dtypes import Array
from service.engine.compile.reads import Fetch, all_that_is_behind, fetches_of
from service.engine.compile.schedule import Schedule
from service.engine.compile.stages import Stage
from service.engine.loops.copying import Copying
from service.engine.loops.readers import Stored
from service.engine.loops.sources import Tensor, layout_of, spec_of

MOST_FOLLOWED = 2**13  # reads, for a whole schedule
_PLACES_TRIED = 16  # along each axis, in the search for the chunk that is read most
_PLACES_PURSUED = 3


class Reading(NamedTuple):
    """What one stage reads of one file."""

    nbytes: int
    passes: int
    is_guessed: bool  # whether indices decide


class Forecast(NamedTuple):
    passes: list[int]  # for each input, the most times that any one of its chunks or values is read
    bytes_read: int  # from the inputs' files: whole chunks, as they are once decoded
    readings: dict[Stage, dict[int, Reading]]  # by slot


def forecast(schedule: Schedule, tensors: Sequence[Tensor]) -> Forecast:
    originals = {slot: Stored(slot, spec_of(x), layout_of(x)) for slot, x in enumerate(tensors)}
    copied = originals | {slot: Stored(slot, copy.whole, copy.layout) for slot, copy in schedule.copies.items()}
    budget = max(MOST_FOLLOWED // max(len(schedule.stages), 1), 16)
    every: defaultdict[int, list[Fetch]] = defaultdict(list)
    wanted: defaultdict[int, list[Fetch]] = defaultdict(list)
    readings: dict[Stage, dict[int, Reading]] = {}
    for stage in schedule.stages:
        inputs = originals if isinstance(stage.work, Copying) else copied
        fetches: defaultdict[int, list[Fetch]] = defaultdict(list)
        for fetch in fetches_of(stage, inputs, budget):
            fetches[fetch.slot].append(fetch)
        readings[stage] = {}
        for slot, parts in _wanted(stage, inputs).items():
            # An array is simply there, so each use of it counts once.
            own = fetches[slot] if inputs[slot].layout.on_disk else parts
            if inputs[slot].layout.on_disk:
                readings[stage][slot] = Reading(_bytes(own), _passes(own, parts), any(x.is_guessed for x in own))
            if inputs[slot] is originals[slot]:
                every[slot] += own
                wanted[slot] += parts
    passes = [_passes(every[slot], wanted[slot]) for slot in originals]
    bytes_read = sum(_bytes(own) for slot, own in every.items() if originals[slot].layout.on_disk)
    return Forecast(passes, bytes_read, readings)


def _wanted(stage: Stage, inputs: Mapping[int, Stored]) -> dict[int, list[Fetch]]:
    """By slot, the parts of the inputs that a stage's accesses lead to, each as one read."""
    found: defaultdict[int, list[Fetch]] = defaultdict(list)
    for access, _ in stage.reads:
        if (stored := inputs.get(access.slot)) and stored.spec.size:
            found[access.slot].append(all_that_is_behind(access, stored))
    return found


def _bytes(fetches: Sequence[Fetch]) -> int:
    return round(sum(fetch.nbytes for fetch in fetches))


def _passes(fetches: Sequence[Fetch], wanted: Sequence[Fetch]) -> int:
    by_shape = defaultdict(list)
    for fetch in fetches:
        by_shape[fetch.spec.shape].append(fetch)
    most = sum(map(_most_in_one_place, by_shape.values()))
    if all(fetch.weight == 1 for fetch in fetches):
        return most
    # The reads of a sample seldom meet. But each access reads its part, and the sum shows how often on average.
    certain = [part for part in wanted if not part.is_guessed]
    whole = wanted[0]._replace(ranges=tuple(map(range, wanted[0].spec.shape)))
    once = min(sum(part.units for part in set(wanted)), whole.units)
    average = sum(fetch.weight * fetch.units for fetch in fetches) / once
    return max(most, round(average), _most_in_one_place(certain) if certain else 0)


def _most_in_one_place(fetches: Sequence[Fetch]) -> int:
    """How many of the reads meet in one chunk or element.

    Rows 0 to 3, rows 2 to 5 and column 1 meet in [2, 1]. Such a place is where some read starts along each axis. So
    the search picks a row that many reads have, then a column that many of those have, and so on.
    """
    layout = fetches[0].layout
    boxes = np.array([[(each.start, each[-1], each.step) for each in x.ranges] for x in fetches], np.int64)

    def search(boxes: Array, axis: int, best: int) -> int:
        if axis == boxes.shape[1]:
            return len(boxes)
        first, last, step = boxes[:, axis].T
        side, phase = layout.unit[axis], layout.offsets[axis]
        edges = np.unique((first + phase) // side) * side - phase
        edges = edges[:: -(-len(edges) // _PLACES_TRIED), None]
        inside = first - np.minimum(first - edges, 0) // step * step  # each read's first position from an edge on
        meets = (inside <= last) & (inside < edges + side)
        for those in meets[np.argsort(-meets.sum(1), kind="stable")[:_PLACES_PURSUED]]:
            if those.sum() > best:
                best = max(best, search(boxes[those], axis + 1, best))
        return best

    return search(boxes, 0, 1)
