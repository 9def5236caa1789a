import json
import re
from pathlib import Path

import pytest
from fastapi.openapi.models import OpenAPI
from jsonschema_rs import Draft202012Validator

from service.api.problems import CODES
from service.calls.all_ops import OPS

DOCUMENT = json.loads((Path(__file__).parents[2] / "openapi/openapi.json").read_text())
OPERATIONS = [operation for operations in DOCUMENT["paths"].values() for operation in operations.values()]
JSON = "application/json"


def maps_in(value):
    if isinstance(value, dict):
        yield value
    for inner in value.values() if isinstance(value, dict) else value if isinstance(value, list) else ():
        yield from maps_in(inner)


def resolved(value):
    if "$ref" not in value:
        return value
    _, _, kind, name = value["$ref"].split("/")
    return DOCUMENT["components"][kind][name]


def conforms(value, schema):
    return Draft202012Validator(schema | {"components": DOCUMENT["components"]}).is_valid(value)


def test_the_served_document_is_the_committed_one(client):
    assert client.get("/openapi.json").json() == DOCUMENT, "Run make generate."
    assert OpenAPI.model_validate(DOCUMENT).openapi.startswith("3.1")


def test_components_and_references_match_up():
    components = DOCUMENT["components"]
    defined = {
        f"#/components/{kind}/{name}" for kind in components.keys() - {"securitySchemes"} for name in components[kind]
    }
    assert {each["$ref"] for each in maps_in(DOCUMENT) if "$ref" in each} == defined


def test_every_field_has_a_type():
    for owner in maps_in(DOCUMENT["components"]["schemas"]):
        for name, schema in owner.get("properties", {}).items():
            assert schema.keys() & {"type", "anyOf", "$ref"}, name
            assert schema.get("items") != {}, name


def test_operations_have_unique_names_and_share_their_errors():
    assert len({operation["operationId"] for operation in OPERATIONS}) == len(OPERATIONS)
    errors = [reply for each in OPERATIONS for status, reply in each["responses"].items() if int(status) >= 400]
    assert all("$ref" in reply for reply in errors)
    described = {code for reply in errors for code in re.findall(r"- `(\w+)`", resolved(reply)["description"])}
    assert described == set(CODES) - {"method_not_allowed"}


@pytest.mark.parametrize("path", ["/v1/execute", "/v1/gradient", "/v1/graph", "/v2/models/{model}/infer"])
def test_examples_fit_their_schemas_and_succeed(client, path):
    operation = DOCUMENT["paths"][path]["post"]
    request, reply = operation["requestBody"]["content"][JSON], operation["responses"]["200"]["content"][JSON]
    examples = (
        [request["example"]] if "example" in request else [resolved(x)["value"] for x in request["examples"].values()]
    )
    for example in examples:
        assert conforms(example, request["schema"]), example
        answer = client.post(path.format(model=operation["parameters"][0].get("example")), json=example)
        assert answer.status_code == 200, answer.text
        assert conforms(answer.json(), reply["schema"]), example


def test_every_op_has_an_example_and_model_metadata(client):
    for op in OPS:
        assert DOCUMENT["components"]["examples"][op.name]["value"]["op"] == op.name
        assert conforms(client.get(f"/v2/models/{op.name}").json(), {"$ref": "#/components/schemas/ModelMetadata"})


def test_the_docs_page_loads_only_our_own_files(client):
    addresses = re.findall(r"""(?:src=|href=|url: )["']([^"']+)""", client.get("/docs").text)
    assert len(addresses) >= 3
    for address in addresses:
        assert re.match(r"/\w", address)
        assert client.get(address).status_code == 200
