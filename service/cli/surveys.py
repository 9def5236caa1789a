"""What `ls`, `stats` and `diff` share."""

import argparse
import asyncio
import json
import math
from collections.abc import Awaitable, Callable, Mapping, Sequence
from functools import partial
from typing import Any

from service.cli.backend import Backend
from service.cli.flags import CommandError, add_backend_options
from service.cli.paths import FILE
from service.cli.terminal import Report, progress_bar
from service.core.dtypes import Array
from service.core.errors import Refusal, show
from service.storage.formats.format import is_for_text
from service.storage.listing import Listed, failure
from service.wire.replies import json_number

Row = dict[str, Any]
Task = Callable[[Report], Awaitable[Row]]

PATH_FORMS = (
    "a folder, a file or an array in one, here or under s3://. With --url: a path under its --data, or ref:NAME"
)


def add_options(parser: argparse.ArgumentParser) -> None:
    add_backend_options(parser, "look at this server's own files and uploads")
    parser.add_argument("--json", action="store_true", help="print JSON")


async def arrays_under(backend: Backend, path: str, with_extents: bool = True) -> dict[str, Listed]:
    """Finding none is trouble, so that a check of the wrong folder does not pass."""
    if found := await backend.under(path, with_extents):
        return found
    raise CommandError(f"There are no arrays in {show(path)}.")


async def run_all(tasks: Sequence[Task], sizes: Sequence[int], concurrency: int) -> list[Row]:
    """A few at a time, under one bar on which each counts by its size."""
    waiting = enumerate(tasks)
    rows = {}
    total = sum(sizes) or 1
    shares = [0.0] * len(tasks)
    done = 0.0

    def advance(index: int, share: float) -> None:
        nonlocal done
        if share > shares[index]:  # a task's second question starts from 0 again
            done += (share - shares[index]) * sizes[index] / total
            shares[index] = share
            report(done)

    async def work() -> None:
        for index, task in waiting:
            rows[index] = await task(partial(advance, index))
            advance(index, 1)

    with progress_bar() as report:
        try:
            async with asyncio.TaskGroup() as group:
                for _ in range(concurrency):
                    group.create_task(work())
        except ExceptionGroup as failures:
            raise failures.exceptions[0] from None
    return [rows[index] for index in range(len(tasks))]


def with_only_numbers(array: Listed) -> Listed:
    """An upload of times or text cannot be summed up or compared, and is skipped as an unreadable one is."""
    if array.entry.get("dtype") != "text":
        return array
    return Listed(array.name, {"detail": f"{show(array.name)} holds times or text, and not numbers."}, False)


def is_text(array: Listed) -> bool:
    """Such as the names of stations. It has no statistics, and is no sign of trouble."""
    return array.entry["dtype"] == "text" if array.is_readable else is_for_text(array.entry["detail"])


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
