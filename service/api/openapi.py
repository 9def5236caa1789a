"""The OpenAPI document. Routes read their bodies themselves, so what they take and give is described here."""

from typing import Any

from fastapi import FastAPI, Response
from fastapi.openapi.utils import get_openapi

from service.api import problems, schemas
from service.api.catalogue import example_request
from service.api.gateway import is_open
from service.api.schemas import BYTES, TEXT, Page, Schema, SliceQuery, ref
from service.ops.registry import OPS
from service.wire.formats import Format
from service.wire.tensors import Layout

Route = dict[str, Any]  # keyword arguments for a route's decorator
Responses = dict[int | str, dict[str, Any]]

JSON, MSGPACK, NPY = Format.JSON.value, Format.MSGPACK.value, Format.NPY.value
_WITH_BODY = (400, 404, 406, 408, 413, 415, 422, 503, 504)


def _error(status: int, media_type: str, schema: str) -> dict[str, Any]:
    meanings = (f"- `{code}`: {kind.meaning}" for code, kind in problems.CODES.items() if kind.status == status)
    retry = {"headers": {"Retry-After": {"description": "Seconds.", "schema": {"type": "integer"}}}}
    return {"description": "\n".join(meanings), "content": {media_type: {"schema": ref(schema)}}} | (
        retry if status == 503 else {}
    )


def errors(*statuses: int) -> Responses:
    return {status: _error(status, problems.MEDIA_TYPE, "Problem") for status in sorted({401, 431, 500, *statuses})}


def inference_errors() -> Responses:
    return {status: _error(status, JSON, "InferenceError") for status in sorted({401, 500, *_WITH_BODY} - {406})}


def _json(schema: str, about: str = "OK") -> dict[str, Any]:
    return {"description": about, "content": {JSON: {"schema": ref(schema)}}}


def _documents(schema: str, examples: dict[str, Any] | None = None) -> dict[str, Any]:
    shown = {"examples": {name: {"value": value} for name, value in examples.items()}} if examples else {}
    return {JSON: {"schema": ref(schema), **shown}, MSGPACK: {"schema": ref(f"{schema}Msgpack")}}


def _tensors(schema: str) -> dict[str, Any]:
    headers = {
        "X-Request-Id": {"description": "The request's own, or a new one.", "schema": TEXT},
        "Server-Timing": {"description": "`queue` and `compute`, in milliseconds.", "schema": TEXT},
    }
    return {"description": "OK", "headers": headers, "content": _documents(schema) | {NPY: {"schema": BYTES}}}


def _query(fields: dict[str, Schema]) -> list[dict[str, Any]]:
    text_forms = {"dimensions": "Axes with commas between them, such as 0,2.", "shape": "Sizes, such as 2,3."}
    text_forms["condition"] = "mode[:value[:eps]], or a condition's JSON."
    return [
        {"name": name, "in": "query", "description": text_forms.get(name, schema.get("description", ""))}
        | {"schema": TEXT if name in text_forms or "anyOf" in schema else schema}
        for name, schema in fields.items()
    ]


def _route(responses: Responses, content: dict[str, Any] | None = None, parameters: list[Any] | None = None) -> Route:
    extra: dict[str, Any] = {"requestBody": {"required": True, "content": content}} if content else {}
    extra |= {"parameters": parameters} if parameters else {}
    return {"response_class": Response, "response_model": None, "responses": responses, "openapi_extra": extra}


def _computing(reply: str, content: dict[str, Any], query: dict[str, Schema] | None = None) -> Route:
    about = "Seconds allowed for the work, if fewer than --timeout."
    timeout = {"name": "Request-Timeout", "in": "header", "description": about}
    timeout_schema = {"schema": {"type": "number", "exclusiveMinimum": 0}}
    return _route(
        {200: _tensors(reply), **errors(*_WITH_BODY)}, content, [*_query(query or {}), timeout | timeout_schema]
    )


def listing(schema: str) -> Route:
    return _route({200: _json(schema), **errors(404, 422)}, parameters=_query(schemas.properties(Page)))


def inference_reply(schema: str, in_path: str | None = None) -> Route:
    return {
        "response_model": None,
        "responses": {200: _json(schema)},
        "openapi_extra": MODEL_IN_PATH if in_path else None,
    }


_EXAMPLES = {op.name: example_request(op) for op in OPS}
_SCORES = {"dtype": "float32", "shape": [2, 3], "data": [1, 2, 3, 0, 0, 5]}
_GRAPH = {
    "inputs": {"x": _SCORES},
    "steps": [
        {"name": "filled", "op": "countNonZero", "inputs": ["x"], "dimensions": [1]},
        {"name": "emptiest", "op": "imin", "inputs": ["filled"]},
    ],
}
_INFERENCE = {"inputs": [{"name": "x", "datatype": "FP32", "shape": [3], "data": [1, 0, 2]}]}
_BINARY = {NPY: {"schema": BYTES}, "application/octet-stream": {"schema": BYTES}}

MODEL_IN_PATH = {
    "parameters": [{"name": "model", "in": "path", "required": True, "schema": TEXT, "example": OPS[0].name}]
}
EXECUTE = _computing("Outputs", _documents("ExecuteRequest", _EXAMPLES))
GRADIENT = _computing("Outputs", _documents("GradientRequest", _EXAMPLES))
GRAPH = _computing("NamedOutputs", _documents("GraphRequest", {"emptiest row": _GRAPH}))
STREAM = _computing("Outputs", _BINARY, schemas.argument_properties() | schemas.properties(Layout))
UPLOAD = _route(
    {200: _json("Description", "Replaced"), 201: _json("Description", "Created"), **errors(*_WITH_BODY, 507)},
    _documents("Tensor", {"scores": _SCORES}) | _BINARY,
    _query(schemas.properties(Layout)),
)
DESCRIPTION = _route({200: _json("Description"), **errors(404, 422)})
DOWNLOAD = _route(
    {200: _tensors("OutputTensor"), **errors(400, 404, 406, 413, 422, 503, 504)},
    parameters=_query(schemas.properties(SliceQuery)),
)
INFER = _route(
    {
        200: {
            "description": "OK",
            "content": _json("InferenceReply")["content"] | {"application/octet-stream": {"schema": BYTES}},
        }
    },
    {JSON: {"schema": ref("InferenceRequest"), "example": _INFERENCE}},
    MODEL_IN_PATH["parameters"],
)
HEALTH: Route = {"response_model": None, "responses": {200: _json("Health")}}
READINESS: Route = {"response_model": None, "responses": {200: _json("Health"), 503: errors(503)[503]}}
METRICS = _route({200: {"description": "OK", "content": {"text/plain": {"schema": TEXT}}}, **errors()})


def document(app: FastAPI) -> dict[str, Any]:
    found = get_openapi(
        title=app.title,
        version=app.version,
        description=app.description,
        routes=app.routes,
        license_info={"name": "Apache-2.0", "identifier": "Apache-2.0"},
    )
    components = found["components"]
    components["schemas"] |= schemas.components()
    components["securitySchemes"] = {
        "apiKey": {"type": "http", "scheme": "bearer", "description": "If --api-key is set."}
    }
    for path, operations in found["paths"].items():
        for operation in operations.values():
            operation["security"] = [] if is_open(path) else [{"apiKey": []}, {}]
    return found
