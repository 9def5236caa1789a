"""The sides of a plot: where coordinates go along one, and how it is marked. Dates may be of any calendar."""

from collections.abc import Iterator
from typing import NamedTuple

import matplotlib.axis
import numpy as np
from matplotlib.ticker import MaxNLocator

from service.cli.printing import coordinate_texts
from service.cli.terminal import printable
from service.core.calendars import DAY, HOUR, MINUTE, SECOND, as_text, dates_of, period_of
from service.core.coordinates import Coordinates
from service.core.dtypes import Array
from service.core.errors import Refusal
from service.core.labels import Axis, Labels
from service.labels.comparing import is_longitude

MOST_DATES = 7  # along a side
MOST_NAMES = 24
LONGEST_NAME = 24  # characters
ROOM_ACROSS = 80  # characters, beyond which names are slanted

_MONTH = 30 * DAY  # roughly
_MONTHS_APART = (1, 2, 3, 6, *(12 * each * 10**power for power in range(6) for each in (1, 2, 5)))
_CLOCK_STEPS = [
    *(each * 10**power for power in range(6) for each in (1, 2, 5)),
    *(each * unit for unit in (SECOND, MINUTE) for each in (1, 2, 5, 15, 30)),
    *(each * HOUR for each in (1, 2, 3, 6, 12)),
    *(each * DAY for each in (1, 2, 7, 14)),
]
_PRESSURES = ("pa", "hpa", "mb", "mbar", "millibar", "millibars")


class Scale(NamedTuple):
    """`rightward` says how strongly custom puts it across a map, rather than up it."""

    title: str
    places: Array
    ticks: tuple[Array, list[str]] | None = None  # unless they are plain numbers
    is_whole: bool = False
    runs_down: bool = False
    rightward: int = 0

    def mark(self, side: matplotlib.axis.Axis) -> None:
        side.set_label_text(printable(self.title))
        if not self.ticks:
            side.set_major_locator(MaxNLocator("auto", steps=[1, 2, 5, 10], integer=self.is_whole))
            return
        places, texts = self.ticks
        is_crowded = isinstance(side, matplotlib.axis.XAxis) and len(texts) * max(map(len, texts)) > ROOM_ACROSS
        if is_crowded:
            side.set_ticks(places, texts, rotation=40, ha="right")
        else:
            side.set_ticks(places, texts)


def scale_of(axis: Axis, number: int, size: int) -> Scale:
    name, coordinates = axis.name, axis.coordinates
    if name and coordinates is not None and coordinates.is_read:
        if coordinates.calendar:
            return _of_times(name, coordinates, coordinates.values)
        if coordinates.kind == "text":
            return _of_names(name, coordinates, np.arange(size))
        if np.isfinite(places := coordinates.values.astype(np.float64)).all():
            units = (coordinates.units or "").lower()
            is_latitude = name.lower() in ("lat", "latitude") or units.startswith(("degrees_n", "degree_n"))
            return Scale(
                f"{name} ({coordinates.units})" if units else name,
                places,
                is_whole=coordinates.values.dtype.kind in "iu",
                runs_down=units in _PRESSURES or "depth" in name.lower(),
                rightward=2 if is_longitude(axis) else -1 if is_latitude else 0,
            )
    title = f"{name} (position)" if name else f"axis {number}"
    return Scale(title, np.arange(size), is_whole=True, runs_down=True)  # as a matrix is written


def measured(values: Array, labels: Labels) -> tuple[Array, Scale]:
    """The numbers to draw for a result's values, and what they mean."""
    is_there = values >= 0
    if (codebook := labels.codebook) is None:
        return values, Scale(labels.units or "", values)
    drawn = np.full(values.shape, np.nan)
    if not is_there.any():
        return drawn, Scale("", drawn)
    positions = values[is_there].astype(np.int64)
    scale = (
        _of_times("", codebook, codebook.values[positions]) if codebook.calendar else _of_names("", codebook, positions)
    )
    drawn[is_there] = scale.places
    return drawn, scale


def _of_names(title: str, names: Coordinates, positions: Array) -> Scale:
    used, places = np.unique(positions, return_inverse=True)
    marked = np.arange(0, len(used), -(-len(used) // MOST_NAMES))
    texts = [printable(text) for text in coordinate_texts(names, used[marked])]
    texts = [text if len(text) <= LONGEST_NAME else f"{text[: LONGEST_NAME - 3]}..." for text in texts]
    return Scale(title, places, (marked, texts), runs_down=True)


def _of_times(title: str, times: Coordinates, instants: Array) -> Scale:
    """In days from the first, so that float64 can tell them all apart."""
    assert times.calendar
    first, last = int(instants.min()), int(instants.max())
    finest = min(int(np.gcd.reduce(instants - first)), DAY)  # daily values get no marks at noon
    step = next((each for each in _CLOCK_STEPS if each >= finest and last - first < each * MOST_DATES), None)
    if first == last or step:
        marked = np.arange(-(-first // step) * step, last + 1, step) if step and first < last else np.array([first])
        texts = coordinate_texts(times.with_values(marked), np.arange(len(marked)))
    else:
        apart = next(each for each in _MONTHS_APART if last - first < each * _MONTH * MOST_DATES)
        marked = np.array(list(_month_starts(first, last, apart, times.calendar)))
        ending = len("-01-01T00:00:00" if apart >= 12 else "-01T00:00:00")
        texts = [text[:-ending] for text in as_text(marked, times.calendar)]
    if title and times.calendar not in ("standard", "proleptic_gregorian"):
        title += f" ({times.calendar} calendar)"
    return Scale(title, (instants - first) / DAY, ((marked - first) / DAY, texts), rightward=1)


def _month_starts(first: int, last: int, apart: int, calendar: str) -> Iterator[int]:
    years = dates_of(np.array([first, last]), calendar).year.tolist()
    for count in range(12 * years[0] // apart * apart, 12 * years[1] + 12, apart):
        year, month = divmod(count, 12)
        try:
            start = period_of(f"{'-' * (year < 0)}{abs(year):04}-{month + 1:02}", calendar).start
        except Refusal:  # a year that the calendar lacks
            continue
        if first <= start <= last:
            yield start
