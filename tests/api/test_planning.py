"""Planning has a clock and a budget, and a request that is recognised can be refused before its files are opened."""

import asyncio
from functools import partial
from types import SimpleNamespace

import httpx
import numpy as np
import pytest

from service.api import planning
from service.api.app import create_app
from service.api.callers import OWNER
from service.api.plans.questions import GraphQuestion
from service.api.state import AppState
from service.calls.graphs import ExpressionStep
from service.core.errors import Refusal
from service.settings import Settings
from service.wire.formats import Format
from service.wire.replies import Encoding

X = np.ones(3)


def chain(length):
    """About 12 nodes for each step."""
    texts = ["x", *(f"tanh(y{index}) * 2 + exp(y{index})" for index in range(length)), f"grad(sum(y{length}), x)"]
    steps = tuple(ExpressionStep(f"y{index}", text) for index, text in enumerate(texts))
    return GraphQuestion(Encoding(Format.JSON), ("x",), steps, (steps[-1].name,))


def with_a_request(work, **settings):
    async def run():
        state = AppState(Settings(**settings))
        context = SimpleNamespace(state=state, caller=OWNER, run=state.engine.open_run())
        try:
            return await work(context)
        finally:
            await context.run.close()
            await state.engine.close()

    return asyncio.run(run())


@pytest.mark.parametrize("phase", ["building", "scheduling"])
def test_planning_stops_with_its_request(phase):
    async def work(context):
        build, finished = partial(chain(20).job, [X]), []
        step = build if phase == "building" else partial(context.state.engine.schedule, build())

        def after_the_client_left():
            context.run.clock.is_stopped = True
            finished.append(step())

        with pytest.raises(Refusal, match="not done within"):
            await planning.planning(context, 1000, after_the_client_left)
        return finished

    assert with_a_request(work) == []


def test_planning_reserves_memory_for_its_nodes():
    async def work(context):
        plan = await planning.planned(context, chain(60), [X])
        return context.state.engine.memory.held.total / plan.job.size

    assert 2500 < with_a_request(work) < 10_000


def test_a_graph_whose_nodes_cannot_fit_is_refused():
    async def work(context):
        await context.run.memory.reserve(63 * 2**20)
        await planning.planned(context, chain(60), [X])

    with pytest.raises(Refusal, match="--memory") as refused:
        with_a_request(work, memory="64MiB")
    assert refused.value.code == "exceeds_memory"


def test_a_known_request_is_refused_for_load_before_its_file_is_opened(tmp_path, monkeypatch):
    np.save(tmp_path / "x.npy", X)
    app = create_app(Settings(data=str(tmp_path)))
    body = {"inputs": {"x": {"file": "x.npy"}}, "steps": [{"name": "y", "expression": "sum(x)"}]}

    def full(*_):
        raise Refusal("overloaded", "The queue is full.")

    async def statuses():
        async with httpx.AsyncClient(transport=httpx.ASGITransport(app), base_url="http://localhost") as client:
            found = [(await client.post(route, json=body)).status_code for route in ("/v1/graph", "/v1/explain")]
            monkeypatch.setattr(app.state.opserve.admission.queue, "check", full)
            (tmp_path / "x.npy").unlink()
            found += [(await client.post(route, json=body)).status_code for route in ("/v1/graph", "/v1/explain")]
        await app.state.opserve.engine.close()
        return found

    assert asyncio.run(statuses()) == [200, 200, 503, 404]
