"""KServe's stock REST client, against the server at the URL that is given."""

import asyncio
import json
import sys

import numpy as np
from kserve import InferenceRESTClient, InferInput, InferRequest, RESTConfig
from kserve.protocol.infer_type import RequestedOutput


def tensor(name, values, binary):
    made = InferInput(name, list(values.shape), "FP32")
    made.set_data_from_numpy(values, binary_data=binary)
    return made


async def main(url):
    client = InferenceRESTClient(RESTConfig(protocol="v2"))
    found = {
        "live": await client.is_server_live(url),
        "ready": await client.is_server_ready(url),
        "model": await client.is_model_ready(url, "subtract"),
    }
    for binary in False, True:
        inputs = [tensor("input1", np.float32([1, 2]), binary), tensor("input0", np.float32([10, 10]), binary)]
        reply = await client.infer(url, InferRequest("subtract", inputs), "subtract")
        found["binary" if binary else "listed"] = reply.outputs[0].as_numpy().tolist()
    request = InferRequest("sum", [tensor("x", np.float32([[1, 2], [3, 4]]), False)], parameters={"dimensions": "1"})
    found["sums"] = (await client.infer(url, request, "sum")).outputs[0].as_numpy().tolist()
    for binary in False, True:
        request = InferRequest("best", [tensor("scores", np.float32([[1, 5, 3]]), binary)], "id-7", parameters={"k": 2})
        request.request_outputs = [RequestedOutput("values", {"binary_data": True})] if binary else None
        reply = await client.infer(url, request, "best")
        outputs = {each.name: each.as_numpy().tolist() for each in reply.outputs}
        found["binary function" if binary else "function"] = {"id": reply.id, **outputs}
    await client.close()
    print(json.dumps(found))


asyncio.run(main(sys.argv[1]))
