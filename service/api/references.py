"""Opening the uploads and files that a request names."""

from service.api.context import RequestContext
from service.core.errors import at_field
from service.engine.loops.sources import Source
from service.storage.arrays import sliced
from service.storage.conventions import readable
from service.wire.tensors import Reference


async def open_reference(context: RequestContext, reference: Reference, field: str) -> Source:
    """It is opened now, so the request finishes on this version of it whatever happens to its name."""
    with at_field(field and f"{field}.{reference.kind}"):
        opening = (context.store if reference.kind == "ref" else context.data).open(reference.name)
        array = await context.run.hold(readable(opening, reference.decode))
    with at_field(field):
        return sliced(array, reference.slice)
