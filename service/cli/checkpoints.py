"""A new checkpoint, with an array for each match of `{n}`: what goes into it, and what the user is told of the rest."""

from collections import Counter
from collections.abc import Iterator, Mapping, Sequence
from pathlib import Path

from service.cli.flags import CommandError
from service.cli.outputs import Safetensors
from service.cli.stamps import is_stamped
from service.core.dtypes import DType, is_float, name_of
from service.core.errors import show
from service.core.sizes import MIB
from service.core.specs import Spec
from service.engine.loops.writing import WriteAt
from service.runtime.requester import requester
from service.storage.arrays import Quantization
from service.storage.exports.checkpoint import Slot, lay_out
from service.storage.formats.format import Verbatim
from service.storage.formats.kept_labels import LABELS
from service.storage.formats.safetensors import METADATA
from service.storage.matches import Varying
from service.storage.names import spelling_in
from service.storage.stores.store import Extent
from service.storage.templates import Template

COPIED_AT_ONCE = 4 * MIB
_ABOUT_THE_VALUES = (LABELS, "missing", "notFound")  # our own metadata, which would not hold for the new ones


def is_a_checkpoint(path: Path) -> bool:
    """One that --output wrote."""
    return is_stamped(path.stat()) or Safetensors.is_a_result(path)


class Recipe:
    """Call `choose`, and once the matches are planned, `arrange`. Both read headers, so they are for a thread."""

    def __init__(self, inputs: Sequence[Varying], *, copies_rest: bool) -> None:
        self._inputs, self._first = inputs, inputs[0].template
        self._copies_rest = copies_rest
        if copies_rest and not (self._first.contents and self._first.contents.verbatim):
            raise CommandError("--copy-rest needs a first input such as model.safetensors/{n}, or the index of shards.")
        self._read: set[str] = set()  # by whole name, as are the next
        self._scales: set[str] = set()
        self.keys: dict[str, str] = {}  # the name in the new file, of each match
        self.copies: dict[str, Verbatim] = {}
        self.notes: list[str] = []

    def choose(self, matches: Sequence[str]) -> list[str]:
        """Without the scales that go into the values. Beside those, a scale would be applied a second time."""
        for match in matches:
            requester().check()
            names = {x.template.name_of(match) for x in self._inputs}
            self._read |= names
            for x in self._inputs:
                self._scales |= {each for each in _scales(x.template, match) if x.decode is not False or each in names}
        self.keys = {each: _key(self._first, each) for each in matches if self._first.name_of(each) not in self._scales}
        if METADATA in self.keys.values():
            raise CommandError(f"A safetensors file cannot hold an array called {METADATA}.")
        return list(self.keys)

    def arrange(self, changes: Mapping[str, tuple[DType, Spec]]) -> tuple[bytes, dict[str, int]]:
        """From each match's dtype in the first input and its result, the header and where each array starts."""
        self._check_dtypes(changes)
        written, contents = set(self.keys.values()), self._first.contents
        others = [key for key in (contents.members if contents else ()) if key not in written]
        scales = [key for key in others if self._first.file + key in self._scales]
        rest = [key for key in others if self._first.file + key not in self._scales]
        if self._copies_rest:
            assert contents
            assert contents.verbatim
            self.copies = {key: contents.verbatim(key) for key in rest}
        elif rest:
            self.notes.append(f"Left out {_some(rest)} of the first input. --copy-rest copies the rest.")
        if scales:
            self.notes.append(
                f"Left out {_some(scales)}: the scales are now in the values. "
                "Remove any quantization_config from the model's config.json."
            )
        self.notes += self._unused()
        slots = {key: Slot(each.dtype, each.shape, each.nbytes) for key, each in self.copies.items()}
        slots |= {self.keys[match]: Slot.of(spec) for match, (_, spec) in changes.items()}
        return lay_out(slots, self._metadata())

    def _check_dtypes(self, changes: Mapping[str, tuple[DType, Spec]]) -> None:
        """Among weights, integers are positions and counters. Arithmetic that is meant for weights would spoil them."""
        has_floats = any(is_float(before) for before, _ in changes.values())
        for match, (before, after) in changes.items():
            if has_floats and not is_float(before) and is_float(after.dtype):
                raise CommandError(
                    f"{show(self.keys[match])} is {name_of(before)}, and would be written as {name_of(after.dtype)}. "
                    "Give --floats to pass over such arrays, and --copy-rest to keep them as they are."
                )
        pairs = Counter((before, after.dtype) for before, after in changes.values() if before != after.dtype)
        for (before, dtype), count in pairs.items():
            self.notes.append(f"{_arrays(count)} of {name_of(before)} became {name_of(dtype)}.")

    def _unused(self) -> Iterator[str]:
        """Such as the layers of an adapter that the names do not reach."""
        files = {x.template.file: x.template.contents for x in self._inputs if x.template.file != self._first.file}
        used = self._read | self._scales
        for file, contents in files.items():
            if contents and (unused := [key for key in contents.members if file + key not in used]):
                yield f"Did not use {_some(unused)} of {show(file.removesuffix('/'))}."

    def _metadata(self) -> dict[str, str]:
        """transformers refuses a file whose metadata has no `format`."""
        found: dict[str, str] = {}
        if (contents := self._first.contents) and contents.verbatim:
            tensors = [*map(contents.verbatim, self.keys.values()), *self.copies.values()]
            for metadata in {id(each.metadata): each.metadata for each in tensors}.values():  # one for each shard
                found |= {key: value for key, value in metadata.items() if isinstance(value, str)}
        if self._copies_rest:
            return {key: value for key, value in found.items() if key not in _ABOUT_THE_VALUES}
        return {"format": found.get("format", "pt")}


def _key(template: Template, match: str) -> str:
    """An array that is a file of its own is called by its match."""
    if not template.contents:
        return match
    key = template.name_of(match).removeprefix(template.file)
    return spelling_in(template.contents.members, key) or key


def _scales(template: Template, match: str) -> list[str]:
    """The whole names of the tensors that an 8-bit weight is read with."""
    contents, key = template.contents, _key(template, match)
    if not (contents and contents.verbatim and spelling_in(contents.members, key)):
        return []
    if not contents.verbatim(key).dtype.startswith(("F8", "I8")):
        return []
    found = contents.open(key).quantization
    return [template.file + each for each in found.keys] if isinstance(found, Quantization) else []


def _arrays(count: int) -> str:
    return "1 array" if count == 1 else f"{count} arrays"


def _some(keys: Sequence[str]) -> str:
    return f"{_arrays(len(keys))} ({', '.join([*keys[:2], '...'] if keys[2:] else keys)})"


class Draft:
    """The file, whose arrays may be written in any order and by several threads."""

    def __init__(self, write: WriteAt, header: bytes, starts: Mapping[str, int]) -> None:
        self._write, self._starts = write, starts
        write(memoryview(header), 0)

    async def writer(self, key: str, _: Spec) -> WriteAt:
        return lambda data, offset: self._write(data, self._starts[key] + offset)

    def copy(self, key: str, tensor: Verbatim) -> None:
        starts = range(0, tensor.nbytes, COPIED_AT_ONCE)
        extents = (Extent(tensor.offset + at, min(COPIED_AT_ONCE, tensor.nbytes - at), note=at) for at in starts)
        for extent, data in tensor.file.fetch(extents):
            requester().check()
            self._write(data, self._starts[key] + extent.note)
