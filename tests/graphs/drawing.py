"""Seeded random graphs, and inputs that are stored as files are and count how often they are read."""

import math
import random
from contextlib import suppress
from typing import NamedTuple

import numpy as np

from service.calls.all_ops import OPS
from service.calls.graphs import OpStep
from service.calls.registry import find_op
from service.core.errors import Refusal
from service.core.regions import innermost_first, region_of
from service.engine.jobs import graph_job
from service.engine.loops.layouts import ReadLayout
from service.engine.loops.sources import Source, spec_of
from service.graph.leaves import bare
from service.ops.arguments import SearchArguments
from service.storage.flat import FlatArray, Header
from tests.ops.cases import REDUCTIONS, can_group
from tests.ops.reference_numbers import FLOATS
from tests.ops.reference_tensors import reduced_axes
from tests.ops.running import STORAGES, given_to, run_job, store
from tests.ops.shape_cases import FITS

# These add floats up, so that their last bits depend on how a tensor is cut.
ACCUMULATING = {op.name for op in REDUCTIONS} | {
    "softmax",
    "log_softmax",
    "mmul",
    "trace",
    "all_distances",
    "cumsum",
    "cumprod",
    "percentile",
    "rolling",
    "coarsen",
}
_MOVES = ["reshape", "permute", "strided_slice"] * 3 + ["concat", "stack", "broadcast_to", "gather", "take_along_axis"]
_MOVES += ["expand_dims", "squeeze", "diagonal", "matrix_set_diag", "matrix_diag", "matrix_band_part"]
_ELEMENTWISE = [op.name for op in OPS if op.family in ("arithmetic", "transform", "comparison")] + ["cast", "where"] * 2
_REDUCTIONS = [op.name for op in REDUCTIONS if op.arguments is not SearchArguments] + ["trace", "mmul"]
_REDUCTIONS += ["top_k", "arg_top_k", "percentile", "histogram", "sort", "cumsum", "cumprod", "all_distances"]
_REDUCTIONS += ["rolling", "rolling", "coarsen", "longest_run"]
# With integer results, which can overflow, be divided by 0, or have no room for a missing value.
_MAY_REFUSE_VALUES = {"add", "subtract", "multiply", "neg", "square", "floordiv", "floormod", "dot", "mmul", "trace"}
_MAY_REFUSE_VALUES |= {"reduce_sum", "asum", "reduce_prod", "cumsum", "cumprod", "all_distances", "coarsen", "cast"}
EVERY_KIND = _MOVES, _ELEMENTWISE + ["add", "subtract", "multiply"] * 4, _REDUCTIONS


class DrawnStep(NamedTuple):
    name: str
    op: str
    inputs: list
    arguments: dict

    def planned(self):
        op, inputs = find_op(self.op), [each if isinstance(each, str) else bare(each) for each in self.inputs]
        return OpStep(self.name, op, given_to(op, self.arguments), inputs)


class Drawing:
    """A graph that grows by one valid step at a time. Later steps mostly read the latest values."""

    def __init__(self, seed, sizes, dtypes, kinds=EVERY_KIND, steps=10):
        self.rng, self._dtypes, self._noise = random.Random(seed), dtypes, np.random.default_rng(seed)
        self.inputs, self.steps, self.specs = {}, [], {}
        shape = tuple(self.rng.choices(sizes, k=self.rng.choice([2, 2, 3] if max(sizes) < 100 else [2])))
        self._most = 4 * math.prod(shape)
        self._new_input(shape)
        for _ in range(self.rng.randint(2, steps)):
            while not self._try(self.rng.choice(self.rng.choices(kinds, [4, 4, 2])[0])):
                pass

    def __repr__(self):
        inputs = [f"{name}: {spec_of(x)}" for name, x in self.inputs.items()]
        return "\n".join(
            [*inputs, *(f"{name} = {op}{inputs} {arguments}" for name, op, inputs, arguments in self.steps)]
        )

    def _new_input(self, shape, values=None):
        name, dtype = f"x{len(self.inputs)}", self.rng.choice(self._dtypes)
        if values is None:
            values = self._noise.uniform(-2, 2, shape) if dtype in FLOATS else self._noise.integers(0, 5, shape)
            values = np.array(values, dtype)
        self.inputs[name], self.specs[name] = values, spec_of(values)
        return name

    def _value(self, fits, shape):
        """Some value so far whose shape fits, or else a new input."""
        names = [name for name, spec in self.specs.items() if fits(spec.shape)]
        return self.rng.choice(names) if names and self.rng.random() < 0.75 else self._new_input(shape)

    def _call(self, op, shape):
        """The other inputs, and the arguments."""
        rng = self.rng
        if op.name in FITS:
            arguments, shapes, below = FITS[op.name](rng, shape)
            if below is not None:
                return [self._new_input(None, self._noise.integers(-below, below, shapes[0]))], arguments
            return [self._value(each.__eq__, each) for each in shapes], arguments
        if op.name == "matrix_set_diag":
            diagonals = (*shape[:-2], min(shape[-2:], default=1))
            return [self._value(diagonals.__eq__, diagonals)], {}

        def operand():
            if rng.random() < 0.2:
                return rng.choice([0.5, 2, -1.5])
            own = rng.choice([shape, shape, shape[1:], (*shape[:-1], 1)])
            return self._value(lambda other: broadcasts(other, shape), own)

        choices = {
            "dimensions": [axis for axis in range(len(shape)) if rng.random() < 0.5],
            "keep_dims": rng.random() < 0.5,
            "datatype": rng.choice(self._dtypes),
            **{name: rng.randint(-1, 1) for name in ("offset", "min_lower", "max_upper")},
        }
        arguments = {name: choices[name] for name in op.arguments.model_fields if name in choices}
        others = [operand() for _ in range(op.input_counts[0 if can_group(op) else -1] - 1)]
        if can_group(op) and rng.random() < 0.3:
            reduced = [shape[axis] for axis in reduced_axes(shape, arguments["dimensions"])]
            return [*others, self._new_input(None, self._noise.integers(-1, 3, reduced))], arguments | {"groups": 3}
        return others, arguments

    def _follows_a_window(self, inputs):
        steps = [step for step in self.steps if step.name in inputs]
        return any(step.op == "rolling" or self._follows_a_window(step.inputs) for step in steps)

    def _try(self, name):
        op, before = find_op(name), dict(self.inputs)
        first = self.rng.choices(
            list(self.specs), [1 + spec.size**0.3 * at for at, spec in enumerate(self.specs.values())]
        )[0]
        others, arguments = self._call(op, self.specs[first].shape)
        if "skip_nan" in op.arguments.model_fields and self._follows_a_window([first, *others]):
            arguments |= {"skip_nan": False}  # by default it would go by a mark, which a plain array cannot carry
        step = DrawnStep(f"s{len(self.steps)}", name, [first, *others], arguments)
        with suppress(Refusal):
            job = graph_job(self.inputs, [each.planned() for each in (*self.steps, step)], [step.name])
            (node,) = job.outputs
            if 0 < node.spec.size <= self._most:
                if node.dtype.kind in "iu" and op.name in _MAY_REFUSE_VALUES:
                    run_job(job)
                self.steps.append(step)
                self.specs[step.name] = node.spec
                return True
        self.specs = {name: spec for name, spec in self.specs.items() if name in before or name not in self.inputs}
        self.inputs = before
        return False

    def ends(self):
        """The steps that nothing reads."""
        read = {name for step in self.steps for name in step.inputs}
        return [step.name for step in self.steps if step.name not in read]

    def job(self, inputs, outputs, more=()):
        return graph_job(inputs, [*(step.planned() for step in self.steps), *more], outputs)

    def stored(self):
        """The inputs, each in memory in some way, or as a flat or a chunked file."""

        def one(x):
            kind = self.rng.choice(["memory", "flat", "chunked"])
            if kind == "memory":
                return store(x, self.rng.choice(STORAGES))
            chunk = tuple(self.rng.randint(size // 4 + 1, size + 1) for size in x.shape) if kind == "chunked" else None
            return Counted(x, chunk, fortran=kind == "flat" and self.rng.random() < 0.3)

        return {name: one(x) for name, x in self.inputs.items()}


def broadcasts(shape, to):
    return len(shape) <= len(to) and all(own in (1, size) for own, size in zip(shape[::-1], to[::-1], strict=False))


class _Sizes:
    """A file that only adds up what is asked of it."""

    is_remote = is_compressed = False
    fetched = 0

    def __init__(self, size):
        self.size = size

    def fetch(self, extents):
        self.fetched += sum(extent.size for extent in extents)
        return ()


class Counted(Source):
    """`reads` has, for each chunk or element, how often it was fetched. `asked` has each read."""

    calls = 0

    def __init__(self, values, chunk=None, fortran=False, reads=None, asked=None):
        self.asked = [] if asked is None else asked
        self.spec, self._values = spec_of(values), values
        self._unit = chunk or (1,) * values.ndim
        grid = [-(-size // side) for size, side in zip(values.shape, self._unit, strict=True)]
        self.reads = np.zeros(grid, np.int32) if reads is None else reads.reshape(grid)
        order, chunk_bytes = innermost_first(values.ndim, fortran), math.prod(self._unit) * values.itemsize
        self.layout = ReadLayout(
            order, loaded=False, on_disk=True, contiguous=not (chunk or fortran), chunk=chunk, chunk_bytes=chunk_bytes
        )

    def read(self, ranges):
        assert all(0 <= each[0] <= each[-1] < size for each, size in zip(ranges, self.spec.shape, strict=True))
        self.calls += 1
        if self.layout.chunk:
            self.reads[np.ix_(*self._chunks_of(ranges))] += 1
        else:
            self.reads[region_of(ranges)] += 1
        self.asked.append((self, ranges))
        return np.array(self._values[region_of(ranges)], order="F" if self.layout.fortran else "C")

    def _chunks_of(self, ranges):
        return [sorted({at // side for at in each}) for each, side in zip(ranges, self._unit, strict=True)]

    def bytes_for(self, ranges):
        """Whole chunks, or what the real reader of a flat file asks the system for."""
        if self.layout.chunk:
            return math.prod(map(len, self._chunks_of(ranges))) * self.layout.chunk_bytes
        file = _Sizes(self.spec.nbytes)
        FlatArray("", file, 0, Header(self.spec, self.layout.fortran)).read(ranges)
        return file.fetched

    def reshape(self, shape):
        return Counted(self._values.reshape(shape), reads=self.reads, asked=self.asked)
