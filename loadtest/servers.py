"""The servers under test, and nginx with the configuration from deploy/."""

import resource
import shutil
import subprocess
import tempfile
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path

from benchmarks.report import Target
from benchmarks.rig import ROOT
from harness.servers import Server, free_port, is_listening, wait_until


def print_flags(flags: Sequence[object]) -> None:
    print(f"\nThe server: `{' '.join(map(str, ['opserve serve', *flags]))}`", flush=True)


def allow_many_files() -> None:
    """Servers inherit it."""
    _, most = resource.getrlimit(resource.RLIMIT_NOFILE)
    resource.setrlimit(resource.RLIMIT_NOFILE, (most, most))


def comes_to_rest(server: Server) -> Target:
    try:
        server.wait_until_idle()
    except AssertionError:
        found = "some are still held"
    else:
        found = "none"
    return Target("Reserved bytes, requests and threads afterwards", "none", found, found == "none")


@contextmanager
def running_nginx(replica_ports: Sequence[int]) -> Iterator[int]:
    """Yields its port. Only its ports and the replicas' addresses differ from a deployment."""
    if not (nginx := shutil.which("nginx") or shutil.which("/usr/sbin/nginx")):
        raise FileNotFoundError("nginx is not installed.")
    port = free_port()
    text = (ROOT / "deploy/nginx/nginx.conf").read_text().replace("127.0.0.1:7999", f"127.0.0.1:{free_port()}")
    before, after = text.split("listen 8000;")
    with tempfile.TemporaryDirectory() as name:
        config, replicas, log = (Path(name, file) for file in ("nginx.conf", "replicas.conf", "log"))
        config.write_text(f"{before}listen 127.0.0.1:{port};{after}")
        replicas.write_text("".join(f"server 127.0.0.1:{each} max_fails=0;\n" for each in replica_ports))
        with log.open("w") as errors:
            command = [nginx, "-e", "stderr", "-c", config, "-g", f"daemon off; pid {name}/pid;"]
            process = subprocess.Popen(command, stderr=errors)
        try:
            wait_until(lambda: process.poll() is not None or is_listening(port))
            if process.poll() is not None:
                raise RuntimeError(f"nginx did not start:\n{log.read_text()}")
            yield port
        finally:
            process.terminate()
            process.wait()
