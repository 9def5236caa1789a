"""How a tensor is stored, as far as that decides how to cut it up, and how it looks after a view or a reshape."""

import itertools
import math
from collections.abc import Iterable, Sequence
from functools import cache
from typing import NamedTuple

from service.core.dtypes import Shape
from service.core.regions import innermost_first
from service.core.reshapes import Regrouping
from service.core.specs import collapsed
from service.core.views import View, everything
from service.engine.loops.tiling import Tiling, run_in

PAGE = 4096  # what the system reads for even one byte
SHORT_GAP = 2**10  # bytes that are cheaper to read than to skip
REMOTE_GAP = 2**15  # bytes that take about as long to fetch as one more request does
IN_FLIGHT_BYTES = 2**24  # that one read has asked a remote store for, unless a single chunk is more
MOST_DECODED = 2**25  # bytes of chunks that a strided view takes as one, so as to decode none of them twice

BAND_BYTES = 2**23  # of chunks that lie side by side, which a reshape takes as one


class ReadLayout(NamedTuple):
    """How a tensor is best cut up for reading."""

    order: Shape  # the axes, from the one that runs fastest
    loaded: bool = True  # whether it is an array already
    on_disk: bool = False
    computed: bool = False  # whether it is worked out a chunk at a time, as a product is, and stored nowhere
    remote: bool = False  # whether each fetch is a request over the network
    sequential: bool = False  # whether it can be read only once, from first byte to last
    contiguous: bool = False  # whether it is one run in C order, and so can be read in any shape
    chunk: Shape | None = None  # the least that can be read, if more than an element
    phase: Shape | None = None  # how far into its chunk the first element lies
    chunk_bytes: int = 1  # what reading a chunk, or an element, really touches
    chunk_copies: int = 2  # how many a chunk's decoding holds at once
    page: int = PAGE  # bytes that cost about as much to read as one element does, where there are no chunks
    repeated: Shape = ()  # axes along which every tile reads the same values again
    rereads: int = 1  # how often a value may be read even by one tile
    halos: tuple[tuple[int, int], ...] = ()  # axes along which a tile reads past its edges, and how far in all
    leads: bool = False  # whether tiles should follow it although it has repeated axes, as those of indices are

    @property
    def fortran(self) -> bool:
        return len(self.order) > 1 and self.order.index(0) < self.order.index(len(self.order) - 1)

    @property
    def is_dear(self) -> bool:
        """Whether getting a value twice costs twice."""
        return self.on_disk or self.computed

    @property
    def unit(self) -> Shape:
        return self.chunk or (1,) * len(self.order)

    @property
    def offsets(self) -> Shape:
        return self.phase or (0,) * len(self.order)

    @property
    def is_broadcast(self) -> bool:
        return bool(self.repeated) and not self.leads

    @property
    def reads_once(self) -> bool:
        """Whether no value is fetched twice, however it is cut up."""
        return not self.is_dear or not (self.chunk or self.repeated or self.halos or self.rereads > 1)

    def touched_bytes(self, shape: Shape) -> int:
        return math.prod(-(-size // side) for size, side in zip(shape, self.unit, strict=True)) * self.chunk_bytes

    def in_flight_bytes(self, shape: Shape) -> int:
        """What a read of this shape has on its way from a remote store."""
        return min(self.touched_bytes(shape), max(IN_FLIGHT_BYTES, self.chunk_bytes)) if self.remote else 0

    def times_read(self, tiles: Tiling) -> int:
        """The most times that a stored value is fetched, if each tile is read by itself."""
        times = self.rereads
        for axis in tiles.cut_axes:
            side, tile, count = self.unit[axis], tiles.tile[axis], tiles.count_along(axis)
            halo = sum(reach for own, reach in self.halos if own == axis)
            if axis in self.repeated:
                times *= count
            elif halo or tile % side or ((tiles.phase[axis] if tiles.phase else 0) - self.offsets[axis]) % side:
                times *= min(-(-(side - 1 + halo) // tile) + 1, count)
        return times if self.is_dear else 1

    def times_paged(self, tile: Shape, domain: Shape) -> float:
        """How many tiles share a page of a flat file. Each pays for all of it, as for a chunk."""
        if self.chunk or self.repeated or 0 in domain:
            return 1
        run, stride = run_in(tile, domain, self.order)
        return max(min(self.page / self.chunk_bytes, stride) / run, 1)

    def read_in(self, tiles: Tiling) -> "ReadLayout":
        """For a reader that cuts whatever it is asked for along these tiles."""
        return self._replace(rereads=self.times_read(tiles))

    def with_halo(self, axis: int, reach: int) -> "ReadLayout":
        return self._replace(halos=(*self.halos, (axis, reach))) if reach else self

    def through(self, view: View) -> "ReadLayout":
        if view == everything(view.base):
            return self
        axes = [pick.axis for pick in view.picks]
        seen = self._moved(axes, len(view.shape))
        seen = seen._replace(repeated=tuple(sorted({*seen.repeated, *view.repeated_axes})))
        if self.chunk:
            return self._chunks_through(view, seen)
        return seen._replace(chunk_bytes=self._bytes_through(view)) if self.on_disk else seen

    def gathered(self, view: View) -> "ReadLayout":
        """As `through`, for a view that keeps the axes in place, and takes one of them by indices.

        A tile should have many indices if each fetches its neighbours too, as from a chunk or along the innermost axis.
        """
        seen = self.through(view)
        indexed = tuple(axis for axis in view.repeated_axes if view.base[axis] > 1)
        if self.is_broadcast or not indexed:
            return seen
        order = (*(indexed if self.chunk else ()), *self.order)
        return seen._replace(order=tuple(dict.fromkeys(order)), leads=True, chunk_bytes=self.chunk_bytes)

    def placed_at(self, view: View) -> "ReadLayout":
        """The reverse of `through`: for a larger tensor, of which this one is that view."""
        followed = {pick.axis: axis for axis, pick in enumerate(view.picks)}
        seen = self._moved([followed.get(axis) for axis in range(len(view.shape))], len(view.base))
        chunk, phase, repeated = list(seen.unit), list(seen.offsets), set(seen.repeated)
        for axis, (start, step, own) in enumerate(view.picks):
            if own is None or (self.unit[own] == 1 and own not in self.repeated):
                continue
            if own in self.repeated or own in view.diagonal_axes or step < 0:
                repeated.add(axis)
            else:
                chunk[axis] = self.unit[own] * step
                phase[axis] = (self.offsets[own] * step - start) % chunk[axis]
        seen = seen._replace(repeated=tuple(sorted(repeated)))
        return seen._replace(chunk=tuple(chunk), phase=tuple(phase)) if self.chunk else seen

    def regrouped(self, step: Regrouping) -> "ReadLayout":
        """A reshape is read in runs of C order. A run takes in the gaps along all new axes but the first, so tiles that
        cut those read the same again. Along the first, its chunk is a band of the old ones: [4, 6] in chunks of [2, 3]
        flattens to [24] in chunks of [12].
        """
        old, new = step.old_axes, step.new_axes
        fastest = next(axis for axis in self.order if step.base[axis] > 1)
        if self.on_disk and not self.chunk and fastest in old[:-1]:  # a run crosses the file's pages
            side = min(max(self.page // self.chunk_bytes, 1), step.base[fastest])
            pages = tuple(side if axis == fastest else 1 for axis in range(len(step.base)))
            return self._replace(chunk=pages, chunk_bytes=side * self.chunk_bytes).regrouped(step)
        lines = Tiling(step.base, collapsed(step.base, tuple(old)), self.order)

        def moved(axes: Shape) -> Shape:
            groups = (
                new[::-1] if axis in old else [axis if axis < old.start else axis + len(new) - len(old)]
                for axis in axes
            )
            return tuple(dict.fromkeys(itertools.chain(*groups)))

        repeated = tuple(sorted({*new[1:], *moved(self.repeated)}))
        halos = tuple((min(moved((axis,))), reach) for axis, reach in self.halos)
        seen = self._replace(
            order=moved(self.order), contiguous=False, repeated=repeated, halos=halos, rereads=self.times_read(lines)
        )
        if not self.chunk:
            return seen
        row_bytes = max(self.chunk_bytes * math.prod(step.new[1:]) // math.prod(self.chunk[old.start : old.stop]), 1)
        in_a_band = min(self.chunk[old.start], step.old[0]) * math.prod(step.old[1:])
        band = min(in_a_band // math.prod(step.new[1:]), BAND_BYTES // row_bytes)
        sides = (max(band, 1), *(step.new[1:] if band else [1] * len(new[1:])))
        return seen._replace(
            chunk=(*self.chunk[: old.start], *sides, *self.chunk[old.stop :]),
            phase=(*self.offsets[: old.start], *[0] * len(new), *self.offsets[old.stop :]),
            chunk_bytes=max(row_bytes * math.prod(sides) // math.prod(step.new[1:]), 1),
            leads=not self.is_broadcast,
            rereads=seen.rereads * min(-(-in_a_band // math.prod(sides)), math.prod(self.chunk[old.start : old.stop])),
        )

    def _moved(self, axes: Sequence[int | None], rank: int) -> "ReadLayout":
        """With each axis at a new place, or dropped, and no chunks. New axes are the outermost."""
        kept = [axis for old in self.order if (axis := axes[old]) is not None]
        repeated = tuple(axis for old in self.repeated if (axis := axes[old]) is not None)
        order = tuple(dict.fromkeys((*kept, *innermost_first(rank))))
        halos = tuple((axis, reach) for old, reach in self.halos if (axis := axes[old]) is not None)
        return self._replace(order=order, contiguous=False, chunk=None, phase=None, repeated=repeated, halos=halos)

    def _chunks_through(self, view: View, seen: "ReadLayout") -> "ReadLayout":
        chunk, phase, chunk_bytes, rereads = list(seen.unit), list(seen.offsets), self.chunk_bytes, self.rereads
        for (start, step, axis), size, offset in zip(view.picks, self.unit, self.offsets, strict=True):
            if axis is None or abs(step) >= size:
                continue
            into_chunk = (start + offset if step > 0 else -1 - start - offset) % size
            step = abs(step)
            # A step that does not divide the chunk size meets the chunks' edges alike only every few chunks.
            period = step // math.gcd(size, step)
            if period == 1 or chunk_bytes * period <= MOST_DECODED:
                side, chunk_bytes = size * period // step, chunk_bytes * period
            else:
                side, rereads = size // step, 2 * rereads
            before_an_edge = -((into_chunk - size) // step)  # elements of the view, in its first chunk
            own = side, -before_an_edge % side
            if chunk[axis] > 1 and own != (chunk[axis], phase[axis]):  # a diagonal that misses the chunks' corners
                rereads *= 2
            chunk[axis], phase[axis] = max(own, (chunk[axis], phase[axis]))
        return seen._replace(chunk=tuple(chunk), phase=tuple(phase), chunk_bytes=chunk_bytes, rereads=rereads)

    def _bytes_through(self, view: View) -> int:
        """Short, scattered runs cost a page each."""
        run = 1
        for base_axis in self.order:
            _, step, axis = view.picks[base_axis]
            length = 1 if axis is None or abs(step) != 1 or axis in view.diagonal_axes else view.shape[axis]
            run *= max(length, 1)
            if length < view.base[base_axis]:
                break
        shown = max(math.prod(collapsed(view.shape, view.repeated_axes)), 1)
        return max(self.chunk_bytes, min(self.chunk_bytes * math.prod(view.base) // shown, self.page // run))


@cache
def in_memory(rank: int, fortran: bool = False, contiguous: bool = True) -> ReadLayout:
    return ReadLayout(innermost_first(rank, fortran), contiguous=contiguous)


def dearest(layouts: Iterable[ReadLayout], rank: int) -> ReadLayout:
    """The one that tiles should follow."""
    return max(
        layouts, key=lambda each: (not each.is_broadcast, each.is_dear, each.chunk_bytes), default=in_memory(rank)
    )


def orders_of(layouts: Iterable[ReadLayout], shape: Shape) -> tuple[Shape, ...]:
    """An order for each axis that runs fastest in one of the tensors. Those on disk count for more."""
    found: dict[int | None, Shape] = {}
    full = [layout for layout in layouts if not layout.is_broadcast]
    for layout in [layout for layout in full if layout.is_dear] or full:
        found.setdefault(next((axis for axis in layout.order if shape[axis] > 1), None), layout.order)
    return tuple(found.values()) or (innermost_first(len(shape)),)
