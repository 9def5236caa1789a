"""The service that one would write first: FastAPI, a decoder and a thread pool. It validates nothing.

With INLINE set, it has no pool. That is faster, and serves only while all calls are small.
"""

import asyncio
import io
import json
import os
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from typing import Any

import msgpack
import numpy as np
from fastapi import FastAPI, Request, Response
from kernel import answer, answer_in_json

app = FastAPI()
pool = None if "INLINE" in os.environ else ThreadPoolExecutor(1)  # one for each core, as opserve has


async def _compute(kernel: Callable[..., Any], *arguments: Any) -> Any:
    return await asyncio.get_running_loop().run_in_executor(pool, kernel, *arguments) if pool else kernel(*arguments)


async def _in_json(op: str, x: np.ndarray) -> Response:
    return Response(json.dumps(await _compute(answer_in_json, op, x)), media_type="application/json")


@app.post("/v1/execute")
async def execute(request: Request) -> Response:
    if request.headers["content-type"] == "application/json":
        call = await request.json()
        (tensor,) = call["inputs"]
        return await _in_json(call["op"], np.array(tensor["data"], tensor["dtype"]).reshape(tensor["shape"]))
    reply = await _compute(answer, msgpack.unpackb(await request.body()))
    return Response(msgpack.packb(reply), media_type="application/vnd.msgpack")


@app.post("/v1/ops/{op}")
async def stream(op: str, request: Request) -> Response:
    return await _in_json(op, np.load(io.BytesIO(await request.body())))
