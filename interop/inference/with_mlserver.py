"""MLServer's codecs and types, against the server at the URL that is given."""

import json
import sys

import numpy as np
import requests
from mlserver.codecs import NumpyCodec, NumpyRequestCodec
from mlserver.types import (
    InferenceRequest,
    InferenceResponse,
    MetadataModelResponse,
    MetadataServerResponse,
    RepositoryIndexResponse,
)

URL, X = f"{sys.argv[1]}/v2", np.float32([[1, 2], [3, 4]])


def infer(op, request):
    reply = requests.post(f"{URL}/models/{op}/infer", json=request.model_dump())
    return InferenceResponse.model_validate(reply.json())


both = InferenceRequest(inputs=[NumpyCodec.encode_input("a", X), NumpyCodec.encode_input("b", X.T)])
index = RepositoryIndexResponse.model_validate(requests.post(f"{URL}/repository/index", json={}).json())
found = {
    "by input": NumpyCodec.decode_output(infer("subtract", both).outputs[0]).tolist(),
    "by request": NumpyRequestCodec.decode_response(infer("square", NumpyRequestCodec.encode_request(X))).tolist(),
    "first op": index[0].name,
    "server": MetadataServerResponse.model_validate(requests.get(URL).json()).name,
    "model": MetadataModelResponse.model_validate(requests.get(f"{URL}/models/sum").json()).name,
}
print(json.dumps(found))
