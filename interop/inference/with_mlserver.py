"""MLServer's codecs and types, against the server at the URL that is given."""

import json
import sys
from urllib.request import Request, urlopen

import numpy as np
from mlserver.codecs import NumpyCodec, NumpyRequestCodec
from mlserver.types import (
    InferenceRequest,
    InferenceResponse,
    MetadataModelResponse,
    MetadataServerResponse,
    RepositoryIndexResponse,
    RequestOutput,
)

URL, X = f"{sys.argv[1]}/v2", np.float32([[1, 2], [3, 4]])


def fetch(path, body=None):
    with urlopen(Request(URL + path, body and body.encode(), {"Content-Type": "application/json"})) as reply:
        return json.load(reply)


def infer(op, request):
    return InferenceResponse.model_validate(fetch(f"/models/{op}/infer", request.model_dump_json()))


both = InferenceRequest(inputs=[NumpyCodec.encode_input("a", X), NumpyCodec.encode_input("b", X.T)])
index = RepositoryIndexResponse.model_validate(fetch("/repository/index", "{}"))
best = NumpyRequestCodec.encode_request(X)
best.id, best.outputs = "id-7", [RequestOutput(name="values")]
found = {
    "function": NumpyRequestCodec.decode_response(infer("best", best)).tolist(),
    "its outputs": [each.name for each in MetadataModelResponse.model_validate(fetch("/models/best")).outputs],
    "by input": NumpyCodec.decode_output(infer("subtract", both).outputs[0]).tolist(),
    "by request": NumpyRequestCodec.decode_response(infer("square", NumpyRequestCodec.encode_request(X))).tolist(),
    "first op": index[0].name,
    "server": MetadataServerResponse.model_validate(fetch("")).name,
    "model": MetadataModelResponse.model_validate(fetch("/models/sum")).name,
}
print(json.dumps(found))
