"""What large requests cost a server: the latency of small ones beside them, and memory."""

from concurrent.futures import ThreadPoolExecutor
from statistics import median

from benchmarks.calls import Call, Work, in_msgpack, values
from benchmarks.host import memory_of, server_on_one_core
from benchmarks.report import print_table, under
from benchmarks.rig import Findings, Options, take_turns
from benchmarks.wrk import Speed, prepared_load
from harness.servers import running_server
from service.core.sizes import KIB, MIB

SMALL_CONNECTIONS, LARGE_CONNECTIONS = 4, 2


def _counting(nbytes: int) -> Call:
    return in_msgpack(Work("countNonZero", values(nbytes)))


def measure_latency(options: Options) -> Findings:
    seconds = options.seconds(3)
    with (
        server_on_one_core() as server,
        prepared_load(server.url, [_counting(KIB)], SMALL_CONNECTIONS) as small,
        prepared_load(server.url, [_counting(options.size(64 * MIB))], LARGE_CONNECTIONS) as large,
        ThreadPoolExecutor(1) as background,
    ):
        large_rates = []

        def beside_large() -> Speed:
            burden = background.submit(large.run, seconds + 1)
            speed = small.run(seconds)
            large_rates.append(burden.result().rate)
            return speed

        found = take_turns({"alone": lambda: small.run(1), "beside 64 MiB requests": beside_large}, options.rounds)
    middle = {name: Speed(*map(median, zip(*speeds, strict=True))) for name, speeds in found.items()}
    print_table(
        ("1 KiB requests", "A second", "p50, ms", "p99, ms"),
        [(name, speed.rate, speed.p50 * 1e3, speed.p99 * 1e3) for name, speed in middle.items()],
        f"{SMALL_CONNECTIONS} connections of small requests. {LARGE_CONNECTIONS} of large ones were answered "
        f"{median(large_rates):.1f} times a second meanwhile. The server has one core.",
    )
    p99 = middle["beside 64 MiB requests"].p99 * 1e3
    return Findings([under("p99 of 1 KiB requests while 64 MiB requests run", p99, 20, " ms")], found)


def measure_memory(options: Options) -> Findings:
    call = _counting(options.size(256 * MIB) - KIB)  # the whole body must fit --max-body
    with running_server() as server:
        _counting(KIB).send(server.url)
        idle = memory_of(server.process.pid, "VmRSS")
        for _ in range(options.rounds):
            call.send(server.url)
        peak = memory_of(server.process.pid, "VmHWM")
    sizes = {"Body, MiB": len(call.body) / MIB, "Idle, MiB": idle / MIB, "Peak, MiB": peak / MIB}
    print_table(list(sizes), [list(sizes.values())], "Resident memory, for one /v1/execute after another.")
    ratio = (peak - idle) / len(call.body)
    return Findings([under("Peak memory above idle for a 256 MiB /v1/execute, over the body", ratio, 1.3)], sizes)
