"""An array on disk, and a slice of one as a source for the engine."""

import math
import re
from abc import ABC, abstractmethod
from collections.abc import Sequence
from typing import Any, TypeAlias

from service.core.dtypes import Array, Shape, name_of
from service.core.errors import Refusal, show
from service.core.regions import Region, cut, shape_of
from service.core.specs import MAX_RANK, Spec, check_shape
from service.engine.compile.tiling import innermost_first
from service.engine.sources import ReadLayout, Source

PAGE = 4096  # what the system reads for even one byte
MOST_DECODED = 2**25  # bytes of chunks that a strided slice takes as one, so as to decode none of them twice

Pick: TypeAlias = range | int | None  # along one axis: some positions, one position, or a new axis

_INDEX = re.compile(r"[+-]?[0-9]{1,30}")


class DiskArray(ABC):
    name: str
    spec: Spec
    fortran = False
    chunk: Shape | None = None

    @abstractmethod
    def read(self, ranges: Sequence[range]) -> Array:
        """The elements at these ascending, non-empty positions along each axis."""

    def describe(self) -> dict[str, Any]:
        return {"name": self.name, "dtype": name_of(self.spec.dtype), "shape": list(self.spec.shape)}


class Slice(Source):
    def __init__(self, array: DiskArray, text: str | None = None, *, shared: bool = False) -> None:
        self.shared = shared
        self._array = array
        self._picks = read_slice(text or "...", array.spec.shape)
        shape = tuple(1 if pick is None else len(pick) for pick in self._picks if not isinstance(pick, int))
        self.spec = Spec(array.spec.dtype, check_shape(shape))
        self.layout = self._chunked_grain(array.chunk) if array.chunk else self._flat_grain()

    def read(self, region: Region) -> Array:
        parts, ranges = iter(region), []
        for pick in self._picks:
            if isinstance(pick, int):
                ranges.append(range(pick, pick + 1))
                continue
            part = next(parts)
            if pick is not None:
                ranges.append(pick[part])
        turns = tuple(slice(None, None, -1 if positions.step < 0 else 1) for positions in ranges)
        values = self._array.read([positions[turn] for positions, turn in zip(ranges, turns, strict=True)])
        return cut(values, turns).reshape(shape_of(region))

    def _chunked_grain(self, chunk: Shape) -> ReadLayout:
        sizes, own, phase = iter(chunk), [], []
        chunk_bytes = math.prod(chunk) * self.spec.dtype.itemsize
        for pick in self._picks:
            size = 1 if pick is None else next(sizes)
            if isinstance(pick, int):
                continue
            step = abs(pick.step) if pick else 1
            into_chunk = (pick.start if pick.step > 0 else -1 - pick.start) % size if pick else 0
            # A step that does not divide the chunk size meets the chunks' edges alike only every few chunks.
            period = step // math.gcd(size, step)
            if step < size and chunk_bytes * period <= MOST_DECODED:
                own.append(size * period // step)
                chunk_bytes *= period
            else:
                own.append(max(size // step, 1))
            phase.append((into_chunk - size) // step % own[-1])
        return ReadLayout(loaded=False, on_disk=True, chunk=tuple(own), phase=tuple(phase), chunk_bytes=chunk_bytes)

    def _flat_grain(self) -> ReadLayout:
        """Short, scattered runs cost a page each, so fewer of them make a span."""
        array, run = self._array, 1
        picks = [pick for pick in self._picks if pick is not None]
        for axis in innermost_first(array.spec.shape, array.fortran):
            pick = picks[axis]
            run *= max(len(pick), 1) if isinstance(pick, range) and abs(pick.step) == 1 else 1
            if (1 if isinstance(pick, int) else len(pick)) < array.spec.shape[axis]:
                break
        spread = min(array.spec.nbytes // max(self.spec.size, 1), PAGE // run)
        return ReadLayout(array.fortran, loaded=False, on_disk=True, chunk_bytes=max(self.spec.dtype.itemsize, spread))


def read_slice(text: str, shape: Shape) -> list[Pick]:
    """NumPy's basic slicing as text: integers, start:stop:step, ... and None."""
    inner = text.strip()
    inner = inner[1:-1] if inner[:1] + inner[-1:] == "[]" else inner
    items = [item.strip() for item in inner.strip().removesuffix(",").split(",", 2 * MAX_RANK + 1)]
    spare = len(shape) - sum(item not in ("...", "None") for item in items)
    if spare < 0 or items.count("...") > 1:
        raise _invalid(text, f"has more indices than shape {list(shape)} has axes, or ... more than once")
    at = items.index("...") if "..." in items else len(items)
    items[at : at + 1] = [":"] * spare
    sizes = iter(shape)
    return [None if item == "None" else _pick(text, item, next(sizes)) for item in items]


def _pick(text: str, item: str, size: int) -> range | int:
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
