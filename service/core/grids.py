"""Where the points of a curved grid lie, as far as is needed to tell it from another grid of its shape."""

from typing import NamedTuple

from service.core.coordinates import Coordinates, Positions


class GridSamples(NamedTuple):
    """A grid's latitudes or longitudes, along one of its two axes. They are cut as that axis is."""

    kind: str  # latitude or longitude
    across: str  # the name of the grid's other axis
    grid: tuple[int, int]  # the sizes of this axis and the other, before any cut
    # For each position on this axis, the degrees at some positions on the other. Those are the same from either end.
    samples: Coordinates

    def at(self, positions: Positions) -> "GridSamples":
        return self._replace(samples=self.samples.at(positions))
