"""A call that is recognised from an earlier one must be exactly what validating it would give."""

import msgpack
import numpy as np
import pytest

from harness.calls import MSGPACK, tensor
from service.api.transport import prepared as limits
from service.api.transport.calls import Head, prepare
from service.api.transport.prepared import Frame, Known
from service.engine.engine import Engine
from service.settings import Settings

X = np.arange(6, dtype=np.float32).reshape(2, 3)


@pytest.fixture(scope="module")
def engine():
    engine = Engine(Settings())
    yield engine
    engine.pools.close()


def body_of(op, *inputs, **arguments):
    return msgpack.packb({"op": op, "inputs": list(inputs), **arguments})


def prepared_from(body, engine):
    prepared, given, tensors = prepare(Head(b"/v1/execute", MSGPACK.encode(), b"", len(body)), body, engine)
    prepared.frame = Frame.of(body, given)
    return prepared, tensors


def test_a_change_of_any_one_byte_is_new_data_or_no_match(engine):
    body = body_of("dot", tensor(X, "F"), tensor(X[0]), dimensions=tensor(np.int8([1])), keepDims=True)
    known, matches = Known(), 0
    known.learn(len(body), prepared_from(body, engine)[0])
    for at in range(len(body)):
        changed = body[:at] + bytes([body[at] ^ 1]) + body[at + 1 :]
        if recognised := known.match(len(body), changed):
            (afresh, tensors), matches = prepared_from(changed, engine), matches + 1
            assert recognised.replies([changed]) == [afresh.reply(afresh.function(*tensors))]
    assert matches == X.nbytes + X[0].nbytes


@pytest.mark.parametrize("operand", [{"dtype": "int8", "data": [1, 2]}, tensor(X) | {"byteOrder": "big"}], ids=str)
def test_only_views_of_the_body_are_recognised(engine, operand):
    assert prepared_from(body_of("sum", operand), engine)[0].frame is None


@pytest.mark.parametrize(("spaces", "is_recognised"), [(1900, True), (2048, False)])
def test_a_call_may_have_2_kib_around_its_tensors(engine, spaces, is_recognised):
    prepared, _ = prepared_from(body_of("sum", tensor(X), condition=" " * spaces), engine)
    assert bool(prepared.frame) == is_recognised


def test_no_tensor_data_is_kept(engine):
    secret = np.frombuffer(b"not to be kept..", np.int8)
    prepared, _ = prepared_from(body_of("max", tensor(secret)), engine)
    assert not any(b"kept" in text for _, text in prepared.frame.texts)
    assert not any(isinstance(each, np.ndarray) for each in vars(prepared).values())


@pytest.mark.parametrize(("count", "key"), [(limits.MOST_KEYS, int), (limits.MOST_OF_ONE_KEY, lambda index: 0)])
def test_the_oldest_are_forgotten(engine, count, key):
    known, bodies = Known(), [body_of("sum", tensor(X), condition=f"equals:{100 + each}") for each in range(count + 1)]
    for index, body in enumerate(bodies):
        known.learn(key(index), prepared_from(body, engine)[0])
    assert [bool(known.match(key(index), body)) for index, body in enumerate(bodies)] == [False] + [True] * count


@pytest.mark.parametrize("op", ["countNonZero", "imin", "iamax", "max", "any", "sum", "mean", "var", "median"])
@pytest.mark.parametrize("dtype", ["float32", "int16"])
def test_calls_that_run_together_get_what_they_get_alone(engine, op, dtype):
    stack = np.random.default_rng(0).integers(-3, 3, (5, 2, 3, 4)).astype(dtype)
    if dtype == "float32":
        stack[1, 0, 1, 2], stack[2] = np.nan, stack[2] / 7
    for dimensions, keep in [(None, False), (None, True), ([0], False), ([-1], True), ([0, 2], False)]:
        bodies = [body_of(op, tensor(x), dimensions=dimensions, keepDims=keep) for x in stack]
        prepared, _ = prepared_from(bodies[0], engine)
        with np.errstate(all="ignore"):
            assert prepared.replies(bodies) == [prepared.replies([body])[0] for body in bodies]
        if op in ("countNonZero", "imin", "max"):
            assert prepared._for_a_stack(8)
