"""How much a job really allocates."""

import tracemalloc

from service.engine.loops.tuning import Tuning
from tests.ops.running import engine_for

# The usual proportions at an eighth of the size, so that a small tensor is several blocks.
TUNING = Tuning(
    block_temporaries=6 * 2**17,
    block_results=2**12,
    span=2**19,
    span_state=2**18,
    gap=2**12,
    disk_span=2**18,
    disk_piece=2**16,
    disk_run=2**10,
)


SLACK = 96 * 2**10  # NumPy's casting buffer, and Python's own objects


def allocated_and_promised(job):
    with engine_for(TUNING) as (engine, run):
        schedule = engine.schedule(job)
        tracemalloc.start()
        try:
            results = run(job)
            _, peak = tracemalloc.get_traced_memory()
        finally:
            tracemalloc.stop()
    reserved_later = sum(x.nbytes for x in results) - schedule.output_bytes  # a selection's rows
    return peak, schedule.peak_bytes + reserved_later
