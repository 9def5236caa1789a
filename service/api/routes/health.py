"""Health and metrics. They reserve nothing, so they answer under any load."""

import asyncio

from fastapi import APIRouter, Response
from prometheus_client import CONTENT_TYPE_LATEST

from service.api.context import CurrentContext
from service.api.spec import openapi
from service.api.telemetry import metrics
from service.core.errors import Refusal

router = APIRouter(tags=["operations"])


@router.get("/health/live", **openapi.HEALTH)
async def live() -> dict[str, str]:
    """200 while the process answers at all."""
    return {"status": "ok"}


@router.get("/health/ready", **openapi.READINESS)
async def ready(context: CurrentContext) -> dict[str, str]:
    """200 until the server is told to stop, unless the folder of `--store` cannot be written."""
    if context.link.is_draining:
        raise Refusal("shutting_down", "The server is stopping. Send new requests to another replica.")
    if context.settings.store:
        await asyncio.to_thread(context.state.check_ready)  # not on the disk's own threads, which may all be busy
    return {"status": "ok"}


@router.get("/metrics", **openapi.METRICS)
async def read_metrics(context: CurrentContext) -> Response:
    """Prometheus metrics, over all of the server's processes."""
    if not context.caller.metrics:
        raise Refusal("forbidden", "This key may not read the metrics. Its entry in --keys needs metrics = true.")
    metrics.sample(context.state, own_requests=1)
    return Response(metrics.exposition(), media_type=CONTENT_TYPE_LATEST)
