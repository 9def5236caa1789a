"""What a stage will read, found by following its spans through its readers with no values.

Take `sum(a[::2] - row)` for `a` of [8, 6] in chunks of [4, 6], in spans of one row. The span at row 1 asks the view for
row 1, and the view asks `a` for row 2, which costs the chunk of rows 0 to 3. So the four spans fetch four chunks.

Work that has more reads than a budget allows is sampled, and each read that is followed then stands for several.
Each kind of reader needs a case here.
"""

import math
from collections.abc import Iterable, Iterator, Mapping, Sequence
from itertools import islice
from typing import NamedTuple

from service.core.regions import Ranges, Region, in_parts, is_inside, lengths, moved, ranges_of, with_range
from service.core.reshapes import preimages, rectangles
from service.core.specs import Spec
from service.core.views import View, everything
from service.engine.compile.stages import Stage
from service.engine.loops.assembling import Assembling
from service.engine.loops.copying import Copying
from service.engine.loops.layouts import PAGE, SHORT_GAP, ReadLayout
from service.engine.loops.passes import Pass
from service.engine.loops.placing import Placing
from service.engine.loops.program import Computed
from service.engine.loops.readers import Access, Diagonal, Reader, Stored, Viewed
from service.engine.loops.reshaping import Regrouped, Reshaped
from service.engine.loops.sliding import Sliding
from service.engine.loops.tiling import Tiling, parts_of, tiles_touched
from service.graph.expr import METER
from service.graph.forms import Whole

GOLDEN = (math.sqrt(5) - 1) / 2
# In visits, roughly. They weigh one stage's reading against another's arithmetic.
PER_FLAT_BYTE = 1.5
PER_DECODED_BYTE = 20
PER_CHUNK = 200_000


class Fetch(NamedTuple):
    """One read of a file."""

    slot: int
    spec: Spec  # a flat file may be read in another shape than its own
    layout: ReadLayout
    ranges: Ranges
    weight: float = 1  # how many reads it stands for
    is_guessed: bool = False  # whether it may really be of less, or of other places

    @property
    def units(self) -> int:
        """The chunks that it has a part in, or with none its elements."""
        return self._chunks() if self.layout.chunk else _size(self.ranges)

    @property
    def nbytes(self) -> float:
        count = self._chunks() if self.layout.chunk else self._elements()
        return self.weight * count * self.layout.chunk_bytes

    def _chunks(self) -> int:
        return math.prod(map(tiles_touched, self.ranges, self.layout.unit, self.layout.offsets))

    def _elements(self) -> int:
        """With those in the gaps that are cheaper to read than to skip."""
        short_gap = SHORT_GAP if self.layout.page == PAGE else self.layout.page
        count, extent, stride = 1, 1, 1
        for axis in self.layout.order:
            positions = self.ranges[axis]
            is_joined = count == extent and (positions.step * stride - extent) * self.layout.chunk_bytes <= short_gap
            extent += (len(positions) - 1) * positions.step * stride
            count = extent if is_joined else count * len(positions)
            stride *= self.spec.shape[axis]
        return count


class _Trail(NamedTuple):
    """What is known on the way from a span down to a file."""

    budget: int  # how many reads may yet be followed
    weight: float = 1
    at_hand: Mapping[int, Ranges] = {}  # by slot: what the pass has read already, for all its loops
    is_guessed: bool = False

    def split(self, count: int, weight: float = 1) -> "_Trail":
        return self._replace(budget=max(self.budget // count, 1), weight=self.weight * weight)


def all_that_is_behind(access: Access, stored: Stored) -> Fetch:
    last = access.route[-1] if access.route else None
    view = last if isinstance(last, View) else everything(stored.spec.shape)
    is_plain = access.is_direct and access.route in ((), (view,)) and not view.diagonal_axes
    part = view.image(tuple(map(range, view.shape)))
    return Fetch(access.slot, stored.spec, stored.layout, part, is_guessed=not is_plain)


def fetches_of(stage: Stage, inputs: Mapping[int, Stored], budget: int) -> list[Fetch]:
    """About `budget` of them at most, and at least one span's."""
    work = stage.work
    files = [access for access, _ in stage.reads if access.layout.on_disk]
    if isinstance(work, Whole) or not (files and work.spans.count):
        return []
    spans = _spread(work.spans, max(budget // len(files) // 4, 1))
    trail = _Trail(budget // len(files)).split(len(spans), work.spans.count / len(spans))
    found: list[Fetch] = []
    for span in spans:
        METER.get().check()
        if isinstance(work, Pass):
            found += _of_a_pass(work, span, inputs, trail)
        else:
            found += _of_each(work.program.readers, ranges_of(span), trail)
    if trail.weight > 1 or any(fetch.weight > 1 for fetch in found):  # a sample can miss one part of a concatenation
        met = {fetch.slot for fetch in found}
        missed = [all_that_is_behind(access, inputs[access.slot]) for access in files if access.slot not in met]
        found += [fetch._replace(is_guessed=False) for fetch in missed]
    return found


def shares_of_the_work(stages: Sequence[Stage], inputs: Mapping[int, Stored]) -> dict[Stage, float]:
    """How much of a job's progress each stage stands for, by its arithmetic and its reading together."""
    if len(stages) == 1:
        return {stages[0]: 1}
    visits: dict[Stage, float] = {}
    copied = set()  # slots. Their tiles in scratch space need no decoding.
    for stage in stages:
        visits[stage] = stage.visits
        for fetch in fetches_of(stage, inputs, 128):
            if fetch.layout.chunk and fetch.slot not in copied:
                visits[stage] += PER_DECODED_BYTE * fetch.nbytes + PER_CHUNK * fetch.weight * fetch.units
            else:
                visits[stage] += PER_FLAT_BYTE * fetch.nbytes
        if isinstance(stage.work, Copying):
            copied.add(stage.work.slot)
    total = max(sum(visits.values()), 1)
    return {stage: own / total for stage, own in visits.items()}


def _spread(spans: Tiling, most: int) -> list[Region]:
    """Steps of the golden ratio never fall in with the rows of a grid."""
    if spans.count <= most:
        return list(spans)
    return [spans.tile_at(int(spans.count * (turn * GOLDEN % 1))) for turn in range(1, most + 1)]


def _of_a_pass(work: Pass, span: Region, inputs: Mapping[int, Stored], trail: _Trail) -> Iterator[Fetch]:
    at_hand = {
        shared_read.slot: part for shared_read in work.shared_reads if (part := shared_read.part(span)) is not None
    }
    for slot, part in at_hand.items():
        if slot in inputs:
            yield from _follow(inputs[slot], part, trail)
    trail = trail._replace(at_hand=at_hand)
    pieces = (ranges_of(moved(piece, span)) for piece in work.pieces_of(span))
    for piece, each in _first(pieces, ranges_of(span), trail):
        yield from _of_each(work.driver.program.readers, piece, each)
    for follower in work.followers:
        if (shared := follower.shared_read.part(span)) is not None:
            for ranges in islice(preimages(follower.steps, shared), trail.budget):
                own = tuple(range(each.start, each.start + len(each)) for each in ranges)
                yield from _of_each(follower.loop.program.readers, own, trail)


def _of_each(readers: Iterable[Reader], ranges: Ranges, trail: _Trail) -> Iterator[Fetch]:
    for reader in readers:
        yield from _follow(reader, ranges, trail)


def _follow(reader: Reader, ranges: Ranges, trail: _Trail) -> Iterator[Fetch]:
    """Each case asks what that reader's own `read` asks. A law holds the two together."""
    match reader:
        case _ if reader.is_free:
            pass
        case Stored(slot=slot, layout=layout):
            if layout.on_disk and not (slot in trail.at_hand and is_inside(ranges, trail.at_hand[slot])):
                yield Fetch(slot, reader.spec, layout, ranges, trail.weight, trail.is_guessed)
        case Reshaped() if reader.base.slot in trail.at_hand:
            yield from _follow(reader.in_window, ranges, trail)
        case Reshaped():
            yield from _follow(Stored(reader.base.slot, reader.spec, reader.layout), ranges, trail)
        case Viewed():
            yield from _follow(reader.base, reader.view.image(ranges), trail)
        case Computed():
            yield from _of_each(reader.program.readers, ranges, trail)
        case Placing():
            for part, view in reader.parts_near(ranges):
                if (own := view.preimage(ranges)) is not None:
                    yield from _follow(part, own, trail)
        case Diagonal():
            at_once = max(_size(ranges) // reader.square_size, 1)
            squares = parts_of(ranges, reader.squares, at_once, fixed=reader.view.diagonal_axes)
            for square, each in _first(squares, ranges, trail):
                yield from _follow(reader.base, reader.view.image(square), each)
        case Regrouped():
            for run, each in _first(reader.parts(ranges), ranges, trail):
                yield from _of_a_run(reader, run, each)
        case Sliding():
            for column, each in _first(reader.parts(ranges), ranges, trail):
                yield from _follow(reader.base, reader.with_halo(column), each)
        case Assembling() if reader.form.grain:
            for block, each in _first(in_parts(ranges, reader.form.grain), ranges, trail):
                yield from _of_a_block(reader, block, each)
        case Assembling():
            yield from _of_a_gather(reader, ranges, trail)
        case _:
            raise AssertionError(f"what {type(reader).__name__} reads is not known")


def _size(ranges: Ranges) -> int:
    return math.prod(lengths(ranges))


def _first(parts: Iterable[Ranges], whole: Ranges, trail: _Trail) -> list[tuple[Ranges, _Trail]]:
    """As many of the parts of a whole as the budget allows. They stand for the rest."""
    taken = list(islice(parts, trail.budget))
    each = trail.split(len(taken), _size(whole) / sum(map(_size, taken)))
    return [(part, each) for part in taken]


def _of_a_run(reader: Regrouped, ranges: Ranges, trail: _Trail) -> Iterator[Fetch]:
    axes, run = reader.step.new_axes, reader.run_of(ranges)
    parts = list(rectangles(run.start, run.stop, reader.step.old))
    for part in parts:
        yield from _follow(reader.base, (*ranges[: axes.start], *part, *ranges[axes.stop :]), trail.split(len(parts)))


def _of_a_block(reader: Assembling, block: Ranges, trail: _Trail) -> Iterator[Fetch]:
    """A block of the result wants all of an input along the axes that it does not follow."""
    for x, view, grid in zip(reader.inputs, reader.form.views, reader.form.reads, strict=True):
        wanted = view.image(block)
        for axis in _unfollowed(view):
            wanted = with_range(wanted, axis, range(view.base[axis]))
        for part, each in _first(in_parts(wanted, grid), wanted, trail):
            yield from _follow(x, part, each)


def _of_a_gather(reader: Assembling, ranges: Ranges, trail: _Trail) -> Iterator[Fetch]:
    """As if the indices were spread evenly over their axis."""
    for x, view in zip(reader.inputs, reader.form.views, strict=True):
        wanted = view.image(ranges)
        indexed = _unfollowed(view)
        for axis in indexed:
            # A table has axes of its own, and is looked up for every element.
            indices = ranges[axis] if len(view.base) == len(ranges) else range(_size(ranges))
            step = max(view.base[axis] // len(indices), 1)
            start = indices.start // len(indices) % step  # each read gets other indices than the last
            wanted = with_range(wanted, axis, range(start, view.base[axis], step))
        yield from _follow(x, wanted, trail._replace(is_guessed=True) if indexed else trail)


def _unfollowed(view: View) -> list[int]:
    return [axis for axis, pick in enumerate(view.picks) if pick.axis is None and view.base[axis] > 1]
