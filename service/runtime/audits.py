"""Checks that take all of a request's reads into account, such as a checksum, wherever those reads are made.

A reader tells its `Audit` what it found. A cluster's worker has a stand-in for the audit, which only notes that. The
notes come back with the task's result, and are judged by the real one before the result is used.
"""

import secrets
from abc import ABC, abstractmethod
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from contextvars import ContextVar
from dataclasses import dataclass
from typing import Any, Generic, NamedTuple, TypeVar
from weakref import WeakValueDictionary

Findings = TypeVar("Findings")


class Note(NamedTuple):
    """What one read on a worker found."""

    audit: bytes
    findings: Any


_sent: "WeakValueDictionary[bytes, Audit[Any]]" = WeakValueDictionary()
_notes: ContextVar[list[Note]] = ContextVar("notes")


class Audit(ABC, Generic[Findings]):
    """It stays on the server. Pickling it gives its stand-in."""

    @abstractmethod
    def judge(self, findings: Findings) -> None:
        """Refuse, if this read and those before it cannot all be right. Safe to call from several threads at once."""

    def judge_from_worker(self, findings: Findings) -> None:
        self.judge(findings)

    def __reduce__(self) -> tuple[Any, ...]:
        token = secrets.token_bytes()
        _sent[token] = self
        return _StandIn, (token,)


@dataclass
class _StandIn:
    token: bytes

    def judge(self, findings: Any) -> None:
        _notes.get().append(Note(self.token, findings))


@contextmanager
def taking_notes() -> Iterator[list[Note]]:
    """On a worker."""
    notes: list[Note] = []
    before = _notes.set(notes)
    try:
        yield notes
    finally:
        _notes.reset(before)


def judge_notes(notes: Iterable[Note]) -> None:
    """On the server."""
    for token, findings in notes:
        _sent[token].judge_from_worker(findings)
