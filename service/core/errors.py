"""The one exception that reaches a user, and the words used to describe a bad value."""

from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from datetime import date, time

LONGEST_QUOTE = 80


class Refusal(ValueError):  # noqa: N818 - a refusal is an answer, not a fault of ours
    """A request that cannot be served: a stable code, what to do about it, and the field at fault."""

    def __init__(self, code: str, detail: str, field: str | None = None) -> None:
        super().__init__(code, detail, field)
        self.code = code
        self.detail = detail
        self.field = field

    def __str__(self) -> str:
        return self.detail

    def within(self, parent: str, context: str = "") -> "Refusal":
        """The same refusal, seen from the field that holds the faulty one."""
        field = self.field or ""
        joint = "." if parent and field and not field.startswith("[") else ""
        return Refusal(self.code, context + self.detail, parent + joint + field or None)


def shorten(text: str) -> str:
    return text if len(text) <= LONGEST_QUOTE else text[:LONGEST_QUOTE] + "..."


def show(value: object) -> str:
    """Name a value in a message. Containers may hold tensor data, so only their kind is given."""
    match value:
        case None:
            return "nil"
        case bool():
            return str(value).lower()
        case str():
            return repr(shorten(value))
        case int() if value.bit_length() > 10_000:  # which Python may refuse to write out
            return "a number of over 3,000 digits"
        case int() | float():
            return shorten(repr(value))
        case date() | time():  # as TOML has them
            return f"{value} with no quotes"
        case dict():
            return "a map"
        case list() | tuple():
            return "a list"
    return "raw bytes"


def either(choices: Iterable[object]) -> str:
    *others, last = map(str, choices)
    return f"{', '.join(others)} or {last}" if others else last


@contextmanager
def at_field(field: str, context: str = "") -> Iterator[None]:
    try:
        yield
    except Refusal as refusal:
        raise refusal.within(field, context) from None
