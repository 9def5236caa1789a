"""OpenTelemetry. FastAPI exports a span for each request, set up by the OTEL_* variables; this adds the work's own."""

from collections.abc import Iterator
from contextlib import AbstractContextManager, contextmanager, nullcontext

from opentelemetry import trace

from service.api.context import RequestContext
from service.api.telemetry.otel import ENABLED

_OFF = nullcontext()


def span(name: str, context: RequestContext) -> AbstractContextManager[None]:
    return _span(name, context) if ENABLED else _OFF


@contextmanager
def _span(name: str, context: RequestContext) -> Iterator[None]:
    identity = {"opserve.op": context.op, "opserve.request_id": context.id.decode()}
    trace.get_current_span().set_attributes(identity)
    with trace.get_tracer("opserve").start_as_current_span(name, attributes=identity) as current:
        yield
        current.set_attribute("opserve.queue_seconds", context.run.clock.queue_seconds)
        current.set_attribute("opserve.compute_seconds", context.run.clock.compute_seconds)
