"""Questions that take a given time on this machine."""

import tempfile
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from pathlib import Path

import msgpack
import numpy as np

from loadtest.traffic import RIGHT, Question, ask, computing, connect, equals
from service.core.sizes import MIB

FILE_VALUES = 256 * MIB


@contextmanager
def data_folder() -> Iterator[Path]:
    """It holds the file that `reading` asks about."""
    with tempfile.TemporaryDirectory() as name:
        np.save(Path(name, "ones.npy"), np.ones(FILE_VALUES, np.int8))
        yield Path(name)


def reading(values: int) -> Question:
    """A reduction of a file's first values."""
    values = min(values, FILE_VALUES)
    body = {"op": "norm1", "inputs": [{"file": "ones.npy", "slice": f":{values}"}]}
    return Question("/v1/execute", msgpack.packb(body), equals(values))


def pairing(pairs: int) -> Question:
    return computing(round(pairs**0.5))


def lasting(seconds: float, port: int, make: Callable[[int], Question]) -> Question:
    """`make` gives a question about so many values."""
    size = 4 * MIB
    with connect(port) as connection:
        for _ in range(3):
            outcomes = [ask(connection, make(size)) for _ in range(3 if seconds < 1 else 1)]
            assert all(each.kind == RIGHT for each in outcomes), outcomes
            size = round(size * seconds / min(each.seconds for each in outcomes))
    return make(size)
