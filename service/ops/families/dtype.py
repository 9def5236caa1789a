"""Ops about dtypes themselves."""

from typing import Annotated, Literal

from pydantic import Field, PlainValidator

from service.core.dtypes import DataType, finite_range, is_float, name_of
from service.core.errors import Refusal, show
from service.core.names import simplify
from service.core.specs import Spec
from service.graph.checks import unless
from service.graph.elementwise import cast, meets
from service.graph.expr import Expr
from service.graph.leaves import constant
from service.kernels.conditions import MODE_NAMED, Comparison
from service.ops.arguments import Arguments
from service.ops.op import Example, Op
from service.ops.units import of_the_first


def _end(value: object) -> int:
    end = {"min": 0, "max": 1}.get(simplify(value)) if isinstance(value, str) else value
    if type(end) not in (int, float) or end not in (0, 1):
        raise Refusal("invalid_field", f'minOrMax is {show(value)}, but must be 0 or "min", or 1 or "max".')
    return 1 if end else 0


class DatatypeArguments(Arguments):
    datatype: DataType = Field(description="A dtype, by name or by ND4J's code.")


class LimitArguments(DatatypeArguments):
    min_or_max: Annotated[int, PlainValidator(_end, json_schema_input_type=Literal["min", "max"] | Literal[0, 1])] = (
        Field(description='0 or "min" for the least value, 1 or "max" for the greatest.')
    )


def _cast(given: DatatypeArguments, x: Expr) -> Expr:
    result = cast(x, given.datatype)
    if not (x.marks.has_missing_values and is_float(x.dtype) and result.dtype.kind in "iu"):
        return result
    fault = f"The value at flat position {{}} is missing, and {name_of(result.dtype)} has no NaN for that."
    mend = "Say what to put there, as in where(isnan(x), 0, x)."
    return unless(meets(Comparison(MODE_NAMED["is_nan"]), x), f"{fault} {mend}", "inputs[0]", result)


MIN_MAX_DATATYPE = Op(
    "min_max_datatype",
    "A dtype's least or greatest finite value, as a scalar.",
    family="dtype",
    input_counts=(0,),
    input_dtypes=(),
    arguments=LimitArguments,
    returns="datatype",
    build=lambda given: constant(finite_range(given.datatype)[given.min_or_max], Spec(given.datatype, ())),
    gradient="There are no inputs, so there are no outputs.",
    edges="The least value of a float dtype is its most negative one.",
    example=Example(datatype="int16", minOrMax="max", gives=32767),
)
CAST = Op(
    "cast",
    "Convert to another dtype. To an integer: truncate and saturate. To a float: round. To bool: non-zero.",
    family="dtype",
    onnx_name="Cast",
    tensorflow_names=("Cast",),
    arguments=DatatypeArguments,
    returns="datatype",
    build=_cast,
    units=of_the_first,
    gradient="The output's gradient between floats, else zero.",
    edges=(
        "NaN becomes 0 as an integer, but a missing value is refused. As a bool, both are true. "
        "A float that is too large becomes an infinity."
    ),
    example=Example([-1.5, 1.9, 300], datatype="uint8", gives=[0, 1, 255]),
)
