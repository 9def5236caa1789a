"""Values written as text: JSON, and the forms used in queries, flags and inference parameters."""

import json
import math
import re
from collections.abc import Callable, Iterable
from typing import Any

from service.core.errors import Refusal, shorten, show
from service.core.names import Names

LONGEST_KEY = 1024  # bytes of a key that is a bin

_WORDS = Names(
    {"true": True, "false": False, "nan": math.nan}
    | {sign + word: float(sign + word) for sign in ("", "+", "-") for word in ("inf", "infinity")}
)
_INTEGER = re.compile(r"[+-]?[0-9]{1,300}")
_DECIMAL = re.compile(r"[+-]?([0-9]+(\.[0-9]*)?|\.[0-9]+)([eE][+-]?[0-9]+)?")


def unique_keys(pairs: Iterable[tuple[Any, Any]]) -> dict[Any, Any]:
    """Build a map. Parsers let the last of two equal keys win, which would be a silent guess."""
    found = {}
    for key, value in pairs:
        if type(key) is memoryview and len(key) <= LONGEST_KEY:
            key = bytes(key)
        if type(key) not in (str, bytes):
            raise Refusal("invalid_field", "A map has a key that is not a field's name. Keys are str or bin.")
        if key in found:
            name = key if isinstance(key, str) else key.decode(errors="replace")
            raise Refusal("duplicate_field", f"{show(name)} is given twice. Keep one.", shorten(name))
        found[key] = value
    return found


def _finite(digits: str) -> float:
    if math.isinf(value := float(digits)):
        raise Refusal("invalid_field", 'A number is beyond float64\'s range. Write an infinity as "Infinity".')
    return value


def read_json(text: str | bytes | bytearray, integer: Callable[[str], Any] | None = None) -> Any:
    try:
        return json.loads(text, object_pairs_hook=unique_keys, parse_float=_finite, parse_int=integer)
    except Refusal:
        raise
    except RecursionError:
        raise Refusal("malformed_body", "The JSON is nested too deeply to be a request.") from None
    except UnicodeDecodeError:
        raise Refusal("malformed_body", "This is not JSON text. For msgpack, say so in Content-Type.") from None
    except json.JSONDecodeError as error:
        raise Refusal("malformed_body", f"This is not valid JSON. {error}.") from None
    except ValueError:  # Python's limit on the length of an integer
        raise Refusal("malformed_body", "A number has too many digits for any dtype.") from None


def read_scalar(text: str) -> bool | int | float | str:
    """The bool or number that the text spells, else the text itself."""
    text = text.strip()
    if _INTEGER.fullmatch(text):
        return int(text)
    if _DECIMAL.fullmatch(text):
        return _finite(text)
    word = _WORDS.get(text)
    return text if word is None else word


def read_list(text: str) -> list[bool | int | float | str]:
    """Comma-separated scalars, with or without the brackets that Python prints around a shape."""
    text = text.strip()
    if text[:1] + text[-1:] in ("[]", "()"):
        text = text[1:-1].strip().removesuffix(",")
    return [_read_item(item.strip()) for item in text.split(",")] if text else []


def _read_item(text: str) -> bool | int | float | str:
    """A name may be in the quotes that JSON or Python puts around it."""
    is_quoted = len(text) > 1 and text[0] == text[-1] and text[0] in "'\""
    return text[1:-1] if is_quoted else read_scalar(text)


def json_number(value: float) -> float | str:
    return value if math.isfinite(value) else json.dumps(value)
