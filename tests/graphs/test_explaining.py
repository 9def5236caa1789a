"""What explain says of a schedule agrees with what happens when it runs."""

import math
from dataclasses import replace

import numpy as np
import pytest
from hypothesis import given, note
from hypothesis import strategies as st

from service.calls.graphs import ExpressionStep
from service.engine.compile import reads
from service.engine.execute.execution import Execution
from service.engine.explain import forecast as forecasts
from service.engine.explain.document import explain
from service.engine.explain.forecast import forecast
from service.engine.explain.text import PlanText
from service.engine.jobs import graph_job
from service.runtime.progress import Progress
from service.runtime.scratch import Scratch
from tests.graphs.drawing import Counted, Drawing
from tests.graphs.test_graph_laws import SEEDS, examples, tiny_tuning
from tests.ops.running import USUAL, engine_for

X = np.zeros((40, 24, 10), np.float32)
MAPS = (1, 24, 10)
TUNING = replace(USUAL, span=1000, span_state=8000, disk_span=2000, disk_piece=2000, block_temporaries=2**16)


def job_for(text, **inputs):
    return graph_job(inputs, [ExpressionStep("y", text)], ["y"])


def bytes_of(files):
    return sum(source.bytes_for(ranges) for x in files for source, ranges in x.asked)


def assert_near(said, found):
    assert found / 2 - 1e-6 <= said <= 2 * found + 1e-6


@examples(150)
@given(SEEDS, st.sampled_from([2**8, 2**12, 2**30]), st.booleans(), st.booleans())
def test_passes_bytes_and_progress_are_within_a_factor_of_two(tally, seed, memory, has_spare, has_scratch):
    graph = Drawing(seed, [1, 3, 4, 6, 8, 12], ["float32"], steps=6)
    note(repr(graph))
    job = graph.job(graph.stored(), graph.ends())
    files = {slot: x for slot, x in enumerate(job.tensors) if isinstance(x, Counted)}
    after_stages, run_stage = [], Execution._run_stage

    async def noting(execution, stage, bound):
        results = await run_stage(execution, stage, bound)
        after_stages.append((execution._run.progress.done, bytes_of(files.values())))
        return results

    with engine_for(tiny_tuning(graph.rng)) as (engine, run), pytest.MonkeyPatch.context() as patch:
        patch.setattr(Execution, "_run_stage", noting)
        for cost in "PER_FLAT_BYTE", "PER_DECODED_BYTE":  # so reading is all that takes time, and that can be counted
            patch.setattr(reads, cost, 1e18)
        engine.resources = engine.resources._replace(
            memory=memory, spare=has_spare * memory // 4, scratch=has_scratch * 2**30
        )
        schedule = engine.schedule(job)
        said = forecast(schedule, job.tensors)
        run(job)
    assert PlanText(job, schedule, said, list(graph.inputs), {}, memory, engine.scratch).lines()
    is_guessed = any(each.is_guessed for stage in said.readings.values() for each in stage.values())
    total = bytes_of(files.values())
    tally.note(checked=not is_guessed and (total > 0 or not files))
    if is_guessed:
        return
    assert_near(said.bytes_read, total)
    for slot, x in files.items():
        assert_near(said.passes[slot], x.reads.max(initial=0))
    assert after_stages[-1][0] == pytest.approx(1)
    for done, so_far in after_stages if total and not schedule.scratch_bytes else ():
        assert_near(done, so_far / total)
        assert_near(1 - done, 1 - so_far / total)


def test_progress_within_a_stage_goes_by_the_size_of_each_span(monkeypatch):
    shares = []
    monkeypatch.setattr(Progress, "advance", lambda _, share: shares.append(share))
    with engine_for(TUNING) as (_, run):
        run(job_for("max(x)", x=Counted(np.zeros(550, np.float32))))
    assert shares == pytest.approx([500 / 550, 50 / 550])


@pytest.mark.parametrize(
    "text", ["sum(square(x[:10] - mean(x)))", "median(x, dimensions=[0])", "max(x[:, :, 0] @ transpose(x[:, :, 1]))"]
)
def test_a_sample_of_the_reads_stands_for_them_all(text, monkeypatch):
    monkeypatch.setattr(forecasts, "MOST_FOLLOWED", 1)
    job = job_for(text, x=(x := Counted(X, MAPS)))
    with engine_for(TUNING) as (engine, run):
        engine.resources = engine.resources._replace(memory=2**14, scratch=0)
        said = forecast(engine.schedule(job), job.tensors)
        run(job)
    assert_near(said.bytes_read, bytes_of([x]))
    assert_near(said.passes[0], x.reads.max())


def test_terabytes_are_explained_from_a_sample():
    shape = (10**6, 10**6)
    x = Counted(np.broadcast_to(np.float32(0), shape), (1000, 1000))
    job = job_for("sum(square(x - mean(x)))", x=x)
    with engine_for() as (engine, _):
        said = forecast(engine.schedule(job), job.tensors)
    assert (said.passes, said.bytes_read) == ([2], 2 * 4 * math.prod(shape))


def plan_for(job, engine):
    names = "xi"[: len(job.tensors)]
    found = explain(job, engine.schedule(job), names, {"y": job.outputs[0]}, engine.resources.memory, engine.scratch)
    return "\n".join(found["plan"])


@pytest.mark.parametrize(
    ("text", "room", "phrases"),
    [
        ("median(x, dimensions=[0])", {}, ["copy x to memory", "whole lines along axis 0", "no scratch space"]),
        ("median(x, dimensions=[0])", {"memory": 2**15}, ["copy x to scratch space", "37.5KiB of scratch space"]),
        ("sum(abs(x - mean(x)))", {}, ["fuses subtract, abs", "held until stage 2", "whole chunks of x"]),
        ("max(x - mean(x * x))", {}, ["reads reduce_mean(multiply(x, x)) from memory"]),
        ("max(x - mean(x) - mean(x, dimensions=[0]))", {}, ["makes reduce_mean(x):", "makes reduce_mean(x) #2:"]),
        ("sum(gather(x, i))", {"spare": 0}, ["if the indices are spread evenly"]),
    ],
)
def test_the_plan_gives_its_reasons(text, room, phrases):
    job = job_for(text, x=Counted(X, MAPS), i=np.arange(3))
    with engine_for(TUNING) as (engine, _):
        engine.resources = engine.resources._replace(**room)
        plan = plan_for(job, engine)
    assert [phrase for phrase in phrases if phrase not in plan] == [], plan


@pytest.mark.parametrize(
    ("folder", "quota", "cause"),
    [("", 100, "scratch space has room for 100B in its quota"), ("gone", 2**30, "the scratch folder is missing")],
)
def test_the_plan_says_why_there_is_no_copy(folder, quota, cause, tmp_path):
    steps = [ExpressionStep("middle", "median(x, dimensions=[0])"), ExpressionStep("y", "max(middle)")]
    job = graph_job({"x": Counted(X, MAPS)}, steps, ["y"])
    with engine_for(TUNING) as (engine, _):
        engine.resources = engine.resources._replace(memory=2**15)
        engine.scratch = Scratch(tmp_path / folder, quota)
        plan = plan_for(job, engine)
    assert f"No copy of x: memory has no room for its 37.5KiB, and {cause}" in plan
    assert "reads middle #1, middle #2, middle #3 from memory" in plan
