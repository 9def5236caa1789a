"""The arguments that several families share."""

from collections.abc import Sequence
from typing import Annotated, Any, ClassVar

from pydantic import Field, PlainValidator

from service.core.dtypes import Shape
from service.core.errors import Refusal, show
from service.core.fields import Flag, Model, Text, integer, number
from service.core.specs import MAX_EXTENT
from service.ops.condition_forms import ConditionField

WHOLE_TENSOR = 2**31 - 1  # ND4J's mark, Java's Integer.MAX_VALUE


class Arguments(Model):
    """An op's arguments. Plans are cached by them, so equality goes by spelling: 0.0 is not -0.0."""

    by_place: ClassVar[tuple[str, ...]] = ()  # those that may follow the inputs with no name, as in repeat(x, 3)

    def __hash__(self) -> int:
        return hash(tuple(self.__dict__.values()))

    def __eq__(self, other: object) -> bool:
        return type(other) is type(self) and repr(self.__dict__) == repr(other.__dict__)

    @property
    def extra_steps(self) -> int:
        """What long lists and texts add to the work of planning, and to the size of a plan that is kept."""
        return sum([len(value) for value in self.__dict__.values() if isinstance(value, str | tuple)]) // 16

    @classmethod
    def names_by_place(cls, count: int, named: Sequence[str]) -> Sequence[str]:
        """For a call with this many values after its inputs, and with these keywords."""
        return cls.by_place

    @classmethod
    def from_keywords(cls, keywords: Sequence[tuple[str, Any]]) -> Sequence[tuple[str, Any]]:
        """The fields that the keywords of a call in an expression stand for."""
        return keywords


def _dimensions(value: object) -> tuple[int | str, ...]:
    """Names give way to numbers before an op sees them."""
    items = value if isinstance(value, list) else [value]
    axes = tuple(dict.fromkeys([item if isinstance(item, str) else integer(item) for item in items]))
    return () if axes == (WHOLE_TENSOR,) else axes


def _new_axes(value: object) -> Shape:
    return tuple(map(integer, value if isinstance(value, list) else [value]))


def _tolerance(value: object) -> float:
    if not (eps := number(value)) >= 0:
        raise Refusal("invalid_field", f"eps is {show(eps)}, but must be 0 or more.")
    return eps


Tolerance = Annotated[float, PlainValidator(_tolerance, json_schema_input_type=Annotated[float, Field(ge=0)])]


def read_count(value: object) -> int:
    if not 0 <= (count := integer(value)) <= MAX_EXTENT:
        raise Refusal("invalid_field", f"Expected a count from 0 to 2^57, but got {show(count)}.")
    return count


def at_least_one(count: int, field: str) -> int:
    if not count:
        raise Refusal("invalid_field", f"{field} is 0, but must be 1 or more.", field)
    return count


Count = Annotated[int, PlainValidator(read_count, json_schema_input_type=Annotated[int, Field(ge=0)])]
Axes = Annotated[Shape, PlainValidator(_dimensions, json_schema_input_type=list[int | str] | int | str)]
NewAxes = Annotated[Shape, PlainValidator(_new_axes, json_schema_input_type=list[int] | int)]


def counted_from_start(axes: Sequence[int], rank: int, of: str, field: str = "dimensions") -> Shape:
    """Negative axes count from the end. `of` says what has this rank."""
    for axis in axes:
        if not -rank <= axis < rank:
            choices = f"Use {-rank} to {rank - 1}." if rank else "It has none."
            raise Refusal("invalid_axis", f"Axis {show(axis)} is out of range for {of}. {choices}", field)
    return tuple(axis % rank for axis in axes)


class AxisArguments(Arguments):
    dimensions: Axes = Field(
        (), description="The axes to reduce: numbers, with -1 for the last, or names. Absent or empty: all."
    )
    keep_dims: Flag = Field(False, description="Keep the reduced axes, with size 1.")

    def axes(self, shape: Shape) -> Shape:
        """The reduced axes, in ascending order. A scalar accepts axis 0."""
        chosen = counted_from_start(self.dimensions, max(len(shape), 1), f"shape {list(shape)}")
        return tuple(axis for axis in range(len(shape)) if axis in chosen or not chosen)


class OneAxisArguments(Arguments):
    dimensions: Axes = Field((), description="The one axis to work along. It may be left out for a vector.")

    default_axis: ClassVar[int | None] = None

    def axis(self, rank: int) -> int:
        if not self.dimensions and self.default_axis is None and rank > 1:
            detail = f"A tensor of rank {rank} needs dimensions, the one axis to work along, such as [-1] for the last."
            raise Refusal("missing_field", detail, "dimensions")
        axes = set(counted_from_start(self.dimensions or [self.default_axis or 0], rank, f"rank {rank}"))
        if len(axes) > 1:
            raise Refusal(
                "invalid_axis", f"This op works along one axis, but dimensions has {len(axes)}.", "dimensions"
            )
        return axes.pop()


class FirstAxisArguments(OneAxisArguments):
    dimensions: Axes = Field((), description="The one axis to work along. Absent: 0.")

    default_axis: ClassVar[int | None] = 0


class FilterArguments(AxisArguments):
    condition: ConditionField | None = Field(None, description="Only elements that meet it take part.")


class GroupArguments(AxisArguments):
    groups: Count = Field(0, description="Reduce each of this many groups by itself. The last input has the group ids.")
    by: Text | None = Field(None, description="In place of groups: a field of a time axis, such as time.month.")


class ReductionArguments(FilterArguments, GroupArguments):
    pass


class QuestionArguments(GroupArguments):
    condition: ConditionField | None = Field(None, description='What to ask of each element. Absent: "is non-zero".')


class SearchArguments(GroupArguments):
    condition: ConditionField = Field(description="What to look for, such as greater_than:0.5.")


class SkipArguments(AxisArguments):
    """Of every reduction that gives values."""

    skip_nan: Flag | None = Field(
        None, description="Leave NaNs out. Absent: only if an input declares missing values. Otherwise a NaN spreads."
    )


class ValueArguments(SkipArguments, ReductionArguments):
    pass


class ExtremeSearchArguments(ReductionArguments):
    skip_nan: Flag = Field(True, description="Leave NaNs out. If false, the first NaN is the extreme.")
