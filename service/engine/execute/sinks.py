"""Sinks take what each span gives, in the spans' order, and build a stage's results from it."""

import math
from collections.abc import Callable, Sequence
from typing import Any, Protocol

import numpy as np

from service.core.dtypes import Array
from service.core.errors import Refusal
from service.core.regions import Region, cut
from service.core.specs import Spec, collapsed
from service.engine.compile.stages import Result
from service.engine.loops.folding import Partial, Unordered, block_results, result_region
from service.engine.loops.passes import Folded, Loop, Pass
from service.engine.loops.scanning import Scanning
from service.engine.loops.tiling import consecutive_tiles
from service.graph.forms import Scan
from service.kernels.numeric import as_result
from service.kernels.states import State


class Sink(Protocol):
    """What an executor hands each span to."""

    def add(self, span: Region, found: Any) -> None: ...

    def results(self) -> list[Array]: ...


class Finishing:
    """One result of a pass. A state that no other span adds to is finished at once, and dropped."""

    def __init__(self, result: Result, finish: Callable[..., Array], loop: Loop) -> None:
        self._result, self._finish, self._fold = result, finish, loop.folds[result.fold]
        self._most = block_results(self._fold, loop.tuning)
        self._shape = collapsed(loop.domain, self._fold.axes)
        own_axis = (result.spec.size // math.prod(self._shape),) if self._fold.extent else ()
        self._values = np.empty(self._shape + own_axis, result.spec.dtype)
        self._partial = (Unordered if result.loop else Partial)(self._fold, loop.domain) if result.is_cut else None

    def add(self, region: Region, state: State) -> None:
        if self._partial:
            self._partial.add(region, state)
        else:
            self._write(cut(self._values, result_region(region, self._fold.axes)), state)

    def values(self) -> Array:
        if self._partial:
            self._write(self._values, self._partial.state)
        return self._values.reshape(self._result.spec.shape)

    def _write(self, target: Array, state: State) -> None:
        if math.prod(shape := target.shape[: len(self._shape)]) <= self._most:
            target[...] = as_result(self._finish(*state), target.dtype)
            return
        for block in consecutive_tiles(shape, self._most):
            target[block] = as_result(self._finish(*[field[block] for field in state]), target.dtype)


def _builder(result: Result, loop: Loop) -> Finishing | Scanning:
    finish = result.finish
    return Scanning(finish, result.spec, loop) if isinstance(finish, Scan) else Finishing(result, finish, loop)


class FoldSink:
    """The results of a pass."""

    def __init__(self, work: Pass, results: Sequence[Result]) -> None:
        loops = work.loops
        self._each = [(result, _builder(result, loops[result.loop])) for result in results]

    def add(self, _: Region, found: Folded) -> None:
        for result, finishing in self._each:
            for region, states in found[result.loop]:
                finishing.add(region, states[result.fold])

    def results(self) -> list[Array]:
        return [finishing.values() for _, finishing in self._each]


class RowSink:
    """A selection's rows, in a result whose size has been counted."""

    def __init__(self, spec: Spec) -> None:
        self._rows = np.empty(spec.shape, spec.dtype)
        self._filled = 0

    def add(self, _: Region, found: list[Array]) -> None:
        for rows in found:
            start, self._filled = self._filled, self._filled + len(rows)
            if self._filled > len(self._rows):
                raise _changed_while_read()
            self._rows[start : self._filled] = rows

    def results(self) -> list[Array]:
        if self._filled < len(self._rows):
            raise _changed_while_read()
        return [self._rows]


def _changed_while_read() -> Refusal:
    return Refusal("unreadable_file", "An input file changed between two passes over it. Try again.")
