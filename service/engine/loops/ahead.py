"""Reading ahead: what the next spans need from a remote store is on its way while this one is worked on."""

from collections import deque
from collections.abc import Iterator

from service.core.regions import Ranges, Region, ranges_of
from service.core.views import View
from service.engine.loops.copying import Copying
from service.engine.loops.passes import Pass, Picking
from service.engine.loops.readers import Access, Bound
from service.engine.loops.sources import Begun, Source


def foreseeable(work: Pass | Picking | Copying) -> list[Access]:
    """The remote reads that follow from a span alone. Those behind a reshape or a gather are not prefetched."""
    program = work.driver.program if isinstance(work, Pass) else work.program
    return [
        access
        for access in program.accesses
        if access.layout.remote
        and access.is_direct
        and access.placement is None
        and all(isinstance(step, View) and not step.diagonal_axes for step in access.route)
    ]


def _reads(work: Pass | Picking | Copying, span: Region) -> dict[int, Ranges | None]:
    """By slot. One that several loops share is read once for them all."""
    reads: dict[int, Ranges | None] = {}
    for access in foreseeable(work):
        ranges = ranges_of(span)
        for step in access.route:
            assert isinstance(step, View)
            ranges = step.image(ranges)
        reads[access.slot] = ranges
    return reads | {
        shared_read.slot: shared_read.part(span)
        for shared_read in (work.shared_reads if isinstance(work, Pass) else ())
    }


def spans_with_reads_begun(work: Pass | Picking | Copying, bound: Bound, ahead: int) -> Iterator[tuple[Region, Bound]]:
    """When a span is given, the reads of this many more have begun."""
    waiting: deque[tuple[Region, Bound]] = deque()
    for span in work.spans:
        tensors = dict(bound.tensors)
        for slot, ranges in _reads(work, span).items():
            if ranges is not None and isinstance(source := tensors[slot], Source) and source.layout.remote:
                tensors[slot] = Begun(source, ranges)
        waiting.append((span, bound._replace(tensors=tensors)))
        if len(waiting) > ahead:
            yield waiting.popleft()
    while waiting:
        yield waiting.popleft()
