"""Run ops through the engine in this process, on tensors stored in every way that a request can store them."""

import asyncio
import math
from contextlib import contextmanager

import numpy as np
from pydantic.alias_generators import to_camel

from service.calls.graphs import ExpressionStep
from service.calls.registry import find_op
from service.engine.engine import Engine
from service.engine.jobs import gradient_job, graph_job, op_job
from service.engine.loops.sources import BigEndian
from service.engine.loops.tuning import Tuning
from service.graph.leaves import Bare, bare
from service.settings import Settings
from tests.ops.reference import Tensor
from tests.ops.reference_arithmetic import Near
from tests.ops.reference_numbers import FLOATS, is_nan, nearest

USUAL = Tuning()
STORAGES = ("C", "F", "unaligned", "unaligned F", "big-endian", "big-endian F", "strided")


def cut_into(block, span, run=2):
    """A tuning whose widest blocks have about `block` elements, and whose spans have `span`."""
    return Tuning(
        block_temporaries=64 * block, block_results=block, span=span, span_state=16 * span, memory_run=run, gap=block
    )


@contextmanager
def engine_for(tuning=USUAL, threads=1):
    """One thread works inline, and several work in the pool."""
    settings = Settings.model_construct(threads=threads, memory=2**34, inline_below=2**62 if threads == 1 else 0)
    engine = Engine(settings, tuning)
    with asyncio.Runner() as runner:

        async def work(job):
            run = engine.open_run()
            try:
                return await engine.execute(job, engine.schedule(job), run)
            finally:
                await run.close()

        def run(job):
            results = []  # not the task's own result, which the runner would format as text

            async def main():
                results.extend(await work(job))

            runner.run(main())
            return results

        try:
            yield engine, run
        finally:
            runner.run(engine.close())


def run_job(job, tuning=USUAL, threads=1):
    with engine_for(tuning, threads) as (_, run):
        results = run(job)
    assert [x.dtype for x in results] == [node.dtype for node in job.outputs]
    return results


def given_to(op, arguments):
    return op.arguments.check({to_camel(name): value for name, value in arguments.items()})


def gives_floats(op):
    """For its example, with a first input of floats if it takes one."""
    inputs = list(map(np.asarray, op.example.inputs))
    if inputs and np.dtype(np.float64) in op.input_dtypes:
        inputs[0] = inputs[0].astype(np.float64)
    (result,) = op_job(op, op.arguments.read(op.example.arguments), inputs).outputs
    return result.dtype.kind == "f"


def execute(name, *inputs, tuning=USUAL, **arguments):
    op = find_op(name)
    (result,) = run_job(op_job(op, given_to(op, arguments), [np.asarray(x) for x in inputs]), tuning)
    return result


def evaluate(text, **inputs):
    (result,) = run_job(graph_job(inputs, [ExpressionStep("result", text)], ["result"]))
    return result


def gradients(name, *inputs, g=None, tuning=USUAL, **arguments):
    op, g = find_op(name), None if g is None else np.asarray(g)
    return run_job(gradient_job(op, given_to(op, arguments), [np.asarray(x) for x in inputs], g), tuning)


def to_array(tensor):
    """With the odd bit patterns too: every other NaN signals, and a true is any byte but 0."""
    array = np.array(tensor.values, tensor.dtype)
    if tensor.is_bare:
        return bare(array.item())
    bits = array.view(f"u{array.itemsize}")
    if tensor.dtype == "bool":
        bits *= np.resize(np.array([2, 1, 255, 128], np.uint8), bits.shape)
    elif tensor.dtype in FLOATS:
        signalling = np.array(-math.inf, tensor.dtype).view(bits.dtype) + 1
        bits[[i for i, value in enumerate(tensor.values) if is_nan(value)][::2]] = signalling
    return array.reshape(tensor.shape)


def to_tensor(array):
    if array.dtype.name not in FLOATS:
        return Tensor(
            array.dtype.name, array.shape, array.ravel().view("u1" if array.dtype == bool else array.dtype).tolist()
        )
    with np.errstate(invalid="ignore"):
        return Tensor(array.dtype.name, array.shape, array.astype(np.float64).ravel().tolist())


def store(array, storage):
    if isinstance(array, Bare):
        return array
    order, bits = "F" if storage.endswith("F") else "C", array.view(f"u{array.itemsize}")
    if storage == "strided":
        return np.stack([bits, ~bits], -1).view(array.dtype)[..., 0]
    padding = b"?" * storage.startswith("unaligned")
    swapped = storage.startswith("big-endian")
    data = padding + (bits.byteswap() if swapped else bits).tobytes(order)
    stored = np.frombuffer(data, array.dtype, offset=len(padding)).reshape(array.shape, order=order)
    return BigEndian(stored) if swapped else stored


def _agrees(got, expected, dtype):
    if isinstance(expected, Near):
        value, error = expected
        if error == math.inf:
            return True
        if not math.isfinite(value):
            return _agrees(got, value, dtype) or (error > 0 and abs(got) > 1.7e308 and got * value > 0)
        return nearest(value - error, dtype) <= got <= nearest(value + error, dtype)
    if is_nan(expected):
        return is_nan(got)
    return got == expected and math.copysign(1, got) == math.copysign(1, expected)


def assert_agrees(result, expected, tally=None):
    got = to_tensor(result)
    if tally:
        tally.note(checked=not any(isinstance(value, Near) and value.error == math.inf for value in expected.values))
    assert (got.dtype, got.shape) == (expected.dtype, expected.shape)
    pairs = enumerate(zip(got.values, expected.values, strict=True))
    wrong = [(index, a, b) for index, (a, b) in pairs if not _agrees(a, b, got.dtype)]
    assert not wrong, f"{len(wrong)} wrong. As (position, got, expected): {wrong[:3]}"
