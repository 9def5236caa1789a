"""A TOML file of settings, whose faults are told with their line."""

import re
import tomllib
import unicodedata
from bisect import bisect_left
from collections.abc import Sequence
from contextlib import suppress
from pathlib import Path
from typing import Any

from service.core.errors import Refusal


class TomlFile:
    """It may have a byte order mark, and any line endings."""

    def __init__(self, path: Path) -> None:
        self._path = path
        try:
            text = path.read_text("utf-8-sig")
            self.document = tomllib.loads(text)
        except UnicodeDecodeError as error:
            raise self._at(error.object[: error.start].count(b"\n") + 1, "It is not UTF-8. Save it as that.") from None
        except tomllib.TOMLDecodeError as error:
            raise Refusal("invalid_field", f"{path} is not valid TOML: {error}.{_look_alike(text, error)}") from None
        except (RecursionError, ValueError):  # Python's own limits, which tomllib lets through
            raise Refusal("invalid_field", f"{path} has a number too long or a value nested too deeply.") from None
        self._lines = text.split("\n")

    def fault(self, keys: Sequence[str], detail: str) -> Refusal:
        """At the line of a value such as ("search", "files"), or of the table from which it is missing."""
        depth = _depth(self.document, keys)
        end = bisect_left(range(len(self._lines)), True, key=lambda end: _depth(self._up_to(end)[1], keys) == depth)
        return self._at(self._up_to(end - 1)[0] + 1, detail)

    def _up_to(self, end: int) -> tuple[int, dict[str, Any]]:
        """The most lines, up to `end`, that are a document, and that. tomllib tells no positions."""
        for count in range(end, 0, -1):
            with suppress(tomllib.TOMLDecodeError):
                return count, tomllib.loads("\n".join(self._lines[:count]))
        return 0, {}

    def _at(self, line: int, detail: str) -> Refusal:
        return Refusal("invalid_field", f"{self._path}, line {line}: {detail}")


def _look_alike(text: str, error: tomllib.TOMLDecodeError) -> str:
    """Text that is pasted from a web page may have spaces and quotes that only look like TOML's."""
    if not (place := re.search(r"line (\d+), column (\d+)\)$", str(error))):
        return ""
    line, column = map(int, place.groups())
    character = text.split("\n")[line - 1][column - 1 : column]
    return "" if character.isascii() else f" The character there is {unicodedata.name(character, ascii(character))}."


def _depth(table: Any, keys: Sequence[str]) -> int:
    """How many of the keys can be followed."""
    if keys and isinstance(table, dict) and keys[0] in table:
        return 1 + _depth(table[keys[0]], keys[1:])
    return 0
