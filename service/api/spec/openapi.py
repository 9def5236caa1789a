"""The OpenAPI document. Routes read their bodies themselves, so what they take and give is described here."""

from collections.abc import Iterable
from typing import Any

from fastapi import FastAPI, Response
from fastapi.openapi.utils import get_openapi

from service.api import problems
from service.api.access import is_health, is_open
from service.api.spec import schemas
from service.api.spec.catalogue import example_request
from service.api.spec.functions import operation_of
from service.api.spec.schemas import BYTES, TEXT, DownloadQuery, PageQuery, Schema, ref
from service.calls.all_ops import OPS
from service.wire.formats import EVENTS, Format
from service.wire.functions import Function
from service.wire.queries import ReplyQuery
from service.wire.tensors import TensorLayout

Route = dict[str, Any]  # keyword arguments for a route's decorator
Responses = dict[int | str, dict[str, Any]]

JSON, MSGPACK, NPY = Format.JSON.value, Format.MSGPACK.value, Format.NPY.value
_WITH_BODY = (400, 404, 408, 413, 415, 422, 503, 504)
_ERROR_NAMES = {
    400: "BadRequest",
    401: "Unauthorized",
    403: "Forbidden",
    404: "NotFound",
    406: "NotAcceptable",
    408: "RequestTimeout",
    412: "PreconditionFailed",
    413: "ContentTooLarge",
    415: "UnsupportedMediaType",
    422: "UnprocessableContent",
    431: "HeadersTooLarge",
    500: "InternalError",
    503: "Unavailable",
    504: "DeadlineExceeded",
    507: "StoreFull",
}
_HEADERS = {
    "X-Request-Id": {"description": "The request's own, or a new one.", "schema": TEXT},
    "Server-Timing": {"description": "`queue` and `compute`, in milliseconds.", "schema": TEXT},
}
_E_TAG = {"headers": {"ETag": {"description": "This version of the upload.", "schema": TEXT}}}
_RETRY_AFTER = {"headers": {"Retry-After": {"description": "Seconds.", "schema": {"type": "integer"}}}}
_EVENTS = TEXT | {"description": "`progress` events, and then one `result` or `error`."}
_NOT_MODIFIED = {"description": "If-None-Match names this version."}
_PATH_EXAMPLES = {
    "op": OPS[0].name,
    "model": OPS[0].name,
    "name": "scores",
    "path": "scores.npy",
    "function": "classify",
}


def _shared(kind: str, name: str) -> dict[str, str]:
    return {"$ref": f"#/components/{kind}/{name}"}


def _request_header(name: str, about: str, schema: Schema = TEXT) -> dict[str, Any]:
    return {"name": name, "in": "header", "description": about, "schema": schema}


def _error(status: int, is_inference: bool) -> dict[str, Any]:
    meanings = (f"- `{code}`: {kind.meaning}" for code, kind in problems.CODES.items() if kind.status == status)
    media_type, schema = (JSON, "InferenceError") if is_inference else (problems.MEDIA_TYPE, "Problem")
    response = {"description": "\n".join(meanings), "content": {media_type: {"schema": ref(schema)}}}
    return response | _RETRY_AFTER if status == 503 else response


def errors(*statuses: int) -> Responses:
    """Only the statuses: `document` points each to a shared response."""
    return {status: {} for status in (401, 403, 431, 500, *statuses)}


def _json(schema: str, about: str = "OK", also: dict[str, Any] | None = None) -> dict[str, Any]:
    return {"description": about, "content": {JSON: {"schema": ref(schema)}} | (also or {})}


def _documents(schema: str, examples: dict[str, Any] | None = None) -> dict[str, Any]:
    shown = {"examples": examples} if examples else {}
    return {JSON: {"schema": ref(schema), **shown}, MSGPACK: {"schema": ref(f"{schema}Msgpack")}}


def _tensors(schema: str) -> dict[str, Any]:
    headers = {name: _shared("headers", name) for name in _HEADERS}
    files = {each: {"schema": BYTES} for each in (NPY, Format.CSV.value, Format.NETCDF.value)}
    return {"description": "OK", "headers": headers, "content": _documents(schema) | files}


def _query(fields: dict[str, Schema]) -> list[dict[str, Any]]:
    def parameter(schema: Schema) -> dict[str, Any]:
        choices, about = schema.get("anyOf", [schema]), schema.get("description", "")
        if any(choice.get("type") == "array" for choice in choices):
            return {"description": f"{about} Write a list with commas, such as 0,2.", "schema": TEXT}
        return {"description": about, "schema": TEXT if len(choices) > 1 else schema}

    return [{"name": name, "in": "query", **parameter(schema)} for name, schema in fields.items()]


def _route(responses: Responses, content: dict[str, Any] | None = None, parameters: list[Any] | None = None) -> Route:
    extra: dict[str, Any] = {"requestBody": {"required": True, "content": content}} if content else {}
    extra |= {"parameters": parameters} if parameters else {}
    return {"response_class": Response, "response_model": None, "responses": responses, "openapi_extra": extra}


def _computing(reply: str, content: dict[str, Any], query: dict[str, Schema] | None = None) -> Route:
    parameters = [*_query(query or {}), _shared("parameters", "RequestTimeout")]
    return _route({200: _tensors(reply), **errors(*_WITH_BODY, 406)}, content, parameters)


def _long(reply: str, content: dict[str, Any]) -> Route:
    """For the routes that can store their results, and report progress."""
    route = _computing(reply, content)
    route["responses"][200]["content"][EVENTS] = {"schema": _EVENTS}
    route["responses"] |= errors(412, 507)
    return route


def _survey(reply: str, request: str, example: dict[str, Any]) -> Route:
    body = {"schema": ref(request)}
    found = _json(reply, also={MSGPACK: {"schema": ref(reply)}, EVENTS: {"schema": _EVENTS}})
    content = {JSON: body | {"example": example}, MSGPACK: body}
    return _route({200: found, **errors(*_WITH_BODY, 406)}, content, [_shared("parameters", "RequestTimeout")])


def listing(schema: str) -> Route:
    parameters = _query(schemas.properties(PageQuery))
    return _route({200: _json(schema), **errors(400, 404, 422, 503, 504)}, parameters=parameters)


def inference_reply(schema: str, *, of_a_model: bool = False) -> Route:
    extra = {"parameters": [_MODEL], "responses": {"404": {}, "422": {}, "503": {}}} if of_a_model else None
    return {"response_model": None, "responses": {200: _json(schema)}, "openapi_extra": extra}


_EXAMPLES = {op.name: _shared("examples", op.name) for op in OPS}
_GRADIENT_EXAMPLES = {op.name: _EXAMPLES[op.name] for op in OPS if op.has_gradient}
_SCORES = {"dtype": "float32", "shape": [2, 3], "data": [1, 2, 3, 0, 0, 5]}
_GRAPH = {
    "inputs": {"x": _SCORES},
    "steps": [
        {"name": "filled", "op": "countNonZero", "inputs": ["x"], "dimensions": [1]},
        {"name": "emptiest", "op": "imin", "inputs": ["filled"]},
    ],
}
_EXPRESSION = {"inputs": {"x": _SCORES}, "steps": [{"name": "spread", "expression": "max(abs(x - mean(x)))"}]}
_GRAPHS = {"emptiest row": {"value": _GRAPH}, "an expression": {"value": _EXPRESSION}}
_INFERENCE = {"inputs": [{"name": "x", "datatype": "FP32", "shape": [3], "data": [1, 0, 2]}]}
_RAW = {"application/octet-stream": {"schema": BYTES}}
_BINARY = {NPY: {"schema": BYTES}} | _RAW

_MODEL = {"name": "model", "in": "path", "required": True, "schema": TEXT}
_HEADER_LENGTH = _request_header(
    "Inference-Header-Content-Length",
    "The length of the JSON, if binary tensors follow it.",
    {"type": "integer", "minimum": 0},
)
_TIMEOUT = _request_header(
    "Request-Timeout",
    "Seconds allowed for the work, if fewer than --timeout.",
    {"type": "number", "exclusiveMinimum": 0},
)
_CONDITIONS = [
    _request_header("If-Match", "Only if the upload has this ETag, or with * exists."),
    _request_header("If-None-Match", "Only if it does not. * is for a new one."),
]

EXECUTE = _long("Outputs", _documents("ExecuteRequest", _EXAMPLES))
GRADIENT = _long("Outputs", _documents("GradientRequest", _GRADIENT_EXAMPLES))
GRAPH = _long("GraphOutputs", _documents("GraphRequest", _GRAPHS))
CALL = _long("NamedOutputs", _documents("FunctionRequest"))
FUNCTION: Route = {"response_model": None, "responses": {200: _json("Function"), **errors(404, 422)}}
FUNCTION_LIST: Route = {"response_model": None, "responses": {200: _json("FunctionList"), **errors()}}
EXPLAIN = _route(
    {200: _json("Explanation", also={MSGPACK: {"schema": ref("Explanation")}}), **errors(*_WITH_BODY, 406)},
    _documents("GraphRequest", _GRAPHS),
)
STATS = _survey("Stats", "SurveyPlace", {"file": "scores.npy"})
DIFF = _survey("Diff", "DiffRequest", {"a": {"file": "scores.npy"}, "b": {"ref": "scores"}})
STREAM = _computing(
    "Outputs",
    _BINARY,
    schemas.argument_properties() | schemas.properties(TensorLayout) | schemas.properties(ReplyQuery),
)
UPLOAD = _route(
    {
        200: _json("Description", "Replaced") | _E_TAG,
        201: _json("Description", "Created") | _E_TAG,
        **errors(*_WITH_BODY, 412, 507),
    },
    _documents("Tensor", {"scores": {"value": _SCORES}}) | _BINARY,
    [*_query(schemas.properties(TensorLayout)), *_CONDITIONS],
)
DESCRIPTION = _route({200: _json("Description"), **errors(400, 404, 413, 422, 503, 504)})
UPLOAD_DESCRIPTION = _route(
    DESCRIPTION["responses"] | {200: _json("Description") | _E_TAG, 304: _NOT_MODIFIED, 412: {}}, None, _CONDITIONS
)
DOWNLOAD = _route(
    {200: _tensors("OutputTensor") | _E_TAG, 304: _NOT_MODIFIED, **errors(400, 404, 406, 412, 413, 422, 503, 504)},
    parameters=[*_query(schemas.properties(DownloadQuery)), *_CONDITIONS],
)
DELETION = _route(errors(400, 404, 412, 422, 503, 504), parameters=_CONDITIONS)
INFER = _route(
    {200: _json("InferenceReply", also=_RAW), **errors(*_WITH_BODY)},
    {JSON: {"schema": ref("InferenceRequest"), "example": _INFERENCE}},
    [_MODEL, _HEADER_LENGTH],
)
HEALTH: Route = {"response_model": None, "responses": {200: _json("Health")}}
READINESS: Route = {"response_model": None, "responses": {200: _json("Health"), 503: {}}}
METRICS = _route({200: {"description": "OK", "content": {"text/plain": {"schema": TEXT}}}, **errors()})


def document(app: FastAPI, functions: Iterable[Function] = ()) -> dict[str, Any]:
    found = get_openapi(
        title=app.title,
        version=app.version,
        description=app.description,
        routes=app.routes,
        license_info={"name": "Apache-2.0", "identifier": "Apache-2.0"},
    )
    components = found["components"]
    components["schemas"] |= schemas.components()
    components |= {
        "responses": {},
        "parameters": {"RequestTimeout": _TIMEOUT},
        "headers": _HEADERS,
        "examples": {op.name: {"summary": op.name, "value": example_request(op)} for op in OPS},
        "securitySchemes": {
            "apiKey": {"type": "http", "scheme": "bearer", "description": "If --api-key or --keys is set."}
        },
    }
    for path, operations in found["paths"].items():
        for operation in operations.values():
            _complete(path, operation, components["responses"])
    any_call = found["paths"]["/v1/functions/{function}"]["post"]
    found["paths"] |= {f"/v1/functions/{each.name}": {"post": operation_of(each, any_call)} for each in functions}
    return found


def _complete(path: str, operation: dict[str, Any], shared_responses: dict[str, Any]) -> None:
    operation["security"] = [] if is_open(path) else [{"apiKey": []}, {}]
    for parameter in operation.get("parameters", []):
        if parameter.get("in") == "path":
            parameter["example"] = _PATH_EXAMPLES[parameter["name"]]
    responses = operation["responses"] = dict(sorted(operation["responses"].items()))
    if is_health(path):
        responses.pop("401", None)
        responses.pop("403", None)
    for status in map(int, responses):
        if status >= 400:
            is_inference = path.startswith("/v2") and status != 431  # that one is sent before the path is known
            name = "Inference" * is_inference + _ERROR_NAMES[status]
            shared_responses[name] = _error(status, is_inference)
            responses[str(status)] = _shared("responses", name)
