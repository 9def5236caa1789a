"""The servers that opserve is compared with. Each has a venv of its own, built on first use, and one core."""

import json
import os
import shutil
import signal
import subprocess
import sys
import sysconfig
import tempfile
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from functools import partial
from pathlib import Path
from typing import NamedTuple

import httpx
import numpy as np

from benchmarks.calls import Call, Work, in_msgpack
from benchmarks.host import SERVER_CORE, on_core
from benchmarks.rig import CACHE, Unavailable
from harness.servers import free_port, is_listening, wait_until
from service.core.sizes import MIB

HERE = Path(__file__).parent
SERVERS = HERE / "servers"
PYTHON = sysconfig.get_python_version()
LARGEST_BODY = 256 * MIB
BATCH = 32
# What opserve sets for itself in service/machine.py.
ALLOCATOR = {"MALLOC_MMAP_THRESHOLD_": str(32 * MIB), "MALLOC_TRIM_THRESHOLD_": str(256 * MIB)}

Command = list[object]


class Peer(NamedTuple):
    name: str
    requirements: str
    command: Callable[[Path, int, Path], Command]  # from its venv, a port and a scratch folder
    call: Callable[[Work], Call]
    probe: Callable[[], Work] = lambda: Work("countNonZero", np.ones(1, np.float32))  # to see whether it is ready


def _venv(name: str) -> Path:
    folder, wanted = CACHE / "peers" / name, HERE / f"{name}.txt"
    installed = folder / "installed.txt"
    if not (installed.exists() and installed.read_text() == wanted.read_text()):
        print(f"Installing {name} in {folder}", file=sys.stderr)
        subprocess.run([sys.executable, "-m", "venv", "--clear", folder], check=True)
        if subprocess.call([folder / "bin/pip", "install", "--quiet", "--no-deps", "--requirement", wanted]):
            raise Unavailable(f"pip could not install {wanted.name}.")
        shutil.copy(wanted, installed)
    return folder


def uvicorn(app: str, venv: Path, port: int, _: Path) -> Command:
    tuning = ["--loop=uvloop", "--http=httptools", "--no-access-log", "--no-proxy-headers", "--no-server-header"]
    return [venv / "bin/python", "-m", "uvicorn", f"{app}:app", "--host=127.0.0.1", f"--port={port}", *tuning]


def mosec(batch: int, venv: Path, port: int, scratch: Path, script: str = "with_mosec") -> Command:
    limits = [f"--max-request-size={LARGEST_BODY}", "--timeout=60000", "--log-level=warning"]
    places = ["--address=127.0.0.1", f"--port={port}", f"--path={scratch / 'sockets'}"]
    return ["env", f"BATCH={batch}", venv / "bin/python", SERVERS / f"{script}.py", *places, *limits]


def triton(
    batch: int, venv: Path, port: int, scratch: Path, name: str = "count", script: str = "with_triton"
) -> Command:
    """The real tritonserver, which NVIDIA ships inside its PyTriton wheel, with its Python backend."""
    packages = venv / f"lib/python{PYTHON}/site-packages"
    home, model = packages / "pytriton/tritonserver", scratch / "models" / name
    (model / "1").mkdir(parents=True)
    if not (stub := home / "backends/python/triton_python_backend_stub").exists():
        shutil.copy(home / "python_backend_stubs" / PYTHON / stub.name, stub)
    shutil.copy(SERVERS / f"{script}.py", model / "1/model.py")
    for kernels in ("kernel.py", "classify.py"):
        shutil.copy(SERVERS / kernels, model / "1")
    batching = f"max_batch_size: {batch}\n" + ("dynamic_batching {}\n" if batch > 1 else "")
    (model / "config.pbtxt").write_text((SERVERS / f"{script}.pbtxt").read_text() + batching)
    return [
        "env",
        f"LD_LIBRARY_PATH={sysconfig.get_config_var('LIBDIR')}:{packages / 'nvidia_pytriton.libs'}",
        f"PATH={venv / 'bin'}:{os.environ['PATH']}",  # its embedded Python finds its packages by this
        home / "bin/tritonserver",
        f"--model-repository={model.parent}",
        f"--backend-directory={home / 'backends'}",
        f"--backend-config=python,shm-default-byte-size={LARGEST_BODY}",
        "--http-address=127.0.0.1",
        f"--http-port={port}",
        "--allow-grpc=false",
        "--allow-metrics=false",
        "--exit-timeout-secs=1",
    ]


def _triton_call(work: Work) -> Call:
    x = work.x
    tensor = {"name": "x", "datatype": "FP32", "shape": [1, x.size], "parameters": {"binary_data_size": x.nbytes}}
    output = {"name": "count", "parameters": {"binary_data": True}}
    head = json.dumps({"inputs": [tensor], "outputs": [output]}).encode()
    return Call(
        "/v2/models/count/infer",
        {"inference-header-content-length": str(len(head))},
        head + x.tobytes(),
        lambda reply: int.from_bytes(reply.content[int(reply.headers["inference-header-content-length"]) :], "little"),
        work.answer,
    )


def _discard_call(work: Work) -> Call:
    return Call("/", {}, work.x.tobytes(), lambda reply: int(reply.text), work.x.nbytes)


def _without_a_pool(venv: Path, port: int, scratch: Path) -> Command:
    return ["env", "INLINE=1", *uvicorn("with_fastapi", venv, port, scratch)]


_mosec_call = partial(in_msgpack, path="/inference")

PLAIN = Peer("plain FastAPI", "plain", partial(uvicorn, "with_fastapi"), in_msgpack)
PLAIN_INLINE = Peer("plain FastAPI, no pool", "plain", _without_a_pool, in_msgpack)
MOSEC = Peer("mosec", "mosec", partial(mosec, 1), _mosec_call)
MOSEC_BATCHING = Peer("mosec, batching", "mosec", partial(mosec, BATCH), _mosec_call)
TRITON = Peer("Triton", "triton", partial(triton, 1), _triton_call)
TRITON_BATCHING = Peer("Triton, batching", "triton", partial(triton, BATCH), _triton_call)
DISCARD = Peer("uvicorn discarding the body", "plain", partial(uvicorn, "discard"), _discard_call)


def _answers(peer: Peer, url: str) -> bool:
    with suppress(httpx.HTTPError):
        return bool(peer.call(peer.probe()).send(url))
    return False


@contextmanager
def running_peer(peer: Peer) -> Iterator[str]:
    venv, port = _venv(peer.requirements), free_port()
    url = f"http://127.0.0.1:{port}"
    with tempfile.TemporaryDirectory() as scratch, tempfile.NamedTemporaryFile() as log:
        command = on_core(SERVER_CORE, *peer.command(venv, port, Path(scratch)))
        process = subprocess.Popen(
            command, cwd=SERVERS, env=os.environ | ALLOCATOR, stdout=log, stderr=log, process_group=0
        )
        try:
            wait_until(lambda: process.poll() is not None or (is_listening(port) and _answers(peer, url)), seconds=120)
            if process.poll() is not None:
                raise Unavailable(f"{peer.name} did not start:\n{Path(log.name).read_text()}")
            yield url
        finally:
            process.terminate()
            with suppress(subprocess.TimeoutExpired):
                process.wait(10)
            with suppress(ProcessLookupError):
                os.killpg(process.pid, signal.SIGKILL)  # any workers that it left behind
            process.wait()
