"""Scans that there is no room to hold give the very bits of those that are held."""

import numpy as np
import pytest

from service.calls.graphs import ExpressionStep
from service.core.errors import Refusal
from service.engine.compile import holding
from service.engine.jobs import graph_job
from service.graph import resuming
from tests.graphs.drawing import Counted
from tests.ops.running import cut_into, engine_for, evaluate, gradients, run_job

NOISE = np.random.default_rng(0)


@pytest.fixture
def in_parts(monkeypatch):
    def from_now_on():
        monkeypatch.setattr(resuming, "SCANNED_AT_ONCE", 16)
        monkeypatch.setattr(holding.Holding, "_has_room_to_scan", lambda *_: False)

    return from_now_on


@pytest.mark.parametrize("name", ["cumsum", "cumprod", "cummax", "cummin"])
@pytest.mark.parametrize(("shape", "axis"), [((150,), 0), ((40, 3), 1), ((37, 5), 0), ((2, 35, 2), 1)])
def test_parts_are_as_the_whole(in_parts, name, shape, axis):
    x = 1 + NOISE.normal(size=shape) / 9
    gaps = np.where(NOISE.random(shape) < 0.1, np.nan, x).astype(np.float32)
    texts = [
        f"{name}(x, dimensions={axis})[5::3]",
        f"{name}(gaps, dimensions={axis})",
        f"{name}(gaps, dimensions={axis}, reverse=True, skipNan=True)",
        f"{name}(x > 0.9, dimensions={axis})",
        f"{name}(cast(x + 0.4, datatype='uint8'), dimensions={axis})",
    ]

    def results(*how):
        job = graph_job({"x": x, "gaps": gaps}, [ExpressionStep(text, text) for text in texts], texts)
        return [*run_job(job, *how), *gradients(name, x, dimensions=[axis])]

    held = results()
    in_parts()
    for found, expected in zip(results(cut_into(8, 50), 2), held, strict=True):
        np.testing.assert_array_equal(found, expected, strict=True)


def test_overflow_crosses_runs(in_parts):
    in_parts()
    there_and_back = np.array([1e308] * 2 + [0] * 40 + [-1e308])
    assert evaluate("cumsum(x)[-2:]", x=there_and_back).tolist() == [np.inf, 1e308]
    with pytest.raises(Refusal, match="running sum is too large"):
        evaluate("cumsum(x)[-1]", x=np.array([2**62] * 2 + [0] * 40))


@pytest.mark.parametrize("shape", [(2**30,), (3, 2**28), (2**28, 3), (3650, 500, 500)])
@pytest.mark.parametrize("call", ["cummax(x, dimensions=0)", "cumsum(x, dimensions=0, reverse=True, exclusive=True)"])
def test_memory_is_bounded(shape, call):
    x = Counted(np.broadcast_to(np.float32(0), shape), tuple(min(side, 2**16 if side > 4000 else 64) for side in shape))
    text = f"max({call} - x)"
    with engine_for() as (engine, _):
        engine.resources = engine.resources._replace(memory=2**28, spare=2**26)
        assert engine.schedule(graph_job({"x": x}, [ExpressionStep("y", text)], ["y"])).peak_bytes <= 2**28
