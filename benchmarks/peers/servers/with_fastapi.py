"""The service that one would write first: FastAPI, msgpack and a thread pool."""

import asyncio
from concurrent.futures import ThreadPoolExecutor

import msgpack
from fastapi import FastAPI, Request, Response
from kernel import answer

app = FastAPI()
pool = ThreadPoolExecutor(1)  # one for each core, as opserve has


@app.post("/v1/execute")
async def execute(request: Request) -> Response:
    call = msgpack.unpackb(await request.body())
    reply = await asyncio.get_running_loop().run_in_executor(pool, answer, call)
    return Response(msgpack.packb(reply), media_type="application/vnd.msgpack")
