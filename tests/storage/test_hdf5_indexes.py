"""However libhdf5 indexes a dataset's chunks, any slice of it is what h5py reads."""

import itertools
import pickle

import h5py
import numpy as np
import pytest

from service.core.errors import Refusal
from service.engine.loops.sources import read_all
from service.runtime.cache import Cache
from service.runtime.clock import Clock
from service.runtime.requester import Requester
from service.storage.arrays import sliced
from service.storage.data import Data
from service.storage.formats.hdf5 import chunks, index
from service.storage.stores.roots import local_root
from tests.storage.samples import assert_same, values_of

LIBVERS = ["earliest", "v110", "latest"]
FILTERS = [
    {},
    {"compression": "gzip"},
    {"compression": "gzip", "shuffle": True, "fletcher32": True},
    {"fletcher32": True},
    {"compression": "lzf"},
]
# Before 1.10 every index is a version 1 B-tree. Since then, these are the rank and the unlimited axes that give each.
INDEXES = {
    "single": [(1, ()), (3, ())],
    "implicit": [(1, ()), (2, ()), (3, ())],
    "fixed": [(1, ()), (2, ()), (3, ())],
    "extensible": [(rank, (axis,)) for rank in (1, 2, 3) for axis in range(rank)],
    "b-tree": [(2, (0, 1)), (3, (0, 2)), (3, (1, 2)), (3, (0, 1, 2))],
}


def allocated_early():
    settings = h5py.h5p.create(h5py.h5p.DATASET_CREATE)
    settings.set_alloc_time(h5py.h5d.ALLOC_TIME_EARLY)
    return settings


def some_slices(random, shape, steps):
    bounds = [np.sort(random.choice(size + 1, 2, replace=False)) for size in shape]
    return tuple(slice(int(start), int(stop), int(random.choice(steps))) for start, stop in bounds)


def write_some(random, dataset):
    for _ in range(random.integers(0, 4)):
        box = some_slices(random, dataset.shape, [1])
        dataset[box] = random.integers(1, 100, dataset[box].shape)


def add_dataset(random, file, name, kind, rank, unlimited, filters):
    """It is written in part, may then grow or shrink, and is written in part again."""
    shape = random.integers(2, 10, rank)
    sides = shape if kind == "single" else random.integers(1, (shape + 1) // 2 + 1)
    limits = shape if kind == "single" else shape + random.choice([0, 1, 7], rank)
    dataset = file.create_dataset(
        name,
        tuple(shape),
        random.choice(["u1", ">i2", "f4", ">f8"]),
        chunks=tuple(sides),
        maxshape=tuple(None if axis in unlimited else limit for axis, limit in enumerate(limits)),
        fillvalue=random.choice([0, 111]),
        dcpl=allocated_early() if kind == "implicit" or random.random() < 0.1 else None,
        **({} if kind == "implicit" else filters),  # an implicit index cannot have any
    )
    write_some(random, dataset)
    if random.random() < 0.5:
        dataset.resize([random.integers(1, (limit or 14) + 1) for limit in dataset.maxshape])
        write_some(random, dataset)


@pytest.mark.parametrize("way", ["walked", "searched"])
@pytest.mark.parametrize("kind", INDEXES)
def test_any_slice_is_what_h5py_reads(tmp_path, monkeypatch, kind, way):
    if way == "searched":
        monkeypatch.setattr(index, "LARGEST_TABLE", 0)
    random = np.random.default_rng([list(INDEXES).index(kind), way == "walked"])
    for libver in LIBVERS:
        with h5py.File(path := tmp_path / f"{libver}.h5", "w", libver=libver, userblock_size=512) as file:
            for number, (axes, filters) in enumerate(itertools.product(INDEXES[kind], FILTERS)):
                if libver == "latest" or number % 2:
                    add_dataset(random, file, str(number), kind, *axes, filters)
        with h5py.File(path) as file:
            for name, dataset in file.items():
                box = some_slices(random, dataset.shape, [1, 1, 2, 3])
                with Data(local_root(tmp_path)).open(f"{path.name}/{name}") as array:
                    if dataset.compression != "lzf":  # libhdf5 itself reads those, slowly
                        assert_same(read_all(array), dataset[...])
                    text = ",".join(f"{each.start}:{each.stop}:{each.step}" for each in box)
                    assert_same(read_all(sliced(array, text)), dataset[box])


@pytest.fixture
def tasks(monkeypatch):
    """Each that a helper is given about chunks. An index of over 64 chunks is large."""
    found, ask = [], chunks.ask

    def noted(task, file, **arguments):
        found.append(task.partition(".")[2])
        return ask(task, file, **arguments)

    monkeypatch.setattr(chunks, "ask", noted)
    monkeypatch.setattr(index, "SMALL_INDEX", 64)
    return found


X = np.arange(3000, dtype="i4").reshape(60, 50)


@pytest.fixture
def many(tmp_path):
    with h5py.File(tmp_path / "many.h5", "w", libver="latest") as file:
        file.create_dataset("x", data=X, chunks=(1, 1), maxshape=(None, 50))
    with Data(local_root(tmp_path)).open("many.h5/x") as array:
        yield array


def test_a_row_or_a_column_does_not_index_all_chunks(tasks, many):
    many.prepare()
    assert_same(read_all(sliced(many, "41")), X[41])
    assert_same(read_all(sliced(many, ":,7")), X[:, 7])
    assert tasks == ["locate", "locate"]


def test_opening_and_one_row_read_little_of_a_b_tree(watched):
    with h5py.File(path := watched.data / "long.h5", "w") as file:
        file.create_dataset("x", (100_000, 2), "i2", chunks=(1, 2), dcpl=allocated_early())[90_000] = [3, 4]
    with watched.reads() as reads:
        assert_same(values_of(watched.client, "long.h5/x", slice="90000"), np.int16([3, 4]))
    assert sum(read.nbytes for read in reads) < path.stat().st_size / 4


@pytest.mark.parametrize("on_a_worker", [False, True])
def test_a_whole_read_soon_walks_the_index_once(tasks, many, on_a_worker):
    for row in range(60):
        array = pickle.loads(pickle.dumps(many)) if on_a_worker else many
        assert_same(read_all(sliced(array, str(row))), X[row])
    assert tasks == ["locate"] * 3 + ["locate_all"]


def test_an_index_that_does_not_fit_in_memory_is_searched(tasks, many):
    class Poor(Requester):
        def holding(self, nbytes):
            if nbytes == 2 * 24 * X.size:
                raise Refusal("exceeds_memory", "There is no room for the table.")
            return super().holding(nbytes)

    assert_same(Poor(Clock(), Cache(lambda: 0)).serve(lambda: read_all(many)), X)
    assert tasks == ["locate", "locate"]


@pytest.mark.parametrize("way", ["walked", "searched"])
def test_a_damaged_index_is_not_taken_for_chunks_that_were_never_written(tmp_path, monkeypatch, way):
    if way == "searched":
        monkeypatch.setattr(index, "LARGEST_TABLE", 0)
    with h5py.File(path := tmp_path / "x.h5", "w") as file:
        file.create_dataset("x", data=X, chunks=(30, 50))
    path.write_bytes(path.read_bytes().replace(b"TREE\x01", b"XXXX\x01"))
    with Data(local_root(tmp_path)).open("x.h5/x") as array, pytest.raises(Refusal, match="damaged"):
        read_all(array)
