"""A request that is recognised from an earlier one must be exactly what validating and planning it would give."""

import gc
import weakref
from unittest import mock

import msgpack
import numpy as np
import pytest

from harness.calls import MSGPACK, execute, npy, tensor
from service.api.plans import cache
from service.api.plans.frames import Head
from service.api.state import AppState
from service.api.transport.calls import prepare
from service.settings import Settings

X = np.arange(6, dtype=np.float32).reshape(2, 3)


@pytest.fixture
def state():
    state = AppState(Settings(inline_below=10**9))
    yield state
    state.engine.pools.close()


def call(op, *inputs, **arguments):
    return msgpack.packb({"op": op, "inputs": list(inputs), **arguments})


def graph(x, *expressions):
    steps = [{"name": f"y{index}", "expression": text} for index, text in enumerate(expressions)]
    return msgpack.packb({"inputs": {"x": x}, "steps": steps})


def head_of(body):
    return Head(b"/v1/graph" if b"steps" in body else b"/v1/execute", MSGPACK.encode(), b"", len(body))


def frame_of(body, state):
    prepare(head_of(body), body, state)
    return state.plans.recognise(head_of(body), body)


def afresh(body, state):
    state.plans = cache.PlanCache()
    plan, inputs = prepare(head_of(body), body, state)
    return plan.reply(inputs)


@pytest.mark.parametrize(
    ("body", "data_bytes"),
    [
        (call("dot", tensor(X, "F"), tensor(X[0]), dimensions=tensor(np.int8([1])), keepDims=True), 36),
        (call("add", 2, tensor(X)), 24),
        (graph(tensor(X), "x * 2", "sum(y0)"), 24),
    ],
    ids=["op", "bare number", "graph"],
)
def test_a_change_of_any_one_byte_is_new_data_or_no_match(state, body, data_bytes):
    frame, plans, matches = frame_of(body, state), state.plans, 0
    for at in range(len(body)):
        changed = body[:at] + bytes([body[at] ^ 1]) + body[at + 1 :]
        if plans.recognise(head_of(body), changed):
            matches += 1
            assert frame.replies([changed]) == [afresh(changed, state)]
    assert matches == data_bytes


@pytest.mark.parametrize(
    "operand",
    [{"dtype": "int8", "data": [1, 2]}, tensor(X) | {"byteOrder": "big"}, tensor(X) | {"hasMissingValues": True}],
    ids=["list", "big-endian", "marked"],
)
def test_a_body_with_no_frame_still_finds_its_plan(state, operand):
    body = call("sum", operand)
    assert frame_of(body, state) is None
    assert prepare(head_of(body), body, state)[0] is prepare(head_of(body), body, state)[0]


def test_whatever_planning_knows_of_an_input_tells_plans_apart(state):
    operands = [tensor(X), tensor(X, "F"), tensor(X.T.copy()), tensor(X) | {"hasMissingValues": True}, 0.0, -0.0, 0]
    bodies = [call("sum", each) for each in operands]
    assert len({prepare(head_of(body), body, state)[0] for body in bodies}) == len(bodies)


@pytest.mark.parametrize(("spaces", "is_recognised"), [(1900, True), (2048, False)])
def test_a_call_may_have_2_kib_around_its_tensors(state, spaces, is_recognised):
    assert bool(frame_of(call("sum", tensor(X), condition=" " * spaces), state)) == is_recognised


@pytest.mark.parametrize("make", [lambda x: call("max", x), lambda x: graph(x, "max(x + 1)")], ids=["op", "graph"])
def test_no_tensor_data_is_kept(state, make):
    body = np.frombuffer(make(tensor(np.frombuffer(b"not to be kept..", np.int8))), np.uint8).copy()
    head, is_alive = head_of(body.tobytes()), weakref.ref(body)
    prepare(head, body.data, state)
    frame = state.plans.recognise(head, body.data)
    frame.replies([body.data] * 2)
    del body
    gc.collect(1)
    assert not is_alive()
    assert not any(b"kept" in text for _, text in frame.texts)


@pytest.mark.parametrize(("bins", "is_kept"), [(256, True), (10**6, False)])
def test_a_large_plan_is_not_kept(state, bins, is_kept):
    state.settings = Settings(inline_below=10**15)
    for body in call("histogram", tensor(X), bins=bins), graph(tensor(X), f"histogram(x, bins={bins})"):
        assert bool(frame_of(body, state)) == is_kept


def test_the_cache_is_bounded(state, monkeypatch):
    monkeypatch.setattr(cache, "CAPACITY", 20)
    bodies = [call("sum", tensor(np.ones(size))) for size in range(1, 26)]
    plans = [weakref.ref(prepare(head_of(body), body, state)[0]) for body in bodies]
    assert [bool(plan()) for plan in plans] == [False] * 15 + [True] * 10  # each counts once, and once for its frame


def _is_kept(body, state):
    return bool(state.plans.recognise(head_of(body), body))


@pytest.mark.parametrize(("caller", "repeats"), [("quiet", 1), ("other", 1), ("other", 2)])
def test_a_number_that_keeps_changing_does_not_push_out_a_plan_in_use(state, monkeypatch, caller, repeats):
    monkeypatch.setattr(cache, "CAPACITY", 40)
    usual = call("add", tensor(X), 0.5)
    for _ in range(2):
        prepare(head_of(usual), usual, state, "quiet")
    for number in range(50):
        body = call("add", tensor(X), float(number))
        prepare(head_of(body), body, state, caller)
        for _ in range(repeats - 1):
            assert _is_kept(body, state)
    assert _is_kept(usual, state)


def test_nor_does_it_push_out_its_frame(state):
    usual = call("add", tensor(X), 0.5)
    frame_of(usual, state)
    for number in range(2 * cache.MOST_OF_ONE_HEAD):
        prepare(head_of(usual), call("add", tensor(X), float(number)), state)
    assert _is_kept(usual, state)


def test_the_schedules_of_stacks_count(state, monkeypatch):
    monkeypatch.setattr(cache, "CAPACITY", 12)
    older, body = call("max", tensor(X)), call("abs", tensor(X))
    frame_of(older, state)
    frame = frame_of(body, state)
    for count in 2, 3, 4, 6, 8, 12:
        frame.replies([body] * count)
        state.plans.count_stacks(frame.plan)
    assert not _is_kept(older, state)


def test_only_so_many_frames_are_compared(state):
    count = cache.MOST_OF_ONE_HEAD
    bodies = [call("sum", tensor(X), condition=f"equals:{100 + each}") for each in range(count + 1)]
    for body in bodies:
        frame_of(body, state)
    assert [bool(state.plans.recognise(head_of(body), body)) for body in bodies] == [False] + [True] * count


def _alone_and_together(bodies, state):
    """The replies, and how many of the calls ran alone."""
    frame = frame_of(bodies[0], state)
    with np.errstate(all="ignore"):
        alone = [frame.replies([body])[0] for body in bodies]
        with mock.patch.object(frame.plan, "reply", wraps=frame.plan.reply) as reply:
            assert frame.replies(bodies) == alone
    return alone, reply.call_count


@pytest.mark.parametrize(
    ("expressions", "is_stacked"),
    [
        (["min(x)", "imax(max(x, dimensions=1), dimensions=0)"], True),
        (["max(sum(x, dimensions=0))", "max(3)", "x"], True),
        (["(x - mean(x)) / std(x) * [1, 2, 3, 4]"], True),
        (["softmax(x / 0.7, dimensions=-1)", "arg_top_k(y0, k=2, dimensions=-1)", "top_k(y0, k=2)"], True),
        (["cumsum(x, dimensions=1)", "argsort(x, dimensions=1)"], True),
        (["sum(mmul(x, permute(x, permutation=[0, 2, 1])))"], False),
    ],
    ids=str,
)
@pytest.mark.parametrize("count", [2, 5, 70])
def test_graphs_that_run_together_get_what_they_get_alone(state, expressions, is_stacked, count):
    stack = np.random.default_rng(0).standard_normal((count, 2, 3, 4), np.float32)
    replies, ran_alone = _alone_and_together([graph(tensor(x), *expressions) for x in stack], state)
    assert len(set(replies)) == count
    assert ran_alone == (0 if is_stacked else count)


def test_only_the_call_with_a_bad_value_is_refused(state):
    bodies = [call("floordiv", tensor(np.int64([7, 9])), tensor(np.int64([y, 2]))) for y in (1, 0, 2, 3, 4, 5)]
    replies, _ = _alone_and_together(bodies, state)
    assert [reply is None for reply in replies] == [False, True, False, False, False, False]
    assert _alone_and_together([bodies[0], *bodies[2:]], state)[1] == 0  # nor is the padding of these five


def test_a_percent_sign_in_a_reply_stays_as_it_is(state):
    x = tensor(X) | {"units": "%b %"}
    body = call("max", x, labels=True)
    assert [frame_of(body, state).replies([body])[0] for _ in range(3)] == [afresh(body, state)] * 3
    assert b"%b %" in afresh(body, state)


def test_the_same_body_follows_an_upload_that_changes(server):
    for x in (X, X + 1, np.asfortranarray(X), X.astype(np.int8), X[0]):
        server.client.put("/v1/tensors/changing", content=npy(x)).raise_for_status()
        found = execute(server.client, "max", {"ref": "changing"}, dimensions=[0])
        assert (found.dtype, found.tolist()) == (x.dtype, x.max(0).tolist())
    server.client.delete("/v1/tensors/changing")


def test_a_frame_is_recognised_only_with_the_same_labels(state):
    def selecting(values, latitudes):
        x = tensor(values) | {"dimensionNames": ["lat", None], "coordinates": {"lat": latitudes}}
        return call("sel", x, at={"lat": 10}, labels=True)

    frame = frame_of(selecting(X, [10, 20]), state)
    again, turned = selecting(X + 1, [10, 20]), selecting(X, [20, 10])
    assert frame.plan.is_light
    assert state.plans.recognise(head_of(again), again) is frame
    assert state.plans.recognise(head_of(turned), turned) is None
    replies = [*frame.replies([again, again]), *frame_of(turned, state).replies([turned])]
    rows = [msgpack.unpackb(reply)["outputs"][0]["data"] for reply in replies]
    assert rows == [(X[0] + 1).tobytes(), (X[0] + 1).tobytes(), X[1].tobytes()]
