"""Servers forked from a process that has done their imports, which take most of the time to start one.

Each is still a process of its own, which runs `main` with its own flags, variables and folder, and exits as any does.
"""

import json
import os
import signal
import subprocess
import sys
import threading
import time
from importlib import import_module
from pathlib import Path

from service.cli.importing import importing_quickly
from service.cli.main import main
from service.kernels import stand_ins

COMMANDS = ([sys.executable, "-m", "service"], ["opserve"])
READ_ONCE = ("PYTHON", "OTEL_", "NUMBA_", "XDG_", "TMPDIR", "OPSERVE_KERNELS")  # before the fork


def _read_once(env):
    return {name: value for name, value in env.items() if name.startswith(READ_ONCE)}


class Parent:
    """The process that servers are forked from. It starts with the first of them."""

    def __init__(self):
        self._env, self._process, self._turn = dict(os.environ), None, threading.Lock()

    def launch(self, words, *, env, stdout, stderr, **options):
        """As `subprocess.Popen`, which starts any server that a fork would not be the same as."""
        command, flags = words[: words.index("serve")], words[words.index("serve") :]
        if command not in COMMANDS or options or "--workers" in flags or _read_once(env) != _read_once(self._env):
            return subprocess.Popen(words, env=env, stdout=stdout, stderr=stderr, **options)
        return Forked(self, self.ask(words=flags, env=env, folder=os.getcwd(), log=stdout.name))

    def ask(self, **request):
        with self._turn:
            if not self._process:
                words, pipes = [sys.executable, "-m", __name__], {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE}
                self._process = subprocess.Popen(words, env=self._env, cwd=Path(__file__).parents[1], **pipes)
            self._process.stdin.write(json.dumps(request).encode() + b"\n")
            self._process.stdin.flush()
            return json.loads(self._process.stdout.readline())

    def close(self):
        if self._process:
            self._process.communicate()


class Forked:
    """What tests use of a `subprocess.Popen`."""

    def __init__(self, parent, pid):
        self._parent, self.pid, self.returncode = parent, pid, None

    def poll(self):
        if self.returncode is None:
            self.returncode = self._parent.ask(status_of=self.pid)
        return self.returncode

    def wait(self, timeout=float("inf")):
        deadline = time.monotonic() + timeout
        while self.poll() is None:
            if time.monotonic() > deadline:
                raise subprocess.TimeoutExpired("opserve serve", timeout)
            time.sleep(0.01)
        return self.returncode

    def send_signal(self, number):
        if self.poll() is None:
            os.kill(self.pid, number)

    def terminate(self):
        self.send_signal(signal.SIGTERM)

    def kill(self):
        self.send_signal(signal.SIGKILL)


def _prepare():
    """Only what every server does before it is ready, so that an import in a request still happens there."""
    with importing_quickly():
        for module in "service.cli.serve", "service.api.transport.server":
            import_module(module)
        import_module("service.api.routes.ops").catalogue_json()
        import_module("service.api.spec.schemas").components()
        stand_ins.load(os.environ["OPSERVE_KERNELS"])
    assert threading.active_count() == 1, "a fork has no other threads"


def _fork_on_request():
    """It returns only in a child, with what that was asked to be."""
    for request in map(json.loads, sys.stdin):
        if "status_of" in request:
            ended, status = os.waitpid(request["status_of"], os.WNOHANG)
            answer = os.waitstatus_to_exitcode(status) if ended else None
        elif not (answer := os.fork()):
            return request
        print(json.dumps(answer), flush=True)
    sys.exit()


def _become(inherited, words, env, folder, log):
    with open(os.devnull) as nothing, open(log, "a") as output:
        for file, standard in (nothing, 0), (output, 1), (output, 2):
            os.dup2(file.fileno(), standard)
    for name in inherited:
        del os.environ[name]
    os.environ.update(env)
    os.chdir(folder)
    sys.argv[1:] = words


if __name__ == "__main__":
    variables = list(os.environ)
    _prepare()
    _become(variables, **_fork_on_request())
    main()
