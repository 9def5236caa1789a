"""NumPy's basic slicing as text: integers, start:stop:step, ... and None."""

import re

from service.core.dtypes import Shape
from service.core.errors import Refusal, show
from service.core.specs import MAX_RANK, check_shape
from service.core.views import Pick, View, view_of

_INDEX = re.compile(r"[+-]?[0-9]{1,30}")


def _read_index(text: str, base: Shape) -> list[range | int | None]:
    sizes = iter(base)
    return [None if item == "None" else _positions(text, item, next(sizes)) for item in _items(text, base)]


def read_slice(text: str, base: Shape) -> View:
    shape: list[int] = []
    picks: list[Pick] = []
    for item in _read_index(text, base):
        if item is None:
            shape.append(1)
        elif isinstance(item, int):
            picks.append(Pick(item))
        else:
            picks.append(Pick(item.start, item.step, len(shape)))
            shape.append(len(item))
    return view_of(base, check_shape(tuple(shape)), picks)


def axes_of_slice(text: str, base: Shape) -> list[tuple[int, range] | None]:
    """For each of a slice's axes, which of the base's it is and its positions there. None is a new axis."""
    axes: list[tuple[int, range] | None] = []
    number = 0
    for item in _read_index(text, base):
        if not isinstance(item, int):
            axes.append(None if item is None else (number, item))
        number += item is not None
    return axes


def _items(text: str, shape: Shape) -> list[str]:
    """One for each axis, and for each None."""
    inner = text.strip()
    inner = inner[1:-1] if inner[:1] + inner[-1:] == "[]" else inner
    items = [item.strip() for item in inner.strip().removesuffix(",").split(",", 2 * MAX_RANK + 1)]
    spare = len(shape) - sum(item not in ("...", "None") for item in items)
    if spare < 0 or items.count("...") > 1:
        raise _invalid(text, f"has more indices than shape {list(shape)} has axes, or ... more than once")
    at = items.index("...") if "..." in items else len(items)
    items[at : at + 1] = [":"] * spare
    return items


def _positions(text: str, item: str, size: int) -> range | int:
    parts = [part.strip() for part in item.split(":", 3)]
    if not item or len(parts) > 3 or not all(_INDEX.fullmatch(part) for part in parts if part):
        raise _invalid(text, f"has {show(item)}, which is not an integer or start:stop:step. An example is 0:10,:,5")
    numbers = [int(part) if part else None for part in parts]
    try:
        positions = range(size)[slice(*numbers)] if len(parts) > 1 else range(size)[int(item)]
    except IndexError:
        raise _invalid(text, f"has the index {item}, but that axis has size {size}") from None
    except ValueError:
        raise _invalid(text, "has a step of 0") from None
    if isinstance(positions, range) and len(positions) < 2:  # its step may be huge, and no longer matters
        return range(positions.start, positions.start + len(positions))
    return positions


def _invalid(text: str, fault: str) -> Refusal:
    return Refusal("invalid_slice", f"The slice {show(text)} {fault}.", "slice")
