"""Sinks take what each span gives, in the spans' order, and build a stage's results from it."""

import math
from collections.abc import Callable, Mapping, Sequence
from typing import Any, Protocol

import numpy as np

from service.core.dtypes import BFLOAT16, Array
from service.core.errors import Refusal
from service.core.regions import Region, all_of, moved, shape_of
from service.core.specs import collapsed
from service.engine.compile.stages import Result
from service.engine.loops.copying import Copying, Tiles
from service.engine.loops.folding import Partial, Unordered, block_results, result_region
from service.engine.loops.passes import Folded, Loop, Pass
from service.engine.loops.scanning import Scanning
from service.engine.loops.sources import Source
from service.engine.loops.tiling import consecutive_tiles
from service.engine.loops.writing import Canvas, Written
from service.graph.forms import Scan
from service.kernels.accumulator import State
from service.kernels.numeric import as_result
from service.runtime.progress import Progress


class Sink(Protocol):
    """What an executor hands each span to."""

    def add(self, span: Region, found: Any) -> None: ...

    def results(self) -> list[Any]: ...


def finish_whole(results: Sequence[Result], states: Sequence[State]) -> dict[int, Array]:
    """By slot, from each fold's state of the whole domain. They are copies, as a state may be a view of an input."""
    finished = {}
    for result in results:
        assert not isinstance(result.finish, Scan)
        dtype, shape = result.spec
        values = np.asarray(result.finish(*states[result.fold]))
        if dtype == BFLOAT16:  # the only one to which NumPy's own cast would round twice
            values = as_result(values, dtype)
        finished[result.slot] = values.astype(dtype, "C").reshape(shape)
    return finished


class Finishing:
    """One result of a pass. A state that no other span adds to is finished at once, and dropped."""

    def __init__(self, result: Result, finish: Callable[..., Array], loop: Loop, canvas: Canvas) -> None:
        self._finish, self._fold, self.values = finish, loop.folds[result.fold], canvas
        self._most = block_results(self._fold, loop.tuning)
        self._shape = collapsed(loop.domain, self._fold.axes)
        own_axis = (result.spec.size // math.prod(self._shape),) if self._fold.extent else ()
        self._canvas = canvas.reshape(self._shape + own_axis)
        self._partial = (Unordered if result.loop else Partial)(self._fold, loop.domain) if result.is_cut else None

    def add(self, region: Region, state: State) -> None:
        if self._partial:
            self._partial.add(region, state)
        else:
            self._write(result_region(region, self._fold.axes), state)

    def end(self) -> None:
        if self._partial:
            self._write(all_of(self._shape), self._partial.state)

    def _write(self, region: Region, state: State) -> None:
        canvas, shape = self._canvas, shape_of(region)
        is_ready = self._finish is np.asarray and state[0].dtype == canvas.dtype and state[0].flags.c_contiguous
        if is_ready or math.prod(shape) <= self._most:  # blocks only keep the temporaries small
            canvas[region] = as_result(self._finish(*state), canvas.dtype)
            return
        for block in consecutive_tiles(shape, self._most):
            canvas[moved(block, region)] = as_result(self._finish(*[field[block] for field in state]), canvas.dtype)


def _builder(result: Result, loop: Loop, written: Canvas | None) -> Finishing | Scanning:
    finish = result.finish
    canvas = np.empty(result.spec.shape, result.spec.dtype) if written is None else written
    return Scanning(finish, canvas, loop) if isinstance(finish, Scan) else Finishing(result, finish, loop, canvas)


class FoldSink:
    """The results of a pass. Those in `written`, which is by slot, are not held."""

    def __init__(self, work: Pass, results: Sequence[Result], written: Mapping[int, Written] = {}) -> None:
        loops = work.loops
        self._each = [(result, _builder(result, loops[result.loop], written.get(result.slot))) for result in results]

    def add(self, _: Region, found: Folded) -> None:
        for result, finishing in self._each:
            for region, states in found[result.loop]:
                finishing.add(region, states[result.fold])

    def results(self) -> list[Any]:
        for _, finishing in self._each:
            finishing.end()
        return [finishing.values for _, finishing in self._each]


class RowSink:
    """A selection's rows, in a result whose size has been counted."""

    def __init__(self, rows: Canvas) -> None:
        self._rows = rows
        self._filled = 0

    def add(self, _: Region, found: list[Array]) -> None:
        for rows in found:
            start, self._filled = self._filled, self._filled + len(rows)
            if self._filled > self._rows.shape[0]:
                raise _changed_while_read()
            self._rows[(slice(start, self._filled),)] = rows

    def results(self) -> list[Any]:
        if self._filled < self._rows.shape[0]:
            raise _changed_while_read()
        return [self._rows]


class CopySink:
    """A copy of an input, which then takes its slot."""

    def __init__(self, work: Copying, original: Source, values: Array | Tiles) -> None:
        self._values = values
        self._copy = work.standing_in(original, values)

    def add(self, span: Region, found: Array) -> None:
        self._values[span] = found

    def results(self) -> list[Any]:
        return [self._copy]


class Counting:
    """Another sink, whose spans count toward a request's progress, each by its size."""

    def __init__(self, sink: Sink, progress: Progress, per_element: float) -> None:
        self._sink = sink
        self._progress = progress
        self._per_element = per_element

    def add(self, span: Region, found: Any) -> None:
        self._sink.add(span, found)
        self._progress.advance(self._per_element * math.prod(shape_of(span)))

    def results(self) -> list[Any]:
        return self._sink.results()


def _changed_while_read() -> Refusal:
    return Refusal("unreadable_file", "An input file changed between two passes over it. Try again.")
