"""Where an example runs: a folder, and the server that `localhost:8000` stands for."""

import doctest
import io
import os
import re
import shlex
import signal
import subprocess
import sys
from contextlib import ExitStack, chdir, contextmanager, redirect_stderr, redirect_stdout
from pathlib import Path
from unittest import mock

from harness.servers import free_port, is_listening, running_server, wait_until
from service.cli.main import main


def examples_in(session):
    """A command goes on over indented lines, and what follows is its output."""
    return re.findall(r"^\$ (.*\n(?:    .*\n)*)((?:[^$].*\n)*)", session, re.MULTILINE)


def is_shown(printed, shown):
    """An ellipsis character stands for any text."""
    return re.fullmatch(".*".join(map(re.escape, shown.strip().split("…"))), printed.strip(), re.DOTALL)


class Terminal:
    def __init__(self, server, running, installed):
        self.server, self._running = server, running
        self._python = installed / "python" if installed else sys.executable
        self._run = _printed_by_shell if installed else _printed_by_command
        self._ports = {}  # as written, and as used
        self._names = {}  # of the Python session

    def shell_session(self, session):
        examples = examples_in(session)
        assert examples
        for command, shown in examples:
            if command.endswith(" &\n"):
                self._start(command.removesuffix(" &\n"))
                printed = ""
            elif assignment := re.fullmatch(r"(\w+)=([\w./-]+)\n", command):
                os.environ[assignment[1]], printed = assignment[2], ""
            else:
                printed = self._run(self._addressed(command))
            assert is_shown(printed, shown), f"{command}printed\n{printed}"

    def python_session(self, session):
        test = doctest.DocTestParser().get_doctest(self._addressed(session), self._names, "the page", None, 0)
        results = doctest.DocTestRunner().run(test, clear_globs=False)
        self._names = test.globs
        assert results.attempted
        assert not results.failed

    def script(self, code, shown):
        printed = _printed([self._python, "-c", self._addressed(code)])
        assert is_shown(printed, shown), printed

    def _addressed(self, code):
        for written, used in (self._ports | {"8000": self.server.port}).items():
            code = re.sub(rf"(localhost|127\.0\.0\.1):{written}\b", f"127.0.0.1:{used}", code)
        return code

    def _start(self, command):
        """It runs until the page ends. One that states a `--port` gets a free one, and is waited for."""
        words = _words(self._addressed(command))
        if words[:2] == ["opserve", "serve"]:
            self.server = self._running.enter_context(running_server(*words[2:], command=["opserve"]))
        elif "--port" in words:
            place = words.index("--port") + 1
            port = self._ports[words[place]] = free_port()
            self._running.enter_context(_in_the_background([*words[:place], str(port), *words[place + 1 :]]))
            wait_until(lambda: is_listening(port), seconds=60)
        else:
            self._running.enter_context(_in_the_background(words))


@contextmanager
def terminal(server, folder, installed=None):
    """`installed` is the `bin` of another environment, whose commands are then the ones that run."""
    tools = installed or Path(sys.executable).parent
    activated = {"PATH": f"{tools}{os.pathsep}{os.environ['PATH']}", "VIRTUAL_ENV": str(tools.parent)}
    with mock.patch.dict(os.environ, activated, no_proxy="*"), chdir(folder), ExitStack() as running:
        yield Terminal(server, running, installed)


@contextmanager
def _in_the_background(words):
    with subprocess.Popen(words, start_new_session=True) as process:
        try:
            yield
        finally:
            os.killpg(process.pid, signal.SIGKILL)


def _words(command):
    return shlex.split(command.replace("\\\n", ""))


def _printed(words):
    ran = subprocess.run(words, text=True, capture_output=True)
    return ran.stdout + ran.stderr


def _printed_by_shell(command):
    return _printed(["sh", "-c", command])


def _printed_by_command(command):
    """A call of opserve that needs no shell runs in this process, since starting one would take most of its time."""
    unquoted = re.sub(r"'[^']*'", "", command)
    if not command.startswith("opserve ") or re.search(r"""[|&;<>$*?`#"]""", unquoted):
        return _printed_by_shell(command)
    out, err = (io.TextIOWrapper(io.BytesIO(), "utf-8", write_through=True) for _ in range(2))
    with mock.patch("sys.argv", _words(command)), redirect_stdout(out), redirect_stderr(err):
        try:
            main()
        except SystemExit as ending:
            if isinstance(ending.code, str):
                print(ending.code, file=err)
    return (out.buffer.getvalue() + err.buffer.getvalue()).decode()
