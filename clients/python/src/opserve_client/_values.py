"""What callers pass besides arrays, and what they get back."""

from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass
from types import EllipsisType
from typing import Any, Literal, NotRequired, SupportsIndex, TypeAlias, TypedDict

from numpy.typing import ArrayLike, DTypeLike, NDArray

Array: TypeAlias = NDArray[Any]
_AxisIndex: TypeAlias = SupportsIndex | slice | EllipsisType | None
Slice: TypeAlias = str | _AxisIndex | tuple[_AxisIndex, ...]


@dataclass(frozen=True)
class Ref:
    """An upload. `slice` is text such as "0:10,:,5", or `np.s_[0:10, :, 5]`."""

    name: str
    slice: Slice = None


@dataclass(frozen=True)
class File:
    """An array under the server's --data, such as "sst.nc/tos". `slice` is as for `Ref`.

    `decode` applies its fill value, scale and offset. Left unset, it does so too, but what is ambiguous is refused.
    """

    name: str
    slice: Slice = None
    decode: bool | None = None


@dataclass(frozen=True)
class Blocks:
    """A tensor that is read only as it is sent, and so is never held whole. For a Zarr array `z`:

        Blocks(z.dtype, z.shape, lambda: (z[start : start + 100] for start in range(0, z.shape[0], 100)))

    `read` gives arrays of that dtype, which follow one another in `order`. A retry calls it again.
    With `has_missing_values`, its NaNs stand for missing values, which reductions leave out.
    """

    dtype: DTypeLike
    shape: Sequence[int]
    read: Callable[[], Iterable[ArrayLike]]
    order: Literal["C", "F"] = "C"
    has_missing_values: bool = False


class Labels(TypedDict, total=False):
    """What a tensor's axes and values are called, as the HTTP API writes it."""

    dimensionNames: list[str | None]
    coordinates: dict[str, list[Any]]  # numbers or text, by the axis's name. Times are ISO 8601 text.
    units: str
    calendar: str
    hasMissingValues: bool  # these two come only with a function's outputs
    isFromSearch: bool


@dataclass(frozen=True)
class Labelled:
    """A tensor and its labels, for those who do without xarray. In an answer, `values` is an array."""

    values: ArrayLike | Blocks
    labels: Labels


Operand: TypeAlias = ArrayLike | Blocks | Labelled | Ref | File
WantsLabels: TypeAlias = bool | type[Labelled]
Answer: TypeAlias = Array | Any  # an array, unless `labels` asks for a DataArray or a Labelled


@dataclass(init=False)
class Step:
    """One op in a graph. Its inputs are numbers, or the names of the graph's inputs and of earlier steps."""

    name: str
    op: str
    inputs: tuple[str | float, ...]
    arguments: dict[str, Any]

    def __init__(self, name: str, op: str, /, *inputs: str | float, **arguments: Any) -> None:
        self.name, self.op, self.inputs, self.arguments = name, op, inputs, arguments


@dataclass(frozen=True)
class Expression:
    """A step of a graph that is written as text, such as "max(abs(a - b))". `store` names an upload for its value."""

    name: str
    text: str
    store: str | None = None


class Description(TypedDict):
    """An upload or a file. It has the optional keys if its format does."""

    name: str
    dtype: str
    shape: list[int]
    chunks: NotRequired[list[int]]
    fillValue: NotRequired[Any]
    attributes: NotRequired[dict[str, Any]]
    dimensionNames: NotRequired[list[str | None]]
    units: NotRequired[str]
    calendar: NotRequired[str]
    extents: NotRequired[dict[str, list[Any]]]  # each axis's first and last coordinate
    coordinateTypes: NotRequired[dict[str, dict[str, str]]]  # the dtype and any units of those that are numbers
    storedDtype: NotRequired[str]
    decodedDtype: NotRequired[str]
    hasMissingValues: NotRequired[bool]


class Explanation(TypedDict):
    """What a graph would give and take."""

    outputs: dict[str, dict[str, Any]]  # the dtype and shape of each
    passes: dict[str, int]  # over each input
    memory: int  # bytes, as are the next two
    bytesRead: int
    scratch: int
    plan: list[str]  # lines of text, for people


class Signature(TypedDict):
    """What one of the server's functions takes and gives."""

    name: str
    summary: str
    inputs: dict[str, dict[str, Any]]  # the dtype and shape of each, in which -1 is any size
    parameters: dict[str, float | str]  # with their defaults
    outputs: list[str]


class Unreadable(TypedDict):
    """An array of a known format that the server cannot read, and why."""

    name: str
    detail: str
    holdsText: NotRequired[bool]
