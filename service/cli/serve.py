"""`opserve serve`."""

import argparse
from typing import Any

from pydantic import ValidationError

from service.api.telemetry import otel
from service.cli.flags import CommandError, flag_for
from service.cli.importing import importing_quickly
from service.core.extras import require
from service.settings import Settings, shown_default
from service.storage.stores.roots import root_of


def add_arguments(parser: argparse.ArgumentParser) -> None:
    for name, field in Settings.model_fields.items():
        default = shown_default(name)
        options: dict[str, Any] = {"help": f"{field.description} Default: {default}." if default else field.description}
        if field.annotation is bool:
            options |= {"nargs": "?", "const": True}
        elif field.default == []:
            options |= {"action": "append"}
        parser.add_argument(flag_for(name), default=argparse.SUPPRESS, metavar="VALUE", **options)


def handle(flags: argparse.Namespace) -> None:
    given: dict[str, Any] = {
        name: ",".join(value) if isinstance(value, list) else value for name, value in vars(flags).items()
    }
    try:
        settings = Settings(**given)
    except ValidationError as invalid:
        error = invalid.errors()[0]
        subject = f"{flag_for(str(error['loc'][0]))} is {error['input']!r}: " if error["loc"] else ""
        raise CommandError(subject + error["msg"].removeprefix("Value error, ")) from None
    if settings.scheduler:
        require("dask", "--scheduler")
    if fault := otel.fault():
        raise CommandError(fault)
    if settings.data:
        root_of(settings.data, settings.data_auth)  # here, so that what it lacks is said once and in one line

    with importing_quickly():
        from service.api.transport.server import serve  # noqa: PLC0415 - a fault above is said without FastAPI

    serve(settings)
