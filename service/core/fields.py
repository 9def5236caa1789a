"""The pydantic base that every request model shares, and its strict scalar types."""

import math
import sys
from collections.abc import Callable, Iterable, Mapping
from functools import cache, cached_property
from typing import Annotated, Any, ClassVar, Literal, Self

from pydantic import BaseModel, ConfigDict, PlainValidator, ValidationError, ValidationInfo, WithJsonSchema
from pydantic.alias_generators import to_camel

from service.core.errors import Refusal, either, shorten, show
from service.core.names import Names, simplify

NON_FINITE = {"NaN": math.nan, "Infinity": math.inf, "-Infinity": -math.inf}
NonFinite = Literal["NaN", "Infinity", "-Infinity"]

# What other libraries call our fields: too far from ours in spelling for a fuzzy match.
_FOREIGN_FIELDS = Names[tuple[str, ...]](
    dict.fromkeys(("axis", "axes", "dim", "dims"), ("dimensions", "permutation"))
    | dict.fromkeys(("ddof", "correction", "unbiased"), ("biasCorrected",))
    | dict.fromkeys(("tensor", "tensors", "x"), ("inputs",))
    | {"where": ("condition",), "k": ("offset",), "values": ("data",), "threshold": ("value",), "dtype": ("datatype",)}
)

MOST_LISTED = 16  # fields in one message


class Fields:
    """The fields that a map may have, and how to read one whatever its keys' spelling."""

    def __init__(self, names: Iterable[str], other_names: Mapping[str, str] | None = None) -> None:
        self.names = list(dict.fromkeys(names))
        self._meanings = Names({name: name for name in self.names} | dict(other_names or {}))

    def read(self, raw: object) -> dict[str, Any]:
        """The map under our own spellings, without the fields that are nil or empty text."""
        if not isinstance(raw, dict):
            hint = " In Rust, write structs with rmp_serde::to_vec_named." if isinstance(raw, list) else ""
            detail = f"Expected a map with the fields {', '.join(self.names)}, but got {show(raw)}.{hint}"
            raise Refusal("invalid_field", detail)
        exact = self._meanings.exact
        seen, present = set(), {}
        for key, value in raw.items():
            name = exact.get(key) or self._meaning(key)
            if name in seen:
                raise Refusal("duplicate_field", f"{name} is given under two spellings. Keep one.", name)
            seen.add(name)
            if value is not None and (type(value) is not str or value.strip()):
                present[name] = value
        return present

    def blank(self, raw: Any) -> set[str]:
        """The fields of a map that `read` leaves out."""
        return set(map(self._meaning, raw)) - self.read(raw).keys()

    def meaning(self, key: str) -> str | None:
        return self._meanings.get(key)

    def nearest(self, key: str) -> str | None:
        foreign = [name for name in _FOREIGN_FIELDS.get(key) or () if name in self.names]
        return next(iter(foreign or self._meanings.nearest(key, 1, cutoff=0.8)), None)

    def _meaning(self, key: str | bytes) -> str:
        text = key if isinstance(key, str) else key.decode(errors="replace")
        if name := self.meaning(text):
            return name
        if nearest := self.nearest(text):
            hint = f"The nearest valid one is {nearest}."
        elif len(self.names) > MOST_LISTED:
            hint = "/docs lists those that there are."
        else:
            hint = f"The fields are {', '.join(self.names)}." if self.names else "No fields are taken here."
        raise Refusal("unknown_field", f"There is no field {show(text)}. {hint}", shorten(text))


class LazyFields(Fields):
    """Fields whose names are dear to find, and so are asked for only when one is needed."""

    def __init__(self, find_names: Callable[[], Iterable[str]]) -> None:
        self._find_names = find_names

    @cached_property
    def names(self) -> list[str]:  # type: ignore[override]
        return list(dict.fromkeys(self._find_names()))

    @cached_property
    def _meanings(self) -> Names[str]:  # type: ignore[override]
        return Fields(self.names)._meanings


class Model(BaseModel):
    """A map in a request. Its keys may be spelt in any way that `Fields` reads, and a fault in it is a `Refusal`."""

    model_config = ConfigDict(frozen=True, alias_generator=to_camel, extra="forbid", defer_build=True)

    other_names: ClassVar[Mapping[str, str]] = {}
    fields: ClassVar[Fields]

    @classmethod
    def __pydantic_init_subclass__(cls, **options: Any) -> None:
        cls.fields = Fields((field.alias or name for name, field in cls.model_fields.items()), cls.other_names)

    @classmethod
    @cache
    def json_types(cls) -> dict[str, set[str]]:
        """The kinds of JSON value that each field takes, which decide how it is written as text."""

        def types(schema: dict[str, Any]) -> set[str]:
            if "anyOf" in schema:
                return {each for choice in schema["anyOf"] for each in types(choice)}
            return {schema.get("type", "object")}

        return {name: types(schema) - {"null"} for name, schema in cls.model_json_schema()["properties"].items()}

    @classmethod
    def read(cls, raw: object) -> Self:
        return cls.check(cls.fields.read(raw))

    @classmethod
    def check(cls, present: dict[str, Any], extra: Literal["allow"] | None = None) -> Self:
        """Validate fields that already have our spellings. If others are allowed, they come out as `model_extra`."""
        try:
            model: Self = cls.__pydantic_validator__.validate_python(present, extra=extra)
        except ValidationError as invalid:
            raise cls._refusal(invalid) from None
        return model

    @classmethod
    def _refusal(cls, invalid: ValidationError) -> Refusal:
        error = invalid.errors(include_url=False)[0]
        field = "".join(f"[{part}]" if isinstance(part, int) else f".{part}" for part in error["loc"]).lstrip(".")
        if isinstance(cause := error.get("ctx", {}).get("error"), Refusal):
            return cause.within(field)
        if error["type"] == "missing":
            about = next(info.description for info in cls.model_fields.values() if info.alias == field)
            return Refusal("missing_field", f"{field} is required. {about}", field)
        return Refusal("invalid_field", f"{error['msg']}, but {field} is {show(error['input'])}.", field)


def integer(value: object) -> int:
    """JavaScript has no integers of its own, so a whole float counts for as long as it is exact."""
    if type(value) is int:
        return value
    if type(value) is float and value.is_integer() and abs(value) < 2**53:
        return int(value)
    raise Refusal("invalid_field", f"Expected an integer, but got {show(value)}.")


def number(value: object) -> int | float:
    if type(value) is float or (type(value) is int and abs(value) <= sys.float_info.max):
        return value
    if type(value) is str and value in NON_FINITE:
        return NON_FINITE[value]
    expected = 'a number within float64\'s range, "NaN", "Infinity" or "-Infinity"'
    raise Refusal("invalid_field", f"Expected {expected}, but got {show(value)}.")


def flag(value: object) -> bool:
    if isinstance(value, int) and value in (0, 1):
        return bool(value)
    raise Refusal("invalid_field", f"Expected true or false, but got {show(value)}.")


def _text(value: object, info: ValidationInfo) -> str:
    if isinstance(value, str):
        return value
    raise Refusal("invalid_field", f"{info.field_name} must be text, but is {show(value)}.")


def is_unset(value: object) -> bool:
    """What a typed client sends for a field of its struct that nobody set."""
    return value in (0, [])


Integer = Annotated[int, PlainValidator(integer, json_schema_input_type=int)]
Number = Annotated[int | float, PlainValidator(number, json_schema_input_type=float | NonFinite)]
Flag = Annotated[bool, PlainValidator(flag, json_schema_input_type=bool)]
Text = Annotated[str, PlainValidator(_text, json_schema_input_type=str)]


def documented_as(name: str) -> WithJsonSchema:
    """For a field whose schema is shared, or depends on the media type. The OpenAPI document fills it in by name."""
    return WithJsonSchema({"placeholder": name})


def one_of(*choices: str) -> PlainValidator:
    def choose(value: object) -> str:
        for choice in choices:
            if isinstance(value, str) and simplify(value) == simplify(choice):
                return choice
        raise Refusal("invalid_field", f"Expected {either(choices)}, but got {show(value)}.")

    return PlainValidator(choose, json_schema_input_type=Literal[choices])
