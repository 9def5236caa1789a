"""Where the parts of an expression's text begin and end."""

import re
from collections.abc import Iterator

_STRING = re.compile(r""" "(?:[^"\\]|\\.)*"? | '(?:[^'\\]|\\.)*'? """, re.VERBOSE | re.DOTALL)
_ASSIGNMENT = re.compile(r"(?<![=!<>])=(?!=)")
_PART = re.compile(r"[^;\s][^;]*")
_PART_OR_LINE = re.compile(r"(?=[^;\s])(?:[-+*/%@&|~<>=]\s*|[^;\r\n])+")  # a line that ends in an operator goes on


def without_strings(text: str) -> str:
    """Of the same length."""
    return _STRING.sub(lambda found: "_" * len(found[0]), text)


def parts_of(text: str) -> list[tuple[int, int]]:
    """A semicolon ends a part. So does a line break, but only in a text that names values, and outside brackets."""
    outline = "".join(_outside_brackets(without_strings(text)))
    pattern = _PART_OR_LINE if _ASSIGNMENT.search(outline) else _PART
    return [found.span() for found in pattern.finditer(outline)]


def _outside_brackets(text: str) -> Iterator[str]:
    depth = 0
    for character in text:
        depth += (character in "([{") - (character in ")]}")
        yield "_" if depth > 0 else character
