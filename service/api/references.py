"""Opening the uploads and files that a request names."""

from service.api.callers import Caller
from service.api.context import RequestContext
from service.core.errors import Refusal, at_field, show
from service.engine.loops.sources import Source
from service.storage.arrays import sliced
from service.storage.conventions import readable
from service.storage.templates import PLACEHOLDER
from service.wire.tensors import Reference


async def open_reference(
    context: RequestContext, reference: Reference, field: str, reader: Caller, *, retain: bool = False
) -> Source:
    """It is opened now, so the request finishes on this version of it whatever happens to its name."""
    with at_field(field and f"{field}.{reference.kind}"):
        folder = context.state.store_of(reader) if reference.kind == "ref" else context.state.data_of(reader)
        try:
            array = await context.run.hold(readable(folder.open(reference.name), reference.decode, retain=retain))
        except Refusal as refusal:
            if PLACEHOLDER not in reference.name or refusal.code not in ("file_not_found", "tensor_not_found"):
                raise
            detail = f"There is no {show(reference.name)}. {PLACEHOLDER} matches names only in POST /v1/graph."
            raise Refusal(refusal.code, detail) from None
    with at_field(field):
        return sliced(array, reference.slice)
