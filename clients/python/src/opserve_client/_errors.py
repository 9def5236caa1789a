"""A reply that is not a success, as an exception, and the one warning."""

import sys
import warnings
from dataclasses import astuple, dataclass
from typing import Any

import httpx


@dataclass(eq=False)
class OpserveError(Exception):
    """The server refused a request. `code` is None if the reply came from something else, such as a proxy."""

    status: int
    title: str
    detail: str
    code: str | None = None
    field: str | None = None
    request_id: str | None = None

    def __str__(self) -> str:
        where = f" at {self.field}" if self.field else ""
        return f"{self.status} {self.code or self.title}{where}: {self.detail}"

    def __reduce__(self) -> tuple[Any, ...]:
        return type(self), astuple(self)


def error_in(problem: Any, status: int, reply: httpx.Response) -> OpserveError:
    title, detail, code = problem["title"], problem["detail"], problem["code"]
    return OpserveError(status, title, detail, code, problem.get("field"), reply.headers.get("x-request-id"))


def error_of(reply: httpx.Response) -> OpserveError:
    try:
        return error_in(reply.json(), reply.status_code, reply)
    except (ValueError, KeyError, TypeError):
        page, request_id = " ".join(reply.text[:500].split()), reply.headers.get("x-request-id")
        return OpserveError(reply.status_code, reply.reason_phrase, page, request_id=request_id)


class OpserveWarning(UserWarning):
    """A listing has left out an array that the server cannot read."""


def warn(text: str) -> None:
    """As from the line that called the client."""
    level = 1
    while sys._getframe(level - 1).f_globals.get("__package__") == __package__:
        level += 1
    warnings.warn(text, OpserveWarning, stacklevel=level)
