"""The status of a write says what happened, whatever interrupts it. The app runs in this process, on a rigged disk."""

import asyncio
import errno
import json
import os
import stat
import threading

import httpx
import numpy as np
import pytest

from harness.calls import npy
from service.api import commits
from service.api.app import create_app
from service.settings import Settings
from service.storage.ledger import Ledger
from service.storage.uploads import Uploads

PATH = "/v1/tensors/n"
INCREMENT = {"op": "add", "inputs": [{"ref": "n"}, 1], "store": "n"}
WRITES = {  # each with what it leaves of an upload of [0]
    "PUT": (("PUT", PATH), {"content": npy(np.array([1]))}, [1]),
    "DELETE": (("DELETE", PATH), {}, None),
    "store": (("POST", "/v1/execute"), {"json": INCREMENT}, [1]),
    "events": (("POST", "/v1/execute"), {"json": INCREMENT, "headers": {"accept": "text/event-stream"}}, [1]),
}


@pytest.fixture(scope="module")
def app(tmp_path_factory):
    return create_app(Settings(store=tmp_path_factory.mktemp("store")))


@pytest.fixture(scope="module")
def runner(app):
    with asyncio.Runner() as runner:
        yield runner
        runner.run(app.state.opserve.engine.close())


@pytest.fixture
def client(app, runner):
    client = httpx.AsyncClient(transport=httpx.ASGITransport(app), base_url="http://localhost")
    runner.run(client.put(PATH, content=npy(np.array([0]))))
    return client


class Stall:
    """Holds up a method's callers until it is released."""

    def __init__(self, monkeypatch, owner, *names):
        self.reached, self.released = threading.Semaphore(0), threading.Event()
        for name in names:
            monkeypatch.setattr(owner, name, self._stalled(getattr(owner, name)))

    def _stalled(self, method):
        def call(*arguments):
            self.reached.release()
            assert self.released.wait(20)
            return method(*arguments)

        return call

    async def wait(self):
        assert await asyncio.to_thread(self.reached.acquire, timeout=20)


def outcome(reply):
    if reply.headers.get("content-type") == "text/event-stream":
        event, data = reply.text.splitlines()[-3:-1]
        return "done" if event == "event: result" else json.loads(data.removeprefix("data: "))["code"]
    return "done" if reply.is_success else reply.json()["code"]


def value(runner, client):
    return runner.run(client.get(f"{PATH}/data")).json().get("data")


async def interrupted(client, write, stall, cause):
    """The reply to a write that is cut short while it stalls. A drain cancels its task."""
    target, options, _ = WRITES[write]
    request = client.build_request(*target, **options)
    if cause == "deadline":
        request.headers["request-timeout"] = "0.3"
    sending = asyncio.create_task(client.send(request))
    await stall.wait()
    if cause == "drain":
        sending.cancel()
    await asyncio.sleep(0.35 if cause == "deadline" else 0.05)
    stall.released.set()
    return await sending


CAUSES = [*((write, "drain") for write in WRITES), ("DELETE", "deadline"), ("store", "deadline")]


@pytest.mark.parametrize(("write", "cause"), CAUSES)
def test_a_write_that_is_refused_never_happens(runner, client, monkeypatch, write, cause):
    reply = runner.run(interrupted(client, write, Stall(monkeypatch, Uploads, "commit", "delete"), cause))
    assert outcome(reply) == {"drain": "shutting_down", "deadline": "deadline_exceeded"}[cause]
    assert value(runner, client) == [0]


@pytest.mark.parametrize(("write", "cause"), CAUSES)
def test_a_write_that_has_begun_is_finished_and_answered(runner, client, monkeypatch, write, cause):
    reply = runner.run(interrupted(client, write, Stall(monkeypatch, Ledger, "replace", "remove"), cause))
    assert (outcome(reply), value(runner, client)) == ("done", WRITES[write][2])


@pytest.mark.parametrize("write", WRITES)
def test_a_write_that_has_begun_and_hangs_has_an_unknown_outcome(runner, client, monkeypatch, write):
    monkeypatch.setattr(commits, "GRACE", 0)
    reply = runner.run(interrupted(client, write, Stall(monkeypatch, Ledger, "replace", "remove"), "drain"))
    assert outcome(reply) == "outcome_unknown"


def fail_to_sync(monkeypatch, is_of_kind):
    def fsync(descriptor):
        if is_of_kind(os.fstat(descriptor).st_mode):
            raise OSError(errno.EIO, os.strerror(errno.EIO))

    monkeypatch.setattr(os, "fsync", fsync)


@pytest.mark.parametrize("write", WRITES)
def test_a_folder_that_fails_to_sync_is_an_unknown_outcome(runner, client, monkeypatch, write):
    fail_to_sync(monkeypatch, stat.S_ISDIR)
    target, options, left = WRITES[write]
    reply = runner.run(client.request(*target, **options))
    assert (outcome(reply), value(runner, client)) == ("outcome_unknown", left)
    assert (reply.status_code, "retry-after" in reply.headers) == (200 if write == "events" else 500, False)


@pytest.mark.parametrize("write", ["PUT", "store"])
def test_a_file_that_fails_to_sync_changes_nothing(runner, client, monkeypatch, write):
    fail_to_sync(monkeypatch, stat.S_ISREG)
    target, options, _ = WRITES[write]
    reply = runner.run(client.request(*target, **options))
    assert (outcome(reply), value(runner, client)) == ("storage_unavailable", [0])


def in_a_graph(expression, store="n"):
    step = {"name": "y", "expression": expression, "store": store}
    return "/v1/graph", {"inputs": {"x": {"ref": "n", "slice": "0:1"}}, "steps": [step]}


@pytest.mark.parametrize(
    ("path", "body", "winners"),
    [
        ("/v1/execute", INCREMENT, 1),
        ("/v1/gradient", {"op": "negative", "inputs": [{"dtype": "float32", "data": [1]}], "store": "n"}, 4),
        (*in_a_graph("x + 1"), 1),
        (*in_a_graph("where(x == 0)"), 1),
        (*in_a_graph("x + 1", store="another"), 4),
    ],
)
def test_of_requests_that_store_over_what_they_read_one_wins(runner, client, monkeypatch, path, body, winners):
    async def race():
        stall = Stall(monkeypatch, Uploads, "commit")
        racing = [asyncio.create_task(client.post(path, json=body)) for _ in range(4)]
        for _ in racing:
            await stall.wait()
        stall.released.set()
        return await asyncio.gather(*racing)

    outcomes = sorted(map(outcome, runner.run(race())))
    assert outcomes == ["done"] * winners + ["precondition_failed"] * (4 - winners)


def test_an_upload_that_was_deleted_after_it_was_read_does_not_come_back(runner, client, monkeypatch):
    async def race():
        stall = Stall(monkeypatch, Uploads, "commit")
        storing = asyncio.create_task(client.post("/v1/execute", json=INCREMENT, headers={"if-none-match": '"a"'}))
        await stall.wait()
        await client.delete(PATH)
        stall.released.set()
        return await storing

    assert (outcome(runner.run(race())), value(runner, client)) == ("precondition_failed", None)
