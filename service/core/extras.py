"""The optional dependencies."""

from collections.abc import Iterator
from contextlib import contextmanager

from service.core.errors import Refusal


def missing_extra(extra: str, subject: str) -> str:
    return f"{subject} needs opserve's {extra} extra, which is not installed. In the clone: pip install -e '.[{extra}]'"


@contextmanager
def needing(extra: str, subject: str) -> Iterator[None]:
    """Around the imports of an extra."""
    try:
        yield
    except ImportError:
        raise Refusal("unreadable_file", missing_extra(extra, subject)) from None
