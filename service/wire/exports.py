"""A reply that is a CSV or a NetCDF file. All of it counts toward --max-output and --memory."""

import io
from collections.abc import Iterable, Sequence
from functools import partial
from itertools import chain

from service.core.dtypes import Array
from service.core.errors import Refusal
from service.core.extras import require
from service.core.limits import check_output
from service.core.regions import cut
from service.core.sizes import MIB
from service.core.specs import Spec
from service.engine.jobs import Job
from service.engine.loops.tiling import consecutive_tiles
from service.engine.loops.writing import COPIED_AT_ONCE
from service.runtime.requester import requester
from service.storage.exports.cf import dataset_of
from service.storage.exports.csv import Table
from service.storage.exports.results import LONE_NAME, Result
from service.wire.documents import Buffer
from service.wire.formats import Format
from service.wire.replies import Encoding

RESERVED_AT_ONCE = 2 * MIB
COPIES_OF_COORDINATES = 8  # at most, while they are turned into a file's


def within_limits(text: Iterable[Buffer], max_output: int) -> list[Buffer]:
    """For a reply whose length is known only as it is written."""
    asking = requester()
    pieces: list[Buffer] = []
    size = reserved = 0
    for piece in text:
        asking.check()
        size += len(piece)
        check_output(size, max_output)
        if size > reserved + MIB:
            asking.reserve(more := size - reserved + RESERVED_AT_ONCE)
            reserved += more
        pieces.append(piece)
    return pieces


class Export:
    """Making one refuses all that can be known before the work. Neither that nor `write` is for the event loop."""

    def __init__(self, encoding: Encoding, job: Job, max_output: int) -> None:
        self._format = encoding.format
        self._max_output = max_output
        count = len(job.outputs)
        names = encoding.names or ([LONE_NAME] if count == 1 else [f"{LONE_NAME}_{each}" for each in range(count)])
        self._results = [
            Result(name, node.spec, labels, node.marks)
            for name, node, labels in zip(names, job.outputs, job.labels, strict=True)
        ]
        distinct = {id(each): each.nbytes for labels in job.labels for each in labels.every_coordinates}
        requester().reserve(COPIES_OF_COORDINATES * sum(distinct.values()))
        if self._format is Format.NETCDF:
            try:
                require("netcdf", "A NetCDF reply")
            except Refusal as refusal:
                raise Refusal("not_acceptable", refusal.detail) from None
        if not any(node.op.is_selection for node in job.outputs):
            check_output(self._least_bytes(), max_output)

    def _least_bytes(self) -> int:
        if self._format is Format.CSV:
            return Table(self._results).least_bytes
        from service.storage.exports import netcdf  # noqa: PLC0415 - an optional extra

        return netcdf.values_bytes(dataset_of(self._results))

    def write(self, arrays: Sequence[Array]) -> list[Buffer]:
        results = [each._replace(spec=Spec(x.dtype, x.shape)) for each, x in zip(self._results, arrays, strict=True)]
        return self._csv(results, arrays) if self._format is Format.CSV else self._netcdf(results, arrays)

    def _csv(self, results: Sequence[Result], arrays: Sequence[Array]) -> list[Buffer]:
        table = Table(results)
        return within_limits(chain([table.header], table.rows([partial(cut, x) for x in arrays])), self._max_output)

    def _netcdf(self, results: Sequence[Result], arrays: Sequence[Array]) -> list[Buffer]:
        from service.storage.exports import netcdf  # noqa: PLC0415 - an optional extra

        asking = requester()
        dataset = dataset_of(results)
        check_output(netcdf.values_bytes(dataset), self._max_output)
        asking.reserve(netcdf.most_bytes(dataset) * 9 // 8)  # a BytesIO grows by eighths
        file = io.BytesIO()
        for place, array in zip(netcdf.lay_out(file, dataset), arrays, strict=True):
            start = 0
            at_once = max(min(COPIED_AT_ONCE, MIB // 4 // place.itemsize), 1)
            for region in consecutive_tiles(array.shape, at_once) if array.size else ():
                asking.check()
                values = cut(array, region).reshape(-1)
                data, offset = place.of(values, start)
                file.seek(offset)
                file.write(data)
                start += len(values)
        check_output(file.getbuffer().nbytes, self._max_output)
        return [file.getbuffer()]
