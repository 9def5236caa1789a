"""The arrays that label a Zarr array: those in its group, or in a group above, that have the names of its axes.

No one version covers an array, so its coordinates are known by the versions of all their files. Those that were looked
at last time are asked about together, which on a remote store is one wait.
"""

import json
import math
import re
import secrets
from collections.abc import Hashable, Iterable, Iterator, Sequence
from contextlib import suppress
from functools import partial
from itertools import product
from typing import Any

from service.core.dtypes import Array
from service.core.errors import Refusal
from service.core.labels import LONGEST_NAME
from service.runtime.requester import requester
from service.storage.arrays import StoredArray
from service.storage.coordinates import label
from service.storage.formats.zarr import nczarr
from service.storage.formats.zarr.chunks import ZarrArray
from service.storage.formats.zarr.metadata import Metadata, from_version_2, from_version_3
from service.storage.formats.zarr.nodes import VERSION_2, VERSION_3, Node, array_in, completed
from service.storage.helpers.pool import HelperError, ask
from service.storage.stores.disk import may_change_unseen
from service.storage.stores.store import Entry, Fetched, Wanted, removed, unreadable
from service.storage.variables import Text, Variable, unpacked_text

MOST_FILES = 2**16  # of one axis's coordinates
MOST_EXPECTED = 64  # files of a group that are asked about ahead of need

_OF_A_GROUP = {VERSION_2: ".zgroup", VERSION_3: VERSION_3}
_OF_AN_ARRAY = {VERSION_2: (VERSION_2, ".zattrs"), VERSION_3: (VERSION_3,)}
_TEXT = re.compile(r"[<>|][SU]\d+|\|O|string|variable_length_bytes|fixed_length_utf32|null_terminated_bytes")


def metadata_of(name: str, node: Node) -> Metadata:
    if node.key == VERSION_3:
        return from_version_3(name, node.document)
    return from_version_2(name, node.document, node.attributes or {})


def opened(folder: Entry, node: Node, metadata: Metadata) -> StoredArray:
    array = ZarrArray(folder, metadata, node.key, node.version)
    if node.is_from_netcdf:
        array.implied_fill = nczarr.implied_fill(metadata.fill, array.spec.dtype, metadata.attributes)
    return array


class _Group:
    """A folder, whose files are each looked at once."""

    def __init__(self, folder: Entry, asker: Hashable) -> None:
        self.folder = folder
        *above, last = folder.name.split("/")[:-1] or [".."]
        if last not in (".", ".."):  # so that messages say a.zarr/x, and not a.zarr/t/../x
            folder.name = "/".join(above)
        self._expected: set[str] = requester().remembered(("expected", folder.place, asker), lambda: (set(), 2**13))
        self._versions: dict[str, Hashable] = {}

    def versions(self, keys: Sequence[str]) -> tuple[Hashable, ...]:
        """None for a file that is absent."""
        if not self._versions:
            with suppress(Refusal):  # which is met again below, if the file is still needed
                self._look_at(self._expected.copy())
        self._look_at([key for key in keys if key not in self._versions])
        if len(self._expected) + len(keys) <= MOST_EXPECTED:
            self._expected.update(keys)
        return tuple(self._versions[key] for key in keys)

    def _look_at(self, keys: Iterable[str]) -> None:
        if wanted := [Wanted(key, 1, 0) for key in keys]:
            self._versions |= {each.key: self._version(found) for each, found in self.folder.fetch(wanted)}

    def _version(self, found: Fetched | None) -> Hashable:
        if found and not self.folder.is_remote and may_change_unseen(found.touched):
            return secrets.token_bytes()
        return found and (found.version, found.touched)


class Neighbours:
    """Of one array, whose axes have these sizes."""

    def __init__(self, folder: Entry, key: str, sizes: dict[str | None, int]) -> None:
        self._folder, self._key, self._sizes = folder, key, sizes
        self._known: list[_Group] = []

    def _groups(self) -> Iterator[_Group]:
        """From its own outward."""
        yield from self._known
        while folder := (self._known[-1].folder if self._known else self._folder).parent():
            self._known.append(_Group(folder, self._folder.place))
            yield self._known[-1]

    def named(self, name: str) -> Variable | None:
        if "/" in name or name.startswith(".") or not name.isprintable() or len(name) > LONGEST_NAME:
            return None
        keys = [_OF_A_GROUP[self._key], *(f"{name}/{key}" for key in _OF_AN_ARRAY[self._key])]
        for height, group in enumerate(self._groups()):
            is_group, *versions = group.versions(keys)
            if not is_group:
                return None
            identity = group.folder.place, group.folder.name, name, *versions
            if versions[0] and (about := requester().remembered(identity, partial(_About.of, group.folder, name))):
                variable = about.variable(group, name, identity)
                # A group may have an axis of its own by the name of one above it.
                is_another = height and name in self._sizes and variable.shape[:1] != (self._sizes[name],)
                return None if is_another else variable
        return None


class _About:
    """What a neighbour's metadata says."""

    def __init__(self, name: str, node: Node) -> None:
        self.node = node
        dtype = node.document.get("dtype", node.document.get("data_type"))
        self.dtype = str(dtype.get("name") if isinstance(dtype, dict) else dtype)
        self.is_text = bool(_TEXT.fullmatch(self.dtype))
        self.metadata = metadata_of(name, _as_if_of_bytes(node) if self.is_text else node)

    @classmethod
    def of(cls, group: Entry, name: str) -> tuple["_About | None", int]:
        if not ((folder := group.child(name)) and (node := array_in(folder))):
            return None, 0
        node = completed(folder, node)
        return cls(folder.name, node), 12 * len(repr(node))

    def variable(self, group: _Group, own: str, identity: Hashable) -> Variable:
        name, shape = group.folder.name_of(own), self.metadata.spec.shape
        text = Text(partial(self.text, group.folder, f"{own}/", name), self.dtype[1:] == "S1" and len(shape) == 2)
        return Variable(
            name,
            self.metadata.dimension_names,
            shape,
            self.metadata.attributes,
            text if self.is_text else partial(self._numbers, group.folder, own, name),
            (group.folder.place, name, self.node.version),
            lambda: (identity, group.versions([f"{own}/{key}" for key in self._keys(name)])),
        )

    def _keys(self, name: str) -> list[str]:
        """Of the files that its values are in."""
        about = self.metadata
        per_file = about.shards.grid if about.shards else (1,) * len(about.chunk)
        sides = zip(about.spec.shape, about.chunk, per_file, strict=True)
        grid = [-(-size // (side * count)) for size, side, count in sides]
        if math.prod(grid) > MOST_FILES:
            raise unreadable(name, f"It is in over {MOST_FILES} files, which is the limit for coordinates.")
        return list(map(about.key_of, product(*map(range, grid))))

    def _numbers(self, group: Entry, own: str, name: str) -> StoredArray:
        if not (folder := group.child(own)):
            raise removed(name)
        array = opened(folder, self.node, self.metadata)
        label(array, ())
        return array

    def text(self, folder: Entry, prefix: str, name: str, most_bytes: int) -> Array:
        files, room = {}, most_bytes
        for wanted, found in folder.fetch(Wanted(prefix + key, most_bytes, None, key) for key in self._keys(name)):
            if found:
                files[wanted.note], room = found.data, room - len(found.data)
            if room < 0:
                raise unreadable(name, f"Its text needs over {most_bytes} bytes, which is the limit.")
        is_bytes = self.dtype[1] == "S"  # to which netCDF-C gives a byte order
        document = json.dumps(self.node.document | ({"dtype": f"|{self.dtype[1:]}"} if is_bytes else {}))
        try:
            return unpacked_text(ask("zarr.text", nbytes=most_bytes, metadata=document, files=files, most=most_bytes))
        except HelperError as error:
            raise unreadable(name, str(error)) from None


def read_text(folder: Entry, node: Node, most_bytes: int) -> Array:
    return _About(folder.name, node).text(folder, "", folder.name, most_bytes)


def _as_if_of_bytes(node: Node) -> Node:
    """All else about an array of text is then checked as for any other, which refuses a pickle."""
    dtype: dict[str, Any] = {"data_type": "uint8"} if node.key == VERSION_3 else {"dtype": "|u1"}
    return node._replace(document=node.document | dtype | {"fill_value": 0})
