"""What `ls`, `stats` and `diff` share."""

import argparse
import json
import math
from collections.abc import Mapping
from typing import Any

from service.cli.flags import CommandError, add_place_options
from service.cli.paths import FILE
from service.cli.places import Place
from service.core.dtypes import Array
from service.core.errors import Refusal, show
from service.storage.listing import Listed, failure
from service.wire.replies import json_number

PATH_FORMS = (
    "a folder, a file or an array in one, here or under s3://. With --url: a path under its --data, or ref:NAME"
)


def add_options(parser: argparse.ArgumentParser) -> None:
    add_place_options(parser, "look at this server's own files and uploads")
    parser.add_argument("--json", dest="as_json", action="store_true", help="print JSON")


async def arrays_under(place: Place, path: str) -> dict[str, Listed]:
    """Finding none is trouble, so that a check of the wrong folder does not pass."""
    if found := await place.under(path):
        return found
    raise CommandError(f"There are no arrays in {show(path)}.")


def label(name: str, path: str) -> str:
    """An array that is all of its path has no name within it."""
    return name or path.removeprefix(FILE).rstrip("/").rpartition("/")[2]


def size_of(array: Listed) -> int:
    return math.prod(array.entry["shape"]) if array.is_readable else 0


def reason_for(refusal: Refusal) -> str:
    """Why an array is skipped. A fault that is not that array's own is raised again."""
    detail: str = failure("", refusal).entry["detail"]
    return detail


def plain(values: Mapping[str, Array]) -> dict[str, Any]:
    return {name: value.tolist() for name, value in values.items()}


def number_text(value: float | None) -> str:
    return "-" if value is None else str(int(value)) if isinstance(value, int) else f"{value:.4g}"


def print_json(document: Any) -> None:
    """Strict JSON, with the API's words for numbers that are not finite."""

    def strict(value: Any) -> Any:
        if isinstance(value, dict):
            return {key: strict(each) for key, each in value.items()}
        if isinstance(value, list):
            return list(map(strict, value))
        return json_number(value) if isinstance(value, float) else value

    print(json.dumps(strict(document)))
