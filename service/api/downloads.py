"""An upload's values, on their way back to a client."""

from collections.abc import AsyncIterator
from functools import partial

from starlette.responses import Response

from service.api.answers import accepted, answer
from service.api.context import RequestContext
from service.api.planning import planned
from service.api.plans.questions import CopyQuestion
from service.api.reply import Flowing
from service.core.dtypes import raw_bytes
from service.core.regions import Region, ranges_of
from service.engine.jobs import copy_job
from service.engine.loops.sources import Source
from service.engine.loops.tiling import consecutive_tiles
from service.storage.formats import npy
from service.wire.documents import Buffer
from service.wire.formats import Format
from service.wire.replies import Encoding

PIECE_BYTES = 2**20


async def download(context: RequestContext, tensor: Source, seconds: float, wants_labels: bool) -> Response:
    """A .npy file goes at the client's pace. It is in F order only if it was stored so and is too large to turn."""
    encoding = Encoding(accepted(context, Format.JSON), bare=True, with_labels=wants_labels)
    spec, fortran = tensor.spec, tensor.layout.fortran
    if encoding.format is not Format.NPY or (fortran and spec.nbytes <= context.settings.max_output):
        context.run.clock.allow(seconds)
        return await answer(context, await planned(context, CopyQuestion(encoding), [tensor]), [tensor])
    encoding.check(copy_job(tensor))
    await context.run.memory.reserve(3 * min(spec.nbytes, PIECE_BYTES), is_body=True)
    header = npy.write_header(spec, fortran)

    def read(region: Region) -> Buffer:
        return raw_bytes(tensor.read(ranges_of(region)).ravel("F" if fortran else "C"))

    async def pieces() -> AsyncIterator[Buffer]:
        if context.method == "HEAD":
            return
        yield header
        for region in consecutive_tiles(spec.shape, PIECE_BYTES // spec.dtype.itemsize, fortran) if spec.size else ():
            yield await context.run.threads.on_disk(partial(read, region))

    return Flowing(pieces(), len(header) + spec.nbytes, Format.NPY.value)
