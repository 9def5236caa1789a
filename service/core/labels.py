"""What a tensor's axes and values are called. Files and requests supply these, and `service.labels` uses them."""

from collections.abc import Iterable
from typing import Any, NamedTuple

from service.core.coordinates import Coordinates, Positions
from service.core.dtypes import DType, Shape, name_of
from service.core.errors import Refusal, show
from service.core.grids import GridSamples
from service.core.slices import axes_of_slice
from service.core.specs import MAX_RANK

LONGEST_NAME = 256
TEXT = "text"  # the dtype that users see for a tensor with a codebook


class Axis(NamedTuple):
    """The labels of one axis. It has coordinates only if it has a name."""

    name: str | None = None
    coordinates: Coordinates | None = None
    # The names of a file's other coordinates that run along this axis, as on a curved grid. For messages.
    auxiliary: tuple[str, ...] = ()
    grid_samples: tuple[GridSamples, ...] = ()  # if it is an axis of a curved grid

    def at(self, positions: Positions) -> "Axis":
        coordinates = None if self.coordinates is None else self.coordinates.at(positions)
        samples = tuple(each.at(positions) for each in self.grid_samples)
        return self._replace(coordinates=coordinates, grid_samples=samples)

    @property
    def without_coordinates(self) -> "Axis":
        return self._replace(coordinates=None, grid_samples=())


NAMELESS = Axis()


class Labels(NamedTuple):
    """A tensor's. Make them with `labels_from`, so that a tensor which has none always has `UNLABELLED`."""

    axes: tuple[Axis, ...] = ()  # one for each, or none if none has a name
    units: str | None = None
    calendar: str | None = None  # if the units are those of times
    # A tensor holds only numbers. So one of times or of text holds positions in these, and -1 where it has nothing.
    codebook: Coordinates | None = None

    def axes_for(self, rank: int) -> tuple[Axis, ...]:
        return self.axes or (NAMELESS,) * rank

    @property
    def names(self) -> tuple[str | None, ...]:
        return tuple(axis.name for axis in self.axes)

    @property
    def every_coordinates(self) -> list[Coordinates]:
        """Those that were read."""
        every = [self.codebook, *(axis.coordinates for axis in self.axes)]
        return [each for each in every if each is not None and each.is_read]

    @property
    def any_calendar(self) -> str | None:
        """That of its values if they are times, or else of its first axis that is."""
        return next(filter(None, [self.calendar, *(each.calendar for each in self.every_coordinates)]), None)

    @property
    def held(self) -> list[Coordinates]:
        """All that takes memory."""
        return [*self.every_coordinates, *(each.samples for axis in self.axes for each in axis.grid_samples)]

    @property
    def nbytes(self) -> int:
        return sum(each.nbytes for each in self.held)

    def dtype_name(self, dtype: DType) -> str:
        return name_of(dtype) if self.codebook is None else TEXT

    def with_axes(self, axes: Iterable[Axis]) -> "Labels":
        return labels_from(axes, self.units, self.calendar, self.codebook)

    def sliced(self, text: str, shape: Shape) -> "Labels":
        """Those of the slice that a reference asks for."""
        axes = self.axes_for(len(shape))
        return self.with_axes(axes[cut[0]].at(cut[1]) if cut else NAMELESS for cut in axes_of_slice(text, shape))


UNLABELLED = Labels()


def labels_from(
    axes: Iterable[Axis], units: str | None = None, calendar: str | None = None, codebook: Coordinates | None = None
) -> Labels:
    axes = tuple(axes)
    return Labels(axes if any(axis.name for axis in axes) else (), units, calendar, codebook)


def read_names(raw: object) -> tuple[str | None, ...]:
    """Of a tensor's axes, as a request has them. Go has no null for text, so empty text is no name either."""
    names: list[Any] = raw if isinstance(raw, list) else [raw]
    if len(names) > MAX_RANK:
        raise Refusal("invalid_field", f"A tensor has at most {MAX_RANK} axes, but this names {len(names)}.")
    for name in names:
        if name is not None and not (isinstance(name, str) and len(name) <= LONGEST_NAME and name.isprintable()):
            detail = f"An axis's name is null, or up to {LONGEST_NAME} printable characters, but got {show(name)}."
            raise Refusal("invalid_field", detail)
    return tuple(name or None for name in names)
