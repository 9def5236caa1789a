"""Who asks, and what they may do."""

from dataclasses import dataclass

ALL = "*"


@dataclass(frozen=True, slots=True)
class Caller:
    """Any caller may compute on what it sends. It has no other right unless one is given here."""

    name: str = ""  # of its entry in --keys
    files: tuple[str, ...] = ()  # paths under --data, with all that is in them. "" is the whole of it.
    uploads: str | None = None  # how the names start that it may read and write
    functions: frozenset[str] = frozenset()
    metrics: bool = False

    def may_call(self, function: str) -> bool:
        return function in self.functions or ALL in self.functions


OWNER = Caller(files=("",), uploads="", functions=frozenset([ALL]), metrics=True)  # has --api-key, or needs no key
STRANGER = Caller()  # has shown no key, on a route that is open to all
