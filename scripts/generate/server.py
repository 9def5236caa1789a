"""The server's routes, fields, errors, settings and metrics."""

from functools import cache
from typing import Any

from prometheus_client.metrics import MetricWrapperBase

from scripts.generate.markdown import code, plain, table
from service.api.app import create_app
from service.api.problems import CODES
from service.api.telemetry import metrics
from service.cli.flags import flag_for
from service.settings import Settings, shown_default


@cache
def document() -> dict[str, Any]:
    return create_app(Settings.model_construct()).openapi()


def route_table(*prefixes: str) -> str:
    rows = [
        (code(f"{method.upper()} {path}"), operation["description"].partition("\n\n")[0].replace("\n", " "))
        for path, operations in document()["paths"].items()
        if path.startswith(prefixes)
        for method, operation in operations.items()
    ]
    return table(["Route", "Does or gives"], rows)


def field_table(schema: str) -> str:
    """Of the fields that have a description, of their own or by reference."""
    schemas = document()["components"]["schemas"]
    rows = []
    for name, field in schemas[schema]["properties"].items():
        referred = schemas.get(field.get("$ref", "").rpartition("/")[2], {})
        if about := (referred | field).get("description"):
            choices = f" One of {code(*field['enum'])}." if "enum" in field else ""
            rows.append((code(name), plain(about) + choices))
    return table(["Field", "Meaning"], rows)


def error_table() -> str:
    return table(["Status", "Code", "When"], [(kind.status, code(name), kind.meaning) for name, kind in CODES.items()])


def setting_table() -> str:
    rows = [
        (code(flag_for(name)), shown_default(name) or "", field.description)
        for name, field in Settings.model_fields.items()
    ]
    return table(["Flag", "Default", "Meaning"], rows)


def metric_table() -> str:
    found = [value for value in vars(metrics).values() if isinstance(value, MetricWrapperBase)]
    rows = [
        (
            code(each._name + "_total" * (each._type == "counter")),
            each._type,
            code(*each._labelnames),
            each._documentation,
        )
        for each in found
    ]
    return table(["Metric", "Type", "Labels", "Meaning"], rows)
