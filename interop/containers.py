"""The container image, built and run by buildah, which needs root but no Docker engine.

Its containers share this machine's network, so each must be told to listen on loopback.
"""

import json
import os
import subprocess
import tempfile
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path

import psutil

from interop.environments import ROOT

STAND_IN = ROOT / ".cache/stand-in-base.tar"
CERTIFICATES = "/etc/ssl/certs/ca-certificates.crt"
# buildah would raise these limits, which a CI machine may not allow.
IN_A_CHROOT = ("--isolation", "chroot", "--ulimit", "nofile=1024:1024", "--ulimit", "nproc=1024:1024")


def _stand_in() -> Path:
    """Debian with its own Python 3.11, and what else python:3.11-slim has."""
    if not STAND_IN.exists():
        STAND_IN.parent.mkdir(exist_ok=True)
        packages = "python3-venv,python-is-python3,ca-certificates,netbase,passwd,tzdata"
        partial = STAND_IN.with_suffix(".partial.tar")
        words = ["mmdebstrap", "--quiet", "--variant=apt", f"--include={packages}", "bookworm", partial]
        subprocess.run(words, check=True)
        partial.rename(STAND_IN)
    return STAND_IN


@dataclass
class Container:
    process: subprocess.Popen
    log_path: Path

    @property
    def log(self) -> str:
        return self.log_path.read_text()

    @property
    def processes(self) -> list[psutil.Process]:
        """Those below buildah's own. The first is the one that an engine would signal."""
        descendants = psutil.Process(self.process.pid).children(recursive=True)
        commands = {each: each.as_dict(["cmdline"])["cmdline"] for each in descendants}
        return [each for each, words in commands.items() if words and "buildah" not in words[0]]


class Image:
    def __init__(self, storage: Path) -> None:
        """On the base that BASE_IMAGE names, or else on a stand-in, for a machine that can pull none."""
        self._buildah = ["buildah", "--root", storage / "root", "--runroot", storage / "run"]
        self.base = os.environ.get("BASE_IMAGE") or self._import(_stand_in(), "localhost/stand-in")
        # pip trusts what this machine does, in case it is behind a proxy. None of that stays in the image.
        trust = (
            "--volume",
            f"{CERTIFICATES}:/run/trusted.crt:ro",
            "--volume",
            f"{self._pip_conf(storage)}:/etc/pip.conf:ro",
        )
        base = "--build-arg", f"BASE={self.base}"
        self._call("build", *IN_A_CHROOT, *trust, *base, "--format", "docker", "--tag", "opserve", ROOT)
        hosts = "--add-host", "scheduler:127.0.0.1"  # as Compose names it
        self._container = self._call("from", *IN_A_CHROOT, *hosts, "--pull=never", "opserve")

    @staticmethod
    def _pip_conf(folder: Path) -> Path:
        path = folder / "pip.conf"
        path.write_text("[global]\ncert = /run/trusted.crt\n")
        return path

    def _call(self, *words: object) -> str:
        return subprocess.check_output([*self._buildah, *map(str, words)], text=True).strip()

    def _import(self, archive: Path, name: str) -> str:
        container = self._call("from", "scratch")
        self._call("add", container, archive, "/")
        self._call("config", "--env", "PATH=/usr/local/bin:/usr/sbin:/usr/bin", container)
        self._call("commit", "--rm", "--quiet", container, name)
        return name

    def remove(self) -> None:
        self._call("rm", "--all")
        self._call("rmi", "--all", "--force")

    @cached_property
    def config(self) -> dict:
        return json.loads(self._call("inspect", "--type", "image", "opserve"))["Docker"]["config"]

    def _run(self, command, variables, options) -> list:
        settings = [word for name, value in variables.items() for word in ("--env", f"{name}={value}")]
        return [*self._buildah, "run", "--isolation", "chroot", *settings, *options, self._container, "--", *command]

    def run(self, *command: str, **variables: object) -> subprocess.CompletedProcess:
        words = self._run(command or self.config["Cmd"], variables, ())
        return subprocess.run(words, stdin=subprocess.DEVNULL, capture_output=True, text=True, timeout=60)

    @contextmanager
    def start(self, *command: str, options=(), **variables: object):
        """The image's own command, unless one is given. `options` are buildah's, such as volumes."""
        with tempfile.NamedTemporaryFile() as log:
            words = self._run(command or self.config["Cmd"], variables, options)
            process = subprocess.Popen(words, stdin=subprocess.DEVNULL, stdout=log, stderr=log)
            container = Container(process, Path(log.name))
            try:
                yield container
            finally:
                for each in container.processes if process.poll() is None else ():
                    with suppress(psutil.NoSuchProcess):
                        each.kill()
                process.wait(30)
