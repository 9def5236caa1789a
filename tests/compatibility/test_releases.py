"""Every release's answers, names and stored files still hold, but for `breaks.py`. Adding to them is no break."""

import base64
from contextlib import contextmanager, nullcontext

import pytest

from harness.servers import running_server
from tests.compatibility import breaks, surface
from tests.compatibility.record import COMMITS, read

NO_STEP = breaks.Break("")


@pytest.fixture(scope="module", params=COMMITS)
def release(request):
    return read(request.param)


@contextmanager
def serving(release, root, step=NO_STEP):
    """A server on the uploads that the release wrote, and on the files that it read."""
    flags = list(step.flags)
    for kind, files in release[0].items():
        flags += [{"stored": "--store", "data": "--data"}[kind], root / kind]
        for name, content in files.items():
            (root / kind / name).parent.mkdir(parents=True, exist_ok=True)
            (root / kind / name).write_bytes(base64.b64decode(content))
    if step.moved:
        old, new = step.moved
        (root / "data" / old).rename(root / "data" / new)
    with running_server(*flags) as server:
        yield server.client


@pytest.fixture(scope="module")
def client(release, tmp_path_factory):
    with serving(release, tmp_path_factory.mktemp("release")) as client:
        yield client


def calls_in(release):
    return [(line.pop("request"), line) for line in map(dict, release) if "request" in line]


def holds(recorded, found):
    """A map may have gained fields, and a float32 may differ in its last bit between kinds of CPU."""
    if isinstance(recorded, dict):
        return isinstance(found, dict) and all(key in found and holds(recorded[key], found[key]) for key in recorded)
    if isinstance(recorded, list):
        return isinstance(found, list) and len(recorded) == len(found) and all(map(holds, recorded, found))
    expected = pytest.approx(recorded, rel=2**-23, abs=0) if isinstance(recorded, float) else recorded
    return type(found) is type(recorded) and found == expected


def test_every_request_gets_its_answer_or_is_a_known_break(release, client):
    answers = [(request, recorded, surface.answer(client, request)) for request, recorded in calls_in(release)]
    assert len(answers) > 200
    changed = [each for each in answers if not holds(*each[1:])]
    assert [each for each in changed if not any(step.touches(each[0]) for step in breaks.IN_REQUESTS.values())] == []


@pytest.mark.parametrize("name", breaks.IN_REQUESTS)
def test_a_break_is_real_and_its_step_mends_it(name, release, client, tmp_path):
    step = breaks.IN_REQUESTS[name]
    touched = [(request, recorded) for request, recorded in calls_in(release) if step.touches(request)]
    broken = [
        (request, recorded) for request, recorded in touched if not holds(recorded, surface.answer(client, request))
    ]
    assert broken or release != read(COMMITS[-1])
    needs_a_server = broken and (step.flags or step.moved)
    with serving(release, tmp_path, step) if needs_a_server else nullcontext(client) as upgraded:
        for request, recorded in broken:
            expected = recorded | {"reply": recorded["reply"] | (step.instead or {})}
            assert holds(expected, surface.answer(upgraded, step.upgrade(request)))


@pytest.mark.parametrize("kind", surface.NAMES)
def test_every_name_is_still_there(release, client, kind):
    (recorded,) = (line["names"] for line in release if line.get("kind") == kind)
    for op in ("sum", "nothing"):  # a labelled metric shows only once it has counted something
        client.post(f"/v1/ops/{op}?dtype=uint8", content=b"a")
    assert recorded
    gone = set(recorded) - set(surface.NAMES[kind](client))
    assert {name for name in gone if not (kind in breaks.WITHDRAWN and breaks.WITHDRAWN[kind].fullmatch(name))} == set()
