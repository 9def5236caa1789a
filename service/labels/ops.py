"""Select by coordinate, read coordinates, and give or take away names."""

from collections.abc import Sequence
from functools import partial
from typing import Annotated, Any

from pydantic import Field, PlainValidator

from service.core.calendars import DAY
from service.core.dtypes import FLOAT64, is_float
from service.core.errors import Refusal
from service.core.fields import one_of
from service.core.labels import Axis, Labels, labels_from, read_names
from service.graph.leaves import positions, vector
from service.labels.applying import LabelOp, apply
from service.labels.bounds import Points, Selection
from service.labels.fields import Along, find
from service.labels.labelled import Labelled
from service.labels.naming import with_axes_numbered
from service.labels.selecting import selected
from service.ops.arguments import Arguments, Axes, ExtremeSearchArguments, OneAxisArguments, counted_from_start
from service.ops.families import gather, index
from service.ops.op import Example, Op

labelling = partial(LabelOp, family="labels", returns="the input's dtype", gradient="The output's gradient.")


class SelectionArguments(Arguments):
    at: Selection = Field(
        description="For each axis, by name: a value, a list, or a range with from and to, which includes both ends."
    )
    method: Annotated[str, one_of("exact", "nearest")] = Field(
        "exact", description="nearest takes the nearest point for a value that is not there."
    )

    @classmethod
    def from_keywords(cls, keywords: Sequence[tuple[str, Any]]) -> Sequence[tuple[str, Any]]:
        """Any other keyword is an axis, as in sel(t, lat=10)."""
        own = [(name, value) for name, value in keywords if name in cls.fields.names]
        axes = {name: value for name, value in keywords if name not in cls.fields.names}
        return [*own, ("at", axes)] if axes else own

    @property
    def extra_steps(self) -> int:
        return sum(len(wanted.values) for _, wanted in self.at if isinstance(wanted, Points))


class CoordinateArguments(OneAxisArguments):
    dimensions: Axes = Field((), description="The axis, or a field of its times, such as time.year.")


class LabelArguments(Arguments):
    names: Annotated[tuple[str | None, ...], PlainValidator(read_names, json_schema_input_type=list[str | None])] = (
        Field(description="A name for each axis, or null for none.")
    )


class UnlabelArguments(Arguments):
    dimensions: Axes = Field((), description="The axes whose coordinates are to go. Absent or empty: all labels go.")


def _sel(given: SelectionArguments, x: Labelled) -> Labelled:
    for name, wanted in given.at:
        along = find(x, name, "at")
        try:
            x = selected(x, along, wanted, nearest=given.method == "nearest")
        except Refusal as refusal:
            raise refusal.within("at") from None
    return x


def _one_axis(dimensions: tuple[Any, ...], x: Labelled) -> Along:
    if len(dimensions) == 1 and isinstance(dimensions[0], str):
        return find(x, dimensions[0], "dimensions")
    given = with_axes_numbered(OneAxisArguments.model_construct(dimensions=dimensions), [x])
    return find(x, given.axis(len(x.shape)), "dimensions")


def _coord(given: CoordinateArguments, x: Labelled) -> Labelled:
    along = _one_axis(given.dimensions, x)
    values = along.values
    axes = [x.axes[along.number]]
    if values.kind == "numbers":
        return Labelled(vector(values.values), labels_from(axes, values.units))
    if values.kind == "times" and not along.field:
        return Labelled(vector((values.values - values.values[:1]) / DAY), labels_from(axes, "days"))
    return Labelled(positions(len(values)), labels_from(axes, codebook=values))


def _label(given: LabelArguments, x: Labelled) -> Labelled:
    if len(given.names) != len(x.shape):
        detail = f"names has {len(given.names)} entries, but shape {list(x.shape)} has {len(x.shape)} axes."
        raise Refusal("invalid_axis", detail, "names")
    axes = [old._replace(name=name) if name else Axis() for old, name in zip(x.axes, given.names, strict=True)]
    return Labelled(x.node, x.labels.with_axes(axes))


def _unlabel(given: UnlabelArguments, x: Labelled) -> Labelled:
    if not given.dimensions:
        return Labelled(x.node, Labels(codebook=x.labels.codebook))  # times and text stay what they are
    numbers = with_axes_numbered(given, [x]).dimensions
    for number in counted_from_start(numbers, len(x.shape), f"shape {list(x.shape)}"):
        x = x.with_axis(number, x.axes[number].without_coordinates)
    return x


def _coordinate_of(search: Op, given: ExtremeSearchArguments, x: Labelled, *ids: Labelled) -> Labelled:
    grouped = find(x, given.by, "by").number if given.by else None
    along = _one_axis(given.dimensions or (() if grouped is None else (grouped,)), x)
    found = apply(search, given.model_copy(update={"dimensions": (along.number,)}), [x, *ids])
    values = along.values
    if values.kind != "numbers":
        return Labelled(found.node, labels_from(found.axes, codebook=values))
    numbers = values.values if is_float(values.values.dtype) else values.values.astype(FLOAT64)
    return Labelled(gather.GATHER(vector(numbers), found.node), labels_from(found.axes, values.units))


_LATITUDES = {"lat": [10, 20, 30]}

SEL = labelling(
    "sel",
    "The part of a tensor at some coordinates.",
    arguments=SelectionArguments,
    build=_sel,
    gradient="The output's gradient in that part, and 0 elsewhere.",
    edges="One value drops its axis, unless it is a period of several steps. To select nothing is refused.",
    example=Example([1, 2, 3], coordinates=_LATITUDES, at={"lat": {"from": 15, "to": 30}}, gives=[2, 3]),
)
COORD = labelling(
    "coord",
    "An axis's coordinates, as a vector. Times give days since the first.",
    arguments=CoordinateArguments,
    returns="the coordinates' dtype; float64 for times, and int64 for a field",
    build=_coord,
    gradient="Zero.",
    edges="None of the tensor's own values are read. An axis with no coordinates is refused.",
    example=Example([1, 2, 3], coordinates=_LATITUDES, dimensions=["lat"], gives=[10, 20, 30]),
)
LABEL = labelling(
    "label",
    "Name the axes. They keep their coordinates.",
    arguments=LabelArguments,
    build=_label,
    example=Example([1, 2], names=["lat"], gives=[1, 2]),
)
UNLABEL = labelling(
    "unlabel",
    "Drop some axes' coordinates, or all labels, so that the tensor meets others by position.",
    arguments=UnlabelArguments,
    build=_unlabel,
    example=Example([1, 2, 3], coordinates=_LATITUDES, gives=[1, 2, 3]),
)

locating = partial(
    labelling,
    arguments=ExtremeSearchArguments,
    input_counts=(1, 2),
    returns="a float for numbers, else times or text",
    gradient="Zero.",
    edges="The first wins a tie. Where no element takes part, the result is NaN, or null for a time or text.",
)
IDXMAX = locating(
    "idxmax",
    "The coordinate of the greatest element along one axis.",
    build=partial(_coordinate_of, index.IMAX),
    example=Example([3, 9, 1], coordinates=_LATITUDES, gives=20),
)
IDXMIN = locating(
    "idxmin",
    "The coordinate of the least element along one axis.",
    build=partial(_coordinate_of, index.IMIN),
    example=Example([3, 9, 1], coordinates=_LATITUDES, gives=30),
)
