"""A hand-written handler. It validates nothing, and computes on the event loop, which is fastest for so little."""

import msgpack
from classify import classify, logits_of, reply
from fastapi import FastAPI, Request, Response

app = FastAPI()


@app.post("/v1/functions/classify")
async def handle(request: Request) -> Response:
    logits = logits_of(msgpack.unpackb(await request.body()))
    return Response(msgpack.packb(reply(*classify(logits))), media_type="application/vnd.msgpack")
