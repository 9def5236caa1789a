"""Every release's answers, names and stored files still hold. Adding to them is no break."""

import base64

import pytest

from harness.servers import running_server
from tests.compatibility import surface
from tests.compatibility.record import COMMITS, read


@pytest.fixture(scope="module", params=COMMITS)
def release(request):
    return read(request.param)


@pytest.fixture(scope="module")
def client(release, tmp_path_factory):
    """A server on the uploads that the release wrote, and on the files that it read."""
    flags = []
    for kind, files in release[0].items():
        folder = tmp_path_factory.mktemp(kind)
        flags += [{"stored": "--store", "data": "--data"}[kind], folder]
        for name, content in files.items():
            (folder / name).parent.mkdir(parents=True, exist_ok=True)
            (folder / name).write_bytes(base64.b64decode(content))
    with running_server(*flags) as server:
        yield server.client


def holds(recorded, found):
    """A map may have gained fields, and a float32 may differ in its last bit between kinds of CPU."""
    if isinstance(recorded, dict):
        return isinstance(found, dict) and all(key in found and holds(recorded[key], found[key]) for key in recorded)
    if isinstance(recorded, list):
        return isinstance(found, list) and len(recorded) == len(found) and all(map(holds, recorded, found))
    expected = pytest.approx(recorded, rel=2**-23, abs=0) if isinstance(recorded, float) else recorded
    return type(found) is type(recorded) and found == expected


def test_every_request_gets_its_answer(release, client):
    calls = [(line.pop("request"), line) for line in map(dict, release) if "request" in line]
    answers = [(request, recorded, surface.answer(client, request)) for request, recorded in calls]
    assert len(answers) > 200
    assert [each for each in answers if not holds(*each[1:])] == []


@pytest.mark.parametrize("kind", surface.NAMES)
def test_every_name_is_still_there(release, client, kind):
    (recorded,) = (line["names"] for line in release if line.get("kind") == kind)
    for op in ("sum", "nothing"):  # a labelled metric shows only once it has counted something
        client.post(f"/v1/ops/{op}?dtype=uint8", content=b"a")
    assert recorded
    assert set(recorded) - set(surface.NAMES[kind](client)) == set()
