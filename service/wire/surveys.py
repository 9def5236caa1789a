"""The bodies of /v1/stats and /v1/diff."""

import math
from typing import Annotated, Any

from pydantic import Field, PlainValidator

from service.core.errors import Refusal, show
from service.core.fields import Flag, Model, Text, documented_as, number
from service.wire.tensors import Reference


class SurveyPlace(Model):
    """Either a file or a ref."""

    file: Text | None = Field(None, description="A folder, a file or an array under --data. Empty: all of it.")
    ref: Text | None = Field(None, description="An upload. Empty: all of them.")
    decode: Flag | None = Field(None, description="For a file, as in a reference to one.")


def read_place(raw: Any) -> Reference:
    """A typed client may send the other kind's field empty, so an empty name counts only where it is alone."""
    place = SurveyPlace.read(raw)
    given = {kind: name for kind, name in (("file", place.file), ("ref", place.ref)) if name}
    if not given:
        blank = SurveyPlace.fields.blank({key: value for key, value in raw.items() if value == ""})
        given = dict.fromkeys(blank - {"decode"}, "")
    if len(given) != 1:
        raise Refusal("invalid_field" if given else "missing_field", "Give either file, a path, or ref, an upload.")
    ((kind, name),) = given.items()
    if kind == "ref" and place.decode:
        raise Refusal("invalid_field", "Only a file takes decode. An upload has no attributes.", "decode")
    return Reference(kind, name, None, place.decode if kind == "file" else None)


def _tolerance(value: object) -> float:
    if not 0 <= (found := number(value)) < math.inf:
        raise Refusal("invalid_field", f"A tolerance is finite and not negative, but got {show(value)}.")
    return found


_Place = Annotated[Reference, PlainValidator(read_place), documented_as("SurveyPlace")]
_Tolerance = Annotated[float, PlainValidator(_tolerance, json_schema_input_type=Annotated[float, Field(ge=0)])]


class DiffRequest(Model):
    a: _Place = Field(description="A file or a ref.")
    b: _Place = Field(description="A file or a ref. Relative errors are of its values.")
    atol: _Tolerance = Field(0, description="The difference that is allowed.")
    rtol: _Tolerance = Field(0, description="More is allowed, by this share of abs(b).")
    strip_prefix: Text = Field("", description="Names are paired without this start, such as `module.`.")
    ignore_dtype: Flag = Field(False, description="Equal values of other dtypes agree.")
