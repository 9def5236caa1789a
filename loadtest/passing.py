"""One client makes 1 KiB calls while 64 others ask for long reductions of a file, over and over."""

import time

import numpy as np

from benchmarks.report import Target, reported, under
from harness.servers import running_server
from loadtest.servers import comes_to_rest, print_flags
from loadtest.traffic import counting, only, repeating
from loadtest.work import FILE_VALUES, data_folder, lasting, pairing, reading
from service.core.sizes import KIB


def run(quick: bool) -> list[Target]:
    print_flags(("--data", "DIR"))
    with data_folder() as folder, running_server("--data", folder) as server:
        middling = lasting(0.005, server.port, pairing)
        with (
            repeating(server.port, [reading(FILE_VALUES)] * (8 if quick else 64)) as long,
            repeating(server.port, [counting(KIB)], pause=0.01) as small,
            repeating(server.port, [middling], pause=0.1) as middle,
        ):
            time.sleep(2 if quick else 20)
        return [
            only("1 KiB calls", small),
            under("Their p99", np.percentile([each.seconds for each in small], 99) * 1e3, 50, " ms"),
            only("Calls of 5 ms, which need a thread", middle),
            reported("Their p99", np.percentile([each.seconds for each in middle], 99) * 1e3, " ms"),
            only("The long reductions", long),
            reported("The slowest of them", max(each.seconds for each in long), " s"),
            comes_to_rest(server),
        ]
