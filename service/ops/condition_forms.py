"""Reading a condition from its map or text form."""

import math
from collections.abc import Iterator
from itertools import count
from typing import Annotated, Any, ClassVar

import numpy as np
from pydantic import Field, PlainValidator, SkipValidation

from service.core.errors import Refusal, show
from service.core.fields import Model, Number, is_unset
from service.core.names import Names
from service.core.text import read_json, read_scalar
from service.kernels.conditions import DEFAULT_EPS, MODES, Comparison, Condition, Junction, Mode, Negation

MAX_TERMS = 64
LONGEST_TEXT = 2**16  # to a body's limit on values a text is just one, so what it parses into needs its own bound

_BY_NAME = Names((name, mode) for mode in MODES for name in (mode.name, mode.factory_name) if name)
_BY_NUMBER: dict[object, Mode] = {mode.number: mode for mode in MODES}
_JOINS = {"and": np.logical_and, "or": np.logical_or}


class ConditionMap(Model):
    """One of: `mode` with its `value` and `eps`; `and`; `or`; `not`."""

    other_names: ClassVar = {"compare": "value"}

    mode: SkipValidation[str | int] = Field("", description="A mode's name, or its number from 0 to 15.")
    value: Number = Field(0, description="What elements are compared with. Also called `compare`.")
    eps: Number = Field(DEFAULT_EPS, description="The tolerance of the two epsilon modes.")
    # Terms are read one at a time, so that the count stops a deep or wide condition early.
    all_of: SkipValidation[list["ConditionMap | str"]] = Field([], alias="and")
    any_of: SkipValidation[list["ConditionMap | str"]] = Field([], alias="or")
    negated: SkipValidation["ConditionMap | str"] = Field("", alias="not")


def read_condition(raw: object) -> Condition:
    return _term(raw, count(1))


def _invalid(detail: str, field: str | None = None) -> Refusal:
    return Refusal("invalid_condition", detail, field)


def _term(raw: object, terms: Iterator[int]) -> Condition:
    if next(terms) > MAX_TERMS:
        raise _invalid(f"A condition has at most {MAX_TERMS} terms, counting each and, or and not.")
    given = _from_text(raw) if isinstance(raw, str) else raw
    present = ConditionMap.fields.read(given)
    operators = [name for name in ("and", "or", "not") if not is_unset(present.get(name, 0))]
    if not operators:
        return _comparison(present, is_value_blank="value" in ConditionMap.fields.blank(given))
    operator = operators[0]
    if rivals := [name for name, value in present.items() if name != operator and not is_unset(value)]:
        raise _invalid(f"{operator} and {rivals[0]} cannot stand in one condition. Nest one inside the other.")
    if operator == "not":
        return Negation(_inner(present["not"], "not", terms))
    if not isinstance(items := present[operator], list):
        raise _invalid(f"{operator} takes a list of conditions, but got {show(items)}.", operator)
    return Junction(_JOINS[operator], tuple(_inner(item, f"{operator}[{i}]", terms) for i, item in enumerate(items)))


def _inner(raw: object, field: str, terms: Iterator[int]) -> Condition:
    try:
        return _term(raw, terms)
    except Refusal as refusal:
        raise refusal.within(field) from None


def _from_text(text: str) -> Any:
    if len(text) > LONGEST_TEXT:
        raise _invalid(f"A condition's text has at most {LONGEST_TEXT} characters, but this has {len(text)}.")
    if text.lstrip().startswith("{"):
        try:
            return read_json(text)
        except Refusal as refusal:
            raise _invalid(refusal.detail) from None
    parts = text.split(":", 3)
    if len(parts) > 3:
        raise _invalid(f"Expected mode[:value[:eps]], as in greater_than:0.5, but got {show(text)}.")
    return dict(zip(("mode", "value", "eps"), map(read_scalar, parts), strict=False))


def _mode(raw: object) -> Mode:
    mode = _BY_NAME.get(raw) if isinstance(raw, str) else _BY_NUMBER.get(raw) if type(raw) in (int, float) else None
    if mode is None:
        hint = _BY_NAME.suggest(raw) if isinstance(raw, str) else ""
        raise _invalid(f"{show(raw)} is not a mode. Use a name such as greater_than, or 0 to 15.{hint}", "mode")
    return mode


def _comparison(present: dict[str, Any], *, is_value_blank: bool) -> Comparison:
    if "mode" not in present:
        raise _invalid("A condition needs a mode, or one of not, a non-empty and, and a non-empty or.", "mode")
    given = ConditionMap.check(present)
    mode = _mode(given.mode)
    if mode.uses_value and is_value_blank:  # an unset variable or a NaN, most likely, and not meant as 0
        raise _invalid(f"The value is null or empty. Give a number to compare with, as in {mode.name}:0.5.", "value")
    if mode.uses_value and math.isnan(given.value):
        raise _invalid("Nothing compares with NaN. Use the mode is_nan.", "value")
    if mode.uses_eps and not given.eps >= 0:
        raise _invalid(f"eps is {show(given.eps)}, but must be 0 or more.", "eps")
    if mode.name == "equals" and present.get("eps", 0) != 0:
        raise _invalid(f"equals is exact, but eps is {show(given.eps)}. Use epsilon_equals.", "eps")
    if given.mode == 0 and given.eps == 0:
        raise _invalid("Mode 0 with eps 0 looks like an unset struct. Leave the condition out, or use equals.", "mode")
    return Comparison(mode, given.value if mode.uses_value else 0, given.eps if mode.uses_eps else DEFAULT_EPS)


ConditionField = Annotated[Condition, PlainValidator(read_condition, json_schema_input_type=ConditionMap | str)]
