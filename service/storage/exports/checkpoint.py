"""Many tensors in one safetensors file. Each has its place before any is made, so they may come in any order."""

import json
from collections.abc import Mapping
from typing import NamedTuple

from service.core.dtypes import SPELLINGS, Shape
from service.core.specs import Spec
from service.storage.formats.safetensors import METADATA


class Slot(NamedTuple):
    """What the header says of one tensor."""

    dtype: str  # as safetensors spells it, so it need not be one of ours
    shape: Shape
    nbytes: int

    @classmethod
    def of(cls, spec: Spec) -> "Slot":
        return cls(SPELLINGS[spec.dtype].safetensors_name, spec.shape, spec.nbytes)


def lay_out(slots: Mapping[str, Slot], metadata: Mapping[str, str]) -> tuple[bytes, dict[str, int]]:
    """The header, and where each tensor starts in the file."""
    header: dict[str, object] = {METADATA: metadata} if metadata else {}
    starts, end = {}, 0
    for name in sorted(slots, key=lambda name: (-_alignment(slots[name]), name)):
        dtype, shape, nbytes = slots[name]
        starts[name], end = end, end + nbytes
        header[name] = {"dtype": dtype, "shape": shape, "data_offsets": (starts[name], end)}
    text = json.dumps(header, separators=(",", ":")).encode()
    text += b" " * (-len(text) % 8)
    return len(text).to_bytes(8, "little") + text, {name: 8 + len(text) + start for name, start in starts.items()}


def _alignment(slot: Slot) -> int:
    """The format allows no gaps. In falling order of this, every tensor is aligned to its elements."""
    return next(size for size in (8, 4, 2, 1) if slot.nbytes % size == 0)
