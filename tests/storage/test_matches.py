"""Which arrays a name with {n} stands for, and running a job for each."""

import asyncio
from types import SimpleNamespace

import h5py
import numpy as np
import pytest
import zarr
from safetensors.numpy import save_file

from service.calls.graphs import ExpressionStep
from service.core.errors import Refusal
from service.engine.engine import Engine
from service.engine.jobs import graph_job, tensors_of
from service.runtime.side_by_side import side_by_side
from service.settings import Settings
from service.storage.data import Data
from service.storage.matches import Matching, Varying
from service.storage.stores.roots import local_root


@pytest.fixture(scope="module")
def data(tmp_path_factory):
    folder = tmp_path_factory.mktemp("matches")
    layers = {f"{n}.weight": np.full(2 + n % 2, n, np.float32) for n in (10, 2, 1)}
    save_file(layers | {"2.bias": np.zeros(1, np.int8)}, folder / "m.safetensors")
    for n in ("a", "b"):
        (folder / f"run-{n}").mkdir()
        np.save(folder / f"run-{n}/{n}.npy", np.ones(2))
        save_file(layers, folder / f"run-{n}/m.safetensors")
        np.savez(folder / f"part-{n}.npz", u=np.ones(2), v=np.ones(2))
        zarr.open_group(folder / "g.zarr").create_array(n, data=np.ones(2))
    (folder / "run-c").mkdir()
    (folder / "run-c/m.safetensors").write_text("damaged")
    with h5py.File(folder / "h.h5", "w") as file:
        file["x"] = file["inner/y"] = np.ones(2)
    np.save(folder / "run-a/as {n} written.npy", np.ones(2))
    return Data(local_root(folder))


@pytest.mark.parametrize(
    ("name", "matches"),
    [
        ("m.safetensors/{n}.weight", ["1", "2", "10"]),
        ("m.safetensors/2.{n}", ["bias", "weight"]),
        ("m.safetensors/{n}2.bias", []),
        ("h.h5/{n}", ["inner/y", "x"]),
        ("g.zarr/{n}", ["a", "b"]),
        ("part-*.npz/{n}", ["u", "v"]),
        ("part-{n}.npz/u", ["a", "b"]),
        ("run-{n}/{n}.npy", ["a", "b"]),
        ("run-b/{n}", ["b.npy", *(f"m.safetensors/{n}.weight" for n in (1, 2, 10))]),
    ],
)
def test_matches_are_found_in_natural_order_and_open(data, name, matches):
    with data.template(name) as template:
        assert template.matches() == matches
        for match in matches:
            with template.open(match) as array:
                assert array.name == name.replace("{n}", match)


def test_a_damaged_file_is_not_skipped(data):
    with data.template("run-{n}/m.safetensors/1.weight") as template:
        assert template.matches() == ["a", "b", "c"]
        with pytest.raises(Refusal, match="cannot be read"), template.open("c"):
            pass


def test_a_name_that_exists_as_written_wins(data):
    with data.template("run-a/as {n} written.npy") as template:
        assert template is None


def test_matches_of_one_signature_share_a_plan(data):
    engine, made = Engine(Settings()), []

    def make_plan(inputs):
        made.append(job := graph_job({"w": inputs[0]}, [ExpressionStep("y", "sum(w)")], ["y"]))
        return SimpleNamespace(job=job, schedule=engine.schedule(job))

    async def work(match, inputs, part):
        job = match.plan.job._replace(tensors=tensors_of(inputs))
        return (await engine.execute(job, match.plan.schedule, part))[0].item()

    async def sums(matching):
        run = engine.open_run()
        found = await matching.run(run, work, 2)
        assert (run.progress.done, engine.memory.held.total) == (pytest.approx(1), 0)
        await run.close()
        await engine.close()
        return found

    with data.template("m.safetensors/{n}") as template:
        matching = Matching([Varying(template)], make_plan, only_floats=True)
        matching.plan(matching.find())
        assert asyncio.run(sums(matching)) == [3, 4, 20]
    assert len(made) == 2


@pytest.mark.parametrize(("share", "lanes"), [(16, 4), (4, 2), (1.5, 1)])
def test_jobs_run_side_by_side_as_far_as_memory_allows(share, lanes):
    engine = Engine(Settings())
    nbytes, running, counts = int(engine.memory.capacity / share), set(), []

    async def work(index, part):
        running.add(index)
        await part.memory.reserve(nbytes + 5)
        await asyncio.sleep(0)
        counts.append(len(running))
        running.remove(index)
        if index == 9:
            raise Refusal("invalid_data", "The last one.")

    async def main():
        run = engine.open_run()
        with pytest.raises(Refusal, match="The last one"):
            await side_by_side(run, work, [1] * 10, 4, nbytes)
        await run.close()
        assert engine.memory.held.total == 0
        await engine.close()

    asyncio.run(main())
    assert max(counts) == lanes
