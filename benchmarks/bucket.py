"""A folder as an S3 bucket that can only be read, on loopback. It takes little CPU, so that it is not what is timed."""

import asyncio
import re
import subprocess
import sys
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

from aiohttp import web

from harness.servers import free_port, is_listening, wait_until


@contextmanager
def served_as_bucket(folder: Path, delay: float, delayed: str = "") -> Iterator[int]:
    """Its port. Any bucket's name and any keys will do, and URLs that match `delayed` wait `delay` seconds."""
    port = free_port()
    with subprocess.Popen([sys.executable, "-m", __name__, folder, str(port), str(delay), delayed]) as process:
        try:
            wait_until(lambda: is_listening(port))
            yield port
        finally:
            process.kill()


def _serve(folder: Path, port: int, delay: float, delayed: str) -> None:
    async def get(request: web.Request) -> web.StreamResponse:
        await asyncio.sleep(delay if re.search(delayed, request.path_qs) else 0)
        path = folder / request.match_info.get("key", "")
        is_there = path.resolve().is_relative_to(folder.resolve()) and path.is_file()
        return web.FileResponse(path) if is_there else web.Response(status=404)

    app = web.Application()
    app.router.add_get("/{bucket}/{key:.*}", get)
    app.router.add_get("/{bucket}", get)
    web.run_app(app, host="127.0.0.1", port=port, print=None, access_log=None, backlog=1024)


if __name__ == "__main__":
    _serve(Path(sys.argv[1]), int(sys.argv[2]), float(sys.argv[3]), sys.argv[4])
