"""What a program can depend on, read from a running server and from the clients' sources."""

import inspect
import re
import subprocess
import sys
from pathlib import Path

import opserve_client
from prometheus_client.parser import text_string_to_metric_families

CLIENTS = Path(__file__).parents[2] / "clients"
METHODS = ("get", "put", "post", "delete")

# Public declarations, up to where their bodies begin. These need no compiler, which `make test` does not have.
DECLARATIONS = {
    "go/*.go": r"^(?:func (?:\(\w+ \*?[A-Z]\w*\) )?[A-Z].*?(?= \{)|type [A-Z]\w+|\t+[A-Z]\w* +[\w\[\]*.]+(?= |$))",
    "java/src/main/java/opserve/*.java": r"^ *(?:public|record [A-Z]\w+(?=.*implements)|static [A-Z]\w+ [a-z]\w+\()"
    r"(?:(?! permits)[^{;=])*",
    "javascript/src/*.ts": r"^(?:export (?:class|function|interface|type) \w+|  (?:async |readonly )?\w+\??(?=[(<:]))",
}


def answer(client, request):
    """What is promised of a reply: all of a result, and an error's status, code and field."""
    reply = client.request(**request)
    if reply.is_success:
        return {"status": reply.status_code, "reply": reply.json() if reply.content else None}
    problem = reply.json()
    return {"status": reply.status_code, "reply": {key: problem[key] for key in ("code", "field") if key in problem}}


def routes(client):
    paths = client.get("/openapi.json").json()["paths"]
    return [
        f"{method.upper()} {path} {name}"
        for path, operations in paths.items()
        for method in METHODS
        if (operation := operations.get(method))
        for name in (operation["operationId"], *(each.get("name", "") for each in operation.get("parameters", [])))
        if name
    ]


def fields(client):
    schemas = client.get("/openapi.json").json()["components"]["schemas"]
    return [f"{name}.{field}" for name, schema in schemas.items() for field in schema.get("properties", ())]


def error_codes(client):
    responses = client.get("/openapi.json").json()["components"]["responses"]
    return [f"{name} {code}" for name, each in responses.items() for code in re.findall(r"- `(\w+)`", str(each))]


def ops(client):
    facts = []
    for op in client.get("/v1/ops").json()["ops"]:
        arguments = op["arguments"].get("properties", {})
        own = [f"name {name}" for name in (*op["aliases"], op["onnxName"], *op["tensorflowNames"]) if name]
        own += [f"family {op['family']} {op['opNum']}", *(f"inputs {count}" for count in op["inputs"]["counts"])]
        own += [f"argument {name} = {schema.get('default')}" for name, schema in arguments.items()]
        facts += [f"{op['name']}: {fact}" for fact in own]
    return facts


def metrics(client):
    families = text_string_to_metric_families(client.get("/metrics").text)
    return [
        f"{family.type} {sample.name} {sorted(sample.labels)}"
        for family in families
        for sample in family.samples
        if sample.name.startswith("opserve_")
    ]


def flags(_):
    def of(command):
        text = subprocess.check_output([sys.executable, "-m", "service", command, "--help"], text=True)
        return re.findall(r"(?:^  |, )(--?[a-z][a-z-]*)", text, re.MULTILINE)

    return [f"{command} {flag}" for command in ("serve", "run", "ops") for flag in of(command)]


def python_client(_):
    facts = []
    for name in opserve_client.__all__:
        owner = getattr(opserve_client, name)
        facts += [name, *(f"{name}.{field}" for field in getattr(owner, "__annotations__", ()))]
        for member, function in inspect.getmembers(owner, inspect.isfunction):
            if member == "__init__" or not member.startswith("_"):
                for place, each in enumerate(inspect.signature(function).parameters.values()):
                    default = "" if each.default is each.empty else f" = {each.default!r}"
                    where = place if each.kind <= each.POSITIONAL_OR_KEYWORD else each.kind.description
                    facts.append(f"{name}.{member}({where}: {each.name}{default})")
    return facts


def other_clients(_):
    return [
        f"{path.parts[len(CLIENTS.parts)]}: {' '.join(declaration.split())}"
        for pattern, public in DECLARATIONS.items()
        for path in sorted(CLIENTS.glob(pattern))
        if not path.name.endswith("_test.go")
        for declaration in re.findall(public, path.read_text(), re.MULTILINE)
    ]


NAMES = {
    each.__name__: each for each in (routes, fields, error_codes, ops, metrics, flags, python_client, other_clients)
}
