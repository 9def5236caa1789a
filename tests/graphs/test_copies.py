"""An input that would be read against its grain is copied once: to memory, or to scratch space."""

import errno
import math
import os
from dataclasses import replace

import numpy as np
import pytest
from hypothesis import given, note
from hypothesis import strategies as st

from service.calls.graphs import ExpressionStep
from service.engine.jobs import graph_job
from service.engine.loops.copying import Tiles
from service.engine.loops.layouts import PAGE
from service.engine.loops.tiling import Tiling
from service.runtime.scratch import NoScratchError, Scratch
from tests.graphs.drawing import ACCUMULATING, Counted, Drawing
from tests.graphs.test_graph_laws import SEEDS, examples, tiny_tuning
from tests.ops.running import USUAL, engine_for, evaluate, run_job

X = np.random.default_rng(0).normal(size=(40, 24, 10)).astype(np.float32)
TUNING = replace(USUAL, span=1000, span_state=8000, disk_span=4000, disk_piece=2000, block_temporaries=2**16)
MAPS = (1, 24, 10)
CONFLICTS = [
    "median(x, dimensions=[0])",
    "percentile(x[3:, 23:0:-1] + 1, q=[5, 95], dimensions=[0])",
    "median(x - mean(x, dimensions=[0]), dimensions=[0])",
    "rolling(x, window=20, minCount=1, dimensions=[0])",
]


def job_for(text, x):
    return graph_job({"x": x}, [ExpressionStep("y", text)], ["y"])


@examples(150)
@given(SEEDS, st.sampled_from([2**8, 2**12, 2**30]))
def test_no_chunk_is_decoded_over_four_times_for_each_pass_that_is_needed(tally, seed, memory):
    graph = Drawing(seed, [1, 3, 8, 12, 20], ["float32"], steps=5)
    note(repr(graph))
    flat = {name: Counted(x) for name, x in graph.inputs.items()}
    expected = run_job(graph.job(flat, graph.ends()))
    chunks = {
        name: tuple(graph.rng.choice([1, size // 3 + 1, size or 1]) for size in x.spec.shape)
        for name, x in flat.items()
    }
    chunked = {name: Counted(x, chunks[name]) for name, x in graph.inputs.items()}
    job = graph.job(chunked, graph.ends())
    with engine_for(tiny_tuning(graph.rng)) as (engine, run):
        engine.resources = engine.resources._replace(memory=memory, spare=memory // 4)
        schedule, found = engine.schedule(job), run(job)
        reading = [(stage, read.access.slot) for stage in schedule.stages for read in stage.reads]
    tally.note(checked=any(x.reads.any() for x in chunked.values()))
    for slot, (name, x) in enumerate(chunked.items()):
        needed = max(flat[name].reads.max(initial=0), sum(each == slot for _, each in reading))
        assert x.reads.max(initial=0) <= 4 * needed, (name, chunks[name])
    for ours, theirs in zip(found, expected, strict=True):
        if not any(step.op in ACCUMULATING for step in graph.steps):
            np.testing.assert_array_equal(ours, theirs)


@pytest.mark.parametrize("text", CONFLICTS)
@pytest.mark.parametrize("threads", [1, 2])
@pytest.mark.parametrize(("memory", "is_in_scratch"), [(2**30, False), (2**15, True)])
def test_a_conflict_is_settled_by_one_copy(text, threads, memory, is_in_scratch):
    job = job_for(text, x := Counted(X, MAPS))
    with engine_for(replace(TUNING, disk_span=2000), threads) as (engine, run):
        engine.resources = engine.resources._replace(memory=memory)
        assert bool(engine.schedule(job).scratch_bytes) == is_in_scratch
        (found,) = run(job)
    assert x.reads.max() == 1
    np.testing.assert_allclose(found, evaluate(text, x=X), atol=1e-6)


@pytest.mark.parametrize(
    ("text", "shape", "chunk"),
    [("sort(x, dimensions=[0])", (40, 200, 200), (1, 200, 200)), ("x[:5] @ transpose(x)", (100_000, 8), (100_000, 8))],
)
def test_ops_that_read_in_blocks_of_their_own_get_a_copy_too(text, shape, chunk):
    values = np.random.default_rng(0).integers(100, size=shape, dtype=np.int8)
    (found,) = run_job(job_for(text, x := Counted(values, chunk)))
    assert x.reads.max() == 1
    np.testing.assert_array_equal(found, evaluate(text, x=values))


@pytest.mark.parametrize("text", ["gather(x, i)", "sum(gather(x * 2, i))", "median(gather(x, i), dimensions=[0])"])
@pytest.mark.parametrize("chunk", [None, (1, 24, 10), (2, 12, 10)])
def test_a_sparse_gather_reads_only_what_it_picks(text, chunk):
    i = np.array([31, 2, 17, 39, 8, 22, 12, 27])
    job = graph_job({"x": (x := Counted(X, chunk)), "i": i}, [ExpressionStep("y", text)], ["y"])
    with engine_for(replace(TUNING, gap=4000)) as (_, run):
        (found,) = run(job)
    expected = np.zeros_like(x.reads)
    expected[i // (chunk[0] if chunk else 1)] = 1
    np.testing.assert_array_equal(x.reads, expected)
    np.testing.assert_allclose(found, evaluate(text, x=X, i=i), rtol=1e-6)


def test_spans_grow_until_a_stored_result_is_written_in_whole_pages():
    zeros = np.broadcast_to(np.float32(0), (50_000, 15_000))  # 3 GB
    job = job_for("transpose(reshape(transpose(x), newShape=[50000, 15000]))", Counted(zeros, reads=zeros)).storing("y")
    with engine_for() as (engine, _):
        engine.resources = engine.resources._replace(memory=2**31, spare=2**29)
        schedule = engine.schedule(job)
    columns = math.prod(schedule.stages[-1].work.spans.tile) // 15_000  # a span is whole columns of the result
    assert 4 * columns >= PAGE
    assert schedule.peak_bytes <= 2**31


def test_files_side_by_side_are_read_in_long_runs():
    values = np.random.default_rng(0).integers(100, size=(40, 30, 4), dtype=np.int32)
    parts = {f"x{index}": Counted(part) for index, part in enumerate(values)}
    job = graph_job(parts, [ExpressionStep("y", f"sum(concat({', '.join(parts)}, dimensions=1))")], ["y"])
    with engine_for(TUNING) as (_, run):
        assert run(job) == [values.sum()]
    assert [x.calls for x in parts.values()] == [1] * 40


def test_a_copy_leaves_the_memory_that_the_job_itself_needs():
    maps = Counted(np.broadcast_to(np.float32(0), (750, 250, 300)), (1, 250, 300))  # 225 MB
    with engine_for() as (engine, _):
        engine.resources = engine.resources._replace(memory=2**29)
        light = engine.schedule(job_for("median(x, dimensions=[0])", maps))
        heavy = engine.schedule(job_for("cumsum(sort(x, dimensions=[0]), dimensions=[0])[:, :100] + x[:, :100]", maps))
    assert (len(light.copies), light.scratch_bytes) == (1, 0)
    assert heavy.scratch_bytes
    assert heavy.peak_bytes <= 2**29


@pytest.mark.parametrize(("scratch", "used"), [(2**31, 900_000_000), (0, 0)])
def test_a_large_copy_takes_memory_only_if_scratch_space_has_no_room(scratch, used):
    maps = Counted(np.broadcast_to(np.float32(0), (3000, 250, 300)), (1, 250, 300))
    with engine_for() as (engine, _):
        engine.resources = engine.resources._replace(memory=2**31, scratch=scratch)
        planned = engine.preferred_schedule(job_for("median(x, dimensions=[0])", maps))
    assert (len(planned.copies), planned.scratch_bytes) == (1, used)


def test_only_the_part_that_is_wanted_is_copied():
    with engine_for(TUNING) as (engine, _):
        engine.resources = engine.resources._replace(memory=2**12)
        schedule = engine.schedule(job_for("median(x[::2, :20], dimensions=[0])", Counted(X, MAPS)))
    assert schedule.scratch_bytes == X[::2, :20].nbytes


@pytest.mark.parametrize("fault", ["quota", "no folder", "full disk"])
def test_with_no_scratch_space_the_work_makes_more_passes(fault, tmp_path, monkeypatch):
    def full(*_):
        raise OSError(errno.ENOSPC, "No space left on device")

    job = job_for(CONFLICTS[0], x := Counted(X, MAPS))
    with engine_for(TUNING) as (engine, run):
        engine.resources = engine.resources._replace(memory=2**16)
        assert engine.schedule(job).scratch_bytes
        engine.scratch = Scratch(tmp_path / ("gone" * (fault == "no folder")), 100 if fault == "quota" else 2**30)
        if fault == "full disk":
            monkeypatch.setattr(os, "pwrite", full)
        assert bool(engine.schedule(job).scratch_bytes) == (fault == "full disk")
        room = min(engine.scratch.quota, engine.scratch.room())
        (found,) = run(job)
        assert engine.scratch.room() == room
    assert x.reads.max() > 1
    np.testing.assert_array_equal(found, np.median(X, 0))


def test_copies_share_the_quota_and_have_no_name(tmp_path):
    scratch = Scratch(tmp_path, 100)
    with scratch.file(60):
        assert not list(tmp_path.iterdir())
        with pytest.raises(NoScratchError), scratch.file(60):
            pass
    assert scratch.room() == 100


@pytest.mark.parametrize("seed", range(8))
def test_tiles_give_back_any_part(seed, tmp_path):
    rng = np.random.default_rng(seed)
    span, tile, phase = (tuple(rng.integers(low, 9, 3).tolist()) for low in (1, 1, 0))
    spans = Tiling(X.shape, span, (2, 1, 0), tuple(each % side for each, side in zip(phase, span, strict=True)))
    with Scratch(tmp_path, X.nbytes).file(X.nbytes) as file:
        tiles = Tiles(file, X.dtype, spans, tuple(2 * side for side in tile))
        for region in spans:
            tiles[region] = X[region]
        ranges = tuple(range(rng.integers(size // 2), size, rng.integers(1, 12)) for size in X.shape)
        np.testing.assert_array_equal(tiles.read(ranges), X[np.ix_(*ranges)])


def test_a_short_window_reads_only_its_halos_twice():
    job = job_for("max(rolling(x, window=3, dimensions=[0]), dimensions=[0])", x := Counted(X, MAPS))
    with engine_for(replace(TUNING, disk_span=4096)) as (engine, run):
        assert not engine.schedule(job).copies
        run(job)
    assert np.flatnonzero(x.reads > 1).tolist() == [10, 11, 22, 23, 34, 35]


def test_the_edges_of_a_padded_coarsen_share_its_pass():
    text = "coarsen(x, window=7, dimensions=[1, 2], boundary='pad')"
    (found,) = run_job(job_for(text, x := Counted(X, MAPS)), TUNING)
    assert x.reads.max() == 1
    np.testing.assert_allclose(found, evaluate(text, x=X), atol=1e-6)
