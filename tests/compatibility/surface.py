"""What a program can depend on, read from a running server, the command and the Python client."""

import inspect
import io
import re
from contextlib import redirect_stdout, suppress
from unittest import mock

import opserve_client
from prometheus_client.parser import text_string_to_metric_families

from service.cli.main import main

METHODS = ("get", "put", "post", "delete")


def answer(client, request):
    """What is promised of a reply: all of a result, and an error's status, code and field."""
    reply = client.request(**request)
    if reply.is_success:
        document = reply.json() if reply.content else None
        if request["url"] == "/v1/explain":  # the rest of it describes a plan, which may improve
            document = {"outputs": document["outputs"]}
        return {"status": reply.status_code, "reply": document}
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
        printed = io.StringIO()
        with mock.patch("sys.argv", ["opserve", command, "--help"]), redirect_stdout(printed), suppress(SystemExit):
            main()
        return re.findall(r"(?:^  |, )(--?[a-z][a-z-]*)", printed.getvalue(), re.MULTILINE)

    commands = ("serve", "run", "eval", "ls", "stats", "diff", "ops")
    return [f"{command} {flag}" for command in commands for flag in of(command)]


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


NAMES = {each.__name__: each for each in (routes, fields, error_codes, ops, metrics, flags, python_client)}
