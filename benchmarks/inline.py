"""The measurement behind the default of --inline-below: the same work on the event loop and in the pool."""

from contextlib import nullcontext
from functools import partial
from itertools import product
from statistics import median

from benchmarks.host import pinned
from benchmarks.local import local_expressions
from benchmarks.report import print_table, reported
from benchmarks.rig import Findings, Options, median_ratio, race, sample
from service.settings import Settings

OPS = ("countNonZero", "var")  # a cheap op and a dear one
SIZES = [4**power for power in range(4, 12)]
TURNS_IN_A_ROUND = 15


def measure(options: Options) -> Findings:
    rows, raw, targets = [], {}, []
    for cores, placement in (("one core", pinned), ("all cores", nullcontext)):
        hand_offs = []
        with placement(), local_expressions(inline_below=2**62) as inline, local_expressions(inline_below=0) as pool:
            for op, size in product(OPS, SIZES[:3] if options.quick else SIZES):
                case, x = f"{op} of {size:,} float32, {cores}", sample(size)
                contenders = {
                    name: partial(run, f"{op}(x)", {"x": x}) for name, run in (("inline", inline), ("pool", pool))
                }
                seconds = raw[case] = race(case, contenders, options.rounds * TURNS_IN_A_ROUND)
                here, there = (median(seconds[name]) * 1e6 for name in contenders)
                rows.append((case, here, there, median_ratio(seconds["pool"], seconds["inline"])))
                hand_offs.append(there - here)
        targets.append(reported(f"The hand-off to a worker thread, {cores}", median(hand_offs), " µs"))
    default = Settings.model_fields["inline_below"].default
    caption = f"--inline-below is {default:,} element visits by default. A dear op visits each element several times."
    print_table(("Work", "Inline, µs", "In the pool, µs", "Pool over inline"), rows, caption)
    return Findings(targets, raw)
