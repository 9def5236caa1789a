"""A real server that notes each read of a file, and whose reads of values can be held up."""

import json
import sys
import threading
import time
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path
from typing import NamedTuple

from harness.servers import Server, running_server, wait_until
from service.cli.main import main
from service.storage.stores.disk import File

LONGER_THAN_A_HEADER = 2048


class Read(NamedTuple):
    name: str
    nbytes: int


@dataclass
class Watched:
    server: Server
    root: Path

    def __post_init__(self):
        self.client, self.data, self.store = self.server.client, self.root / "data", self.root / "store"

    @contextmanager
    def reads(self):
        """A list that holds, after the block, the reads made during it."""
        found = []
        self.server.wait_until_idle()
        (self.root / "reads").write_text("")
        yield found
        found += [Read(*json.loads(line)) for line in (self.root / "reads").read_text().splitlines()]

    @contextmanager
    def held_at_first_read(self, pool, request):
        """The request's future. The block runs with its files open and none of their values read."""
        (self.root / "held").unlink(missing_ok=True)
        (self.root / "hold").touch()
        try:
            future = pool.submit(request)
            wait_until((self.root / "held").exists)
            yield future
        finally:
            (self.root / "hold").unlink()


@contextmanager
def watched_server(root, *flags):
    (root / "data").mkdir()
    command = (sys.executable, "-m", "tests.storage.watched", str(root))
    flags = ("--data", root / "data", "--store", root / "store", *flags)
    with running_server(*flags, command=command, cwd=Path(__file__).parents[2]) as server:
        yield Watched(server, root)
        assert '"level": "error"' not in server.log, server.log


def _watch(root):
    fill = File.fill

    def refuse_the_event_loop():
        assert threading.current_thread() is not threading.main_thread(), "the disk was used on the event loop"

    def noted_fill(file, target, offset):
        refuse_the_event_loop()
        with (root / "reads").open("a") as reads:
            reads.write(json.dumps([file.name, len(target)]) + "\n")
        while len(target) > LONGER_THAN_A_HEADER and (root / "hold").exists():
            (root / "held").touch()
            time.sleep(0.01)
        fill(file, target, offset)

    def audit(event, arguments):
        touches_disk = event in ("open", "os.listdir", "os.scandir", "os.remove", "os.rename")
        if touches_disk and str(arguments[0]).startswith(str(root)) and (root / "reads").exists():
            refuse_the_event_loop()

    File.fill = noted_fill
    sys.addaudithook(audit)


if __name__ == "__main__":
    _watch(Path(sys.argv.pop(1)))
    main()
