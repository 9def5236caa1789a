"""What the fuzz targets share: an engine with small limits, on which whatever was parsed is then run."""

import json
from collections.abc import Callable
from typing import NamedTuple

import msgpack
import numpy as np
import pytest

from harness import calls
from service.core.errors import Refusal
from service.engine.engine import Engine
from service.settings import Settings
from service.wire.formats import Format
from service.wire.replies import Encoding

MAX_VISITS = 4 * 10**6
CUBE = np.arange(24, dtype=np.float32).reshape(2, 3, 4)
ENGINE = Engine(Settings.model_construct(max_output=2**16, inline_below=MAX_VISITS))


class Target(NamedTuple):
    run: Callable
    seeds: list[bytes]


async def results(job):
    ENGINE.check_output(job, schedule := ENGINE.schedule(job))
    if schedule.visits >= MAX_VISITS:
        raise Refusal("deadline_exceeded", "Too long for a fuzzer.")
    run = ENGINE.open_run()
    try:
        arrays = await ENGINE.execute(job, schedule, run)
    finally:
        await run.close()
    for node, array in zip(job.outputs, arrays, strict=True):
        assert node.op.is_selection or node.spec == (array.dtype, array.shape)
    return arrays


def strict_json(pieces):
    return json.loads(b"".join(pieces), parse_constant=pytest.fail)


async def answer(job):
    """Run the job, and check that the two formats say the same."""
    arrays = await results(job)
    described = Encoding(Format.JSON, with_labels=True).write(arrays, job.labels)
    assert len(strict_json(described)["outputs"]) == len(arrays)
    listed = strict_json(Encoding(Format.JSON).write(arrays))["outputs"]
    packed = msgpack.unpackb(b"".join(Encoding(Format.MSGPACK).write(arrays)))["outputs"]
    for one, other in zip(map(calls.array, listed), map(calls.array, packed), strict=True):
        assert one.tobytes() == other.tobytes() or np.array_equal(one, other, equal_nan=True)
    return arrays
