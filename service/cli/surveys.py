"""What `ls`, `stats` and `diff` share."""

import argparse
import json
from collections.abc import Mapping
from typing import Any

from service.cli.flags import add_backend_options
from service.cli.terminal import say
from service.core.errors import show
from service.core.text import json_number

PATH_FORMS = (
    "a folder, a file or an array in one, here or under s3://. With --url: a path under its --data, or ref:NAME"
)


def add_options(parser: argparse.ArgumentParser) -> None:
    add_backend_options(parser, "look at this server's own files and uploads")
    parser.add_argument("--json", action="store_true", help="print JSON")


def say_what_is_left_out(document: Mapping[str, Any]) -> None:
    for name in document.get("leftOut", ()):
        say(f"left out: {show(name)} holds text")


def number_text(value: float | str | None) -> str:
    """Text is the API's word for a number that is not finite."""
    return "-" if value is None else str(int(value)) if isinstance(value, int) else f"{float(value):.4g}"


def print_json(document: Any) -> None:
    """Strict JSON, with the API's words for numbers that are not finite."""

    def strict(value: Any) -> Any:
        if isinstance(value, dict):
            return {key: strict(each) for key, each in value.items()}
        if isinstance(value, list):
            return list(map(strict, value))
        return json_number(value) if isinstance(value, float) else value

    print(json.dumps(strict(document)))
