"""The JSON Schemas of bodies and queries. Those of requests come from the models that validate them."""

from functools import cache
from typing import Any

from pydantic import BaseModel, Field
from pydantic.json_schema import models_json_schema

from service.api.problems import CODES
from service.calls.all_ops import OPS, describe_argument
from service.calls.registry import ARGUMENT_FIELDS
from service.core import labels
from service.core.calendars import CALENDARS
from service.core.dtypes import DTYPES, name_of
from service.core.fields import NON_FINITE, Model
from service.core.specs import MAX_RANK
from service.graph.leaves import LONGEST_TEXT
from service.wire.functions import FunctionRequest
from service.wire.inference import InferenceInput, InferenceOutputRequest, InferenceRequest
from service.wire.queries import ReplyQuery
from service.wire.requests import ExecuteRequest, GradientRequest, GraphRequest, StepRequest, WantsLabels
from service.wire.surveys import DiffRequest, SurveyPlace
from service.wire.tensors import FileReference, LabelledTensor, Slice, TensorLayout, UploadReference

Schema = dict[str, Any]

TEXT: Schema = {"type": "string"}
SHAPE: Schema = {"type": "array", "items": {"type": "integer", "format": "int64", "minimum": 0}, "maxItems": MAX_RANK}
BYTES: Schema = {"type": "string", "format": "binary"}
_COUNT: Schema = {"type": "integer", "format": "int64"}
_SCALARS = [{"type": "number"}, {"type": "boolean"}]
_NAMES: Schema = {"type": "array", "items": {"anyOf": [TEXT, {"type": "null"}]}}
_COORDINATE: Schema = {"anyOf": [{"type": "number"}, TEXT]}
_CALENDAR: Schema = TEXT | {"description": "The CF calendar of its times.", "examples": list(CALENDARS)}


class NoQuery(Model):
    pass


class PageQuery(Model):
    """The query of a listing."""

    after: str = Field("", description="List only the names after this one: the `next` of the page before.")
    prefix: str = Field("", description="List only the names that start with this.")
    limit: int = Field(1000, ge=1, le=10_000, description="The most entries in a page.")


class DownloadQuery(Model):
    slice: Slice = None
    labels: WantsLabels = False


_MATCHES = "If an input has {n} in its name: each match, in natural order."


def ref(name: str) -> Schema:
    return {"$ref": f"#/components/schemas/{name}"}


def array(items: Schema, **more: Any) -> Schema:
    return {"type": "array", "items": items, **more}


def named(values: Schema) -> Schema:
    return {"type": "object", "additionalProperties": values}


def record(required: dict[str, Schema], optional: dict[str, Schema] | None = None, **more: Any) -> Schema:
    return {"type": "object", "properties": required | (optional or {}), "required": list(required), **more}


def _plain(schema: Any) -> Any:
    """Without titles, nulls and defaults: generators would make a field with a default a required one."""
    if isinstance(schema, list):
        return list(map(_plain, schema))
    if not isinstance(schema, dict):
        return schema
    plain = {key: _plain(value) for key, value in schema.items() if key not in ("title", "default")}
    if "anyOf" in plain:
        choices = [choice for choice in plain.pop("anyOf") if choice != {"type": "null"}]
        choices = [inner for choice in choices for inner in choice.get("anyOf", [choice])]
        plain |= choices[0] if len(choices) == 1 else {"anyOf": choices}
    return plain


@cache
def _model_schemas() -> dict[str, Schema]:
    models: list[type[BaseModel]] = [
        TensorLayout,
        PageQuery,
        DownloadQuery,
        ReplyQuery,
        *{op.arguments: 0 for op in OPS},
    ]
    models += LabelledTensor, UploadReference, FileReference, SurveyPlace, DiffRequest
    models += ExecuteRequest, GradientRequest, GraphRequest, StepRequest, FunctionRequest
    models += InferenceRequest, InferenceInput, InferenceOutputRequest
    _, schema = models_json_schema([(model, "validation") for model in models], ref_template=ref("{model}")["$ref"])
    definitions: dict[str, Schema] = _plain(schema["$defs"])
    return definitions


def properties(model: type[Model]) -> dict[str, Schema]:
    found: dict[str, Schema] = _model_schemas()[model.__name__]["properties"]
    return found


def _request(model: type[Model], **shared: Schema) -> Schema:
    """A model's schema, with one of `shared`, or else a reference, for each field that is `documented_as` a name."""

    def filled(schema: Any) -> Any:
        if not isinstance(schema, dict):
            return schema
        rest = {key: filled(value) for key, value in schema.items() if key != "placeholder"}
        if not (name := schema.get("placeholder")):
            return rest
        return shared[name] | rest if name in shared else ref(name)

    found: Schema = filled(_model_schemas()[model.__name__])
    return found


def _with_arguments(request: Schema) -> Schema:
    """They go before `store`, as a generated constructor may take its fields in this order."""
    fields = list(request["properties"].items())
    at = list(request["properties"]).index("store")
    return request | {"properties": dict(fields[:at]) | argument_properties() | dict(fields[at:])}


def argument_properties() -> dict[str, Schema]:
    """Every op's arguments in one struct, which is what typed clients want. The catalogue has each op's own."""
    merged = {}
    for name in ARGUMENT_FIELDS.names:
        own = [properties(op.arguments)[name] for op in OPS if name in op.arguments.fields.names]
        choices = [choice for schema in own for choice in schema.get("anyOf", [schema])]
        types = [{key: value for key, value in choice.items() if key != "description"} for choice in choices]
        distinct = [each for index, each in enumerate(types) if each not in types[:index]]
        merged[name] = _plain({"anyOf": distinct, "description": describe_argument(name)})
    return merged


def _label_properties() -> dict[str, Schema]:
    """Of an output, if the request asks for them."""
    return {"dimensionNames": _NAMES, "coordinates": ref("Coordinates"), "units": TEXT, "calendar": _CALENDAR}


def _bodies(suffix: str, data_in: Schema, data_out: Schema) -> dict[str, Schema]:
    """The schemas that differ between JSON and msgpack, which is in how a tensor's data is written."""
    operand = {"anyOf": [ref(f"Tensor{suffix}"), ref("UploadReference"), ref("FileReference"), ref("Element")]}
    text = TEXT | {"maxLength": LONGEST_TEXT, "description": "For an argument, such as a selection's bound."}
    graph_input = {"anyOf": [*operand["anyOf"], text, array(ref("Element"), description="A vector.")]}
    output = ref(f"OutputTensor{suffix}")
    tensor = _request(LabelledTensor, Data=data_in)
    schemas = {
        "Tensor": tensor,
        "OutputTensor": record(
            {"dtype": ref("DType"), "shape": SHAPE},
            {
                "data": data_out,
                "ref": TEXT | {"description": "In place of data, the upload that it was stored as."},
                **_label_properties(),
                "hasMissingValues": {"type": "boolean", "description": "From a function, with labels. Absent: false."},
                "isFromSearch": {"type": "boolean", "description": "From a function, with labels. Absent: false."},
            },
            additionalProperties=False,
        ),
        "ExecuteRequest": _with_arguments(_request(ExecuteRequest, Operand=operand)),
        "GradientRequest": _with_arguments(_request(GradientRequest, Operand=operand)),
        "GraphRequest": _request(GraphRequest, GraphInput=graph_input),
        "Argument": {"anyOf": [tensor | {"required": []}, *operand["anyOf"][1:3], *_SCALARS, TEXT, array({})]},
        "FunctionRequest": _request(FunctionRequest, Argument=ref(f"Argument{suffix}")),
        "Outputs": record({"outputs": array(output)}),
        "NamedOutputs": record({"outputs": named(output)}),
        "GraphOutputs": record(
            {},
            {
                "outputs": named(output) | {"description": "Unless an input has {n} in its name."},
                "matches": array(record({"name": TEXT, "outputs": named(output)}), description=_MATCHES),
            },
        ),
    }
    return {name + suffix: schema for name, schema in schemas.items()}


def _inference(listed: Schema) -> dict[str, Schema]:
    typed = {"name": TEXT, "datatype": TEXT, "shape": array(_COUNT)}
    parameters = {"type": "object", "additionalProperties": {"anyOf": [TEXT, *_SCALARS]}}
    output = record(typed, {"data": array(ref("Element")), "parameters": parameters})
    return {
        "InferenceInput": _request(InferenceInput, Shape=SHAPE, Listed=listed, Parameters=parameters),
        "InferenceOutputRequest": _request(InferenceOutputRequest, Parameters=parameters),
        "InferenceRequest": _request(InferenceRequest, Parameters=parameters),
        "InferenceReply": record({"model_name": TEXT, "model_version": TEXT, "outputs": array(output)}, {"id": TEXT}),
        "InferenceError": record({"error": TEXT}),
        "ServerMetadata": record({"name": TEXT, "version": TEXT, "extensions": array(TEXT)}),
        "RepositoryIndex": array(record({"name": TEXT, "version": TEXT, "state": TEXT, "reason": TEXT})),
        "ModelReadiness": record({"name": TEXT, "ready": {"type": "boolean"}}),
        "ModelMetadata": record(
            {"name": TEXT, "versions": array(TEXT), "platform": TEXT}
            | {"inputs": array(record(typed)), "outputs": array(record(typed))}
        ),
    }


def _surveys() -> dict[str, Schema]:
    left_out = {"leftOut": array(TEXT, description="The arrays of text beside the numbers, which are not read.")}
    counts = dict.fromkeys(("zeros", "nans", "infinities"), _COUNT)
    finite = {"anyOf": [ref("Element"), {"type": "null"}], "description": "Of the finite values, if there are any."}
    placeholder = {"type": "boolean", "description": "It is a scalar that only describes a projection or a mesh."}
    return {
        "SurveyPlace": _request(SurveyPlace),
        "DiffRequest": _request(DiffRequest),
        "ArrayStats": record(
            {"name": TEXT, "dtype": ref("DType"), "shape": SHAPE, **counts, "histogram": array(_COUNT)}
            | dict.fromkeys(("least", "mean", "greatest", "std"), finite),
            {"isPlaceholder": placeholder},
        ),
        "Stats": record(
            {"arrays": array(ref("ArrayStats")), "skipped": array(record({"name": TEXT, "detail": TEXT}))}, left_out
        ),
        "ArrayDiff": record(
            {"name": TEXT, "verdict": TEXT | {"enum": ["equal", "close", "different", "skipped"]}},
            {
                "names": array(TEXT, description="In A and in B, if stripPrefix has paired two names."),
                "differing": _COUNT | {"description": "How many values are past the tolerance."},
                "largest": ref("Element"),
                "at": SHAPE | {"description": "Where in A the largest difference is."},
                "relativeError": ref("Element"),
                "onlyIn": TEXT | {"enum": ["A", "B"]},
                "shapes": array(SHAPE),
                "dtypes": array(ref("DType")),
                "units": array(TEXT),
                "dimensionNames": array(_NAMES),
                "coordinates": record({"axis": TEXT, "position": _COUNT, "values": array(_COORDINATE)}),
                "detail": TEXT | {"description": "Why it was skipped, or that its text differs."},
            },
        ),
        "Diff": record({"arrays": array(ref("ArrayDiff"))}),
    }


def components() -> dict[str, Schema]:
    nested = array({"anyOf": [ref("Element"), {"type": "null", "description": "NaN, among floats."}, array({})]})
    listed = [*_SCALARS, nested | {"description": "Flat, or nested to any depth."}]
    listed.append(array({"anyOf": [TEXT, {"type": "null"}]}, description="For the dtype text."))
    text = [TEXT, {"type": "null"}]
    flat = "Flat, in C order. For the dtype text, each is text or null."
    raw = BYTES | {"description": "Little-endian, in C order."}
    base64 = {"type": "string", "contentEncoding": "base64"}
    explained = named(
        record(
            {"dtype": ref("DType"), "shape": array(_COUNT, description="-1 depends on the data.")},
            _label_properties(),
        )
    )
    more = {
        "next": TEXT | {"description": "`after` for the next page, if there is one."},
        "unreadable": array(record({"name": TEXT, "detail": TEXT}, {"holdsText": {"type": "boolean"}})),
    }
    return {
        "OpName": TEXT
        | {"description": "An op's name or alias, as GET /v1/ops lists them.", "examples": [OPS[0].name]},
        "DType": {"type": "string", "enum": [*map(name_of, DTYPES), labels.TEXT]},
        "Element": {"anyOf": [*_SCALARS, {"type": "string", "enum": list(NON_FINITE)}]},
        "Coordinates": named(array(_COORDINATE))
        | {"description": "For an axis's name, a number or text for each position. Times are ISO 8601 text."},
        "ConditionMap": _model_schemas()["ConditionMap"],
        "RangeMap": _model_schemas()["RangeMap"],
        "UploadReference": _request(UploadReference),
        "FileReference": _request(FileReference),
        "Step": _with_arguments(_request(StepRequest)),
        **_bodies("", {"anyOf": [*listed, base64]}, array({"anyOf": [ref("Element"), *text]}, description=flat)),
        **_bodies("Msgpack", {"anyOf": [BYTES, *listed]}, {"anyOf": [raw, array({"anyOf": text}, description=flat)]}),
        "Description": record(
            {"name": TEXT, "dtype": ref("DType"), "shape": SHAPE},
            {
                "storedDtype": TEXT | {"description": "What the file holds, if that is not `dtype`."},
                "decodedDtype": ref("DType") | {"description": "The dtype that `decode: true` gives."},
                "isFromSearch": {"type": "boolean", "description": "A negative index is a search that found nothing."},
                "hasMissingValues": {
                    "type": "boolean",
                    "description": "Its NaNs are gaps, which reductions leave out.",
                },
                "missingIntegers": {
                    "type": "object",
                    "description": "Which stored values are missing, for integers that are not packed.",
                    "properties": {"values": array(_COUNT), "below": _COUNT, "above": _COUNT},
                },
                "files": _COUNT | {"description": "How many files a pattern joins, if it is more than one."},
                "dimensionNames": _NAMES | {"description": "Each axis's name, or null."},
                "units": TEXT | {"description": "Of the values."},
                "calendar": _CALENDAR,
                "extents": named(array(_COORDINATE)) | {"description": "Each axis's first and last coordinate."},
                "coordinateTypes": named(named(TEXT))
                | {"description": "For each axis whose coordinates are numbers, their dtype and any units."},
                "chunks": SHAPE | {"description": "The shape of a chunk."},
                "fillValue": {
                    "anyOf": [ref("Element"), {"type": "null"}],
                    "description": "What a chunk that was never written reads as.",
                },
                "attributes": {"type": "object", "description": "The array's own. Of a long one, only the length."},
            },
        ),
        "Explanation": record(
            {
                "outputs": explained,
                "passes": named(_COUNT) | {"description": "The most times that any part of each input is read."},
                "memory": _COUNT | {"description": "The most bytes that the work would hold."},
                "bytesRead": _COUNT | {"description": "From the inputs' files. A chunk counts whole, as decoded."},
                "scratch": _COUNT | {"description": "The bytes that the work would write to --scratch."},
                "plan": array({"type": "string"}, description="The stages and the reasons for them, as lines to read."),
            },
            {"matches": array(record({"name": TEXT, "outputs": explained}), description=_MATCHES)},
        ),
        "Function": record(
            {
                "name": TEXT,
                "summary": TEXT,
                "inputs": named(record({"dtype": ref("DType"), "shape": array(_COUNT, description="-1 is any size.")})),
                "parameters": named({"anyOf": [*_SCALARS, TEXT]}) | {"description": "With their defaults."},
                "outputs": array(TEXT),
            }
        ),
        "FunctionList": record({"functions": array(ref("Function"))}),
        "TensorList": record({"tensors": array(ref("Description"))}, more),
        "FileList": record({"files": array(ref("Description"))}, more),
        "Health": record(
            {"status": TEXT}, {name: {"type": "boolean", "description": "Under /v2."} for name in ("live", "ready")}
        ),
        "Problem": record(
            {
                "status": {"type": "integer"},
                "title": TEXT,
                "code": TEXT | {"description": "Stable. Later releases may add more.", "examples": list(CODES)},
                "detail": TEXT,
            },
            {"field": TEXT | {"description": "The field at fault, such as inputs[0].shape."}},
        ),
        **_surveys(),
        **_inference(nested),
    }
