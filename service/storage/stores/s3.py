"""A bucket as a store. A folder is a prefix of keys, and an object is read only in the version that was opened."""

import math
import secrets
import time
from collections.abc import Hashable, Iterable, Iterator, Sequence
from contextlib import suppress
from dataclasses import dataclass, field
from functools import partial
from typing import TYPE_CHECKING, Any

from obstore.store import S3Store

from service.runtime.requester import requester
from service.storage.stores.disk import BYTES_PER_NAME
from service.storage.stores.reach import EVERYTHING, Reach
from service.storage.stores.s3_client import Bucket, InFlight, OddKeyError, ShortReplyError, odd_key
from service.storage.stores.store import (
    ZARR_METADATA,
    Blob,
    Entry,
    Extent,
    Fetched,
    Wanted,
    changed,
    cut_short,
    is_hidden,
    removed,
)

if TYPE_CHECKING:
    from obstore import GetOptions, GetResult, ObjectMeta

STALE_SECONDS = 60  # for which the later pages of a listing may use the names that its first page got


def _version(meta: "ObjectMeta") -> str:
    return meta["e_tag"] or str(meta["last_modified"])


async def _body(reply: "GetResult", start: int, size: int) -> memoryview:
    answered = reply.range
    data = memoryview(await reply.bytes_async())
    if (*answered, len(data)) != (start, start + size, size):
        raise ShortReplyError
    return data


@dataclass
class S3Object(Blob):
    """One version of an object."""

    bucket: Bucket
    key: str
    name: str
    size: int
    e_tag: str | None
    version: str

    is_remote = True

    def __post_init__(self) -> None:
        self.identity = self.bucket.name, self.key, self.size, self.e_tag or secrets.token_bytes()

    def fetch(self, extents: Iterable[Extent]) -> Iterator[tuple[Extent, memoryview]]:
        arriving = InFlight(extents, lambda extent: self.bucket.start(self.name, partial(self._get, extent)))
        return (self._put_in_place(extent, data) for extent, data in arriving)

    def _put_in_place(self, extent: Extent, data: memoryview | None) -> tuple[Extent, memoryview]:
        if data is None:
            raise removed(self.name)
        if extent.into:
            extent.into[:] = data
        return extent, extent.into or data

    async def _get(self, extent: Extent, store: S3Store) -> memoryview:
        start, size = extent[:2]
        if start + size > self.size:
            raise cut_short(self.name, self.size)
        if not size:
            return memoryview(b"")
        reply = await store.get_async(self.key, options={"range": (start, start + size), "if_match": self.e_tag})
        if _version(reply.meta) != self.version:  # not every store honours If-Match
            raise changed(self.name)
        return await _body(reply, start, size)


@dataclass
class S3Entry(Entry):
    """An object, or else a prefix, under which there may be nothing."""

    bucket: Bucket
    key: str
    name: str
    bound: str | None = None  # a prefix. With one, nothing outside it or hidden in it is reached.
    meta: "ObjectMeta | None" = None
    reach: Reach = EVERYTHING
    _listed: dict[str, "ObjectMeta | None"] = field(default_factory=dict, repr=False)

    is_remote = True

    def __post_init__(self) -> None:
        self.place, self.is_folder = self.key, self.meta is None

    def __getstate__(self) -> dict[str, Any]:
        return self.__dict__ | {"_listed": {}}

    def _key_of(self, part: str) -> str:
        return f"{self.key}/{part}" if self.key else part

    def _from_root(self, key: str) -> str:
        return key.removeprefix(f"{self.bound}/") if self.bound else key

    @property
    def is_whole(self) -> bool:
        return self.reach.covers("" if self.key == self.bound else self._from_root(self.key))

    def within(self, reach: Reach) -> "S3Entry":
        return S3Entry(self.bucket, self.key, self.name, self.bound, reach=reach)

    @property
    def identity(self) -> Hashable:
        return self.open().identity if self.meta else None

    def open(self) -> S3Object:
        assert self.meta
        return S3Object(self.bucket, self.key, self.name, self.meta["size"], self.meta["e_tag"], _version(self.meta))

    def child(self, part: str) -> "S3Entry | None":
        key, name = self._key_of(part), self.name_of(part)
        if part in ("", "."):
            return self
        if (self.bound is not None and is_hidden(part)) or not self.reach.may_find(self._from_root(key)):
            return None
        if part == ".." or len(key.encode(errors="replace")) > 1024 or not _can_be_in_a_key(part):
            if part in self._listed:
                raise odd_key(name)
            return None
        entry = S3Entry(self.bucket, key, name, self.bound, self._meta_of(part), self.reach)
        if not self.reach.finds(self._from_root(key), is_folder=entry.is_folder):
            return None
        return None if self.bound is not None and entry.is_folder and part in ZARR_METADATA else entry

    def _meta_of(self, part: str) -> "ObjectMeta | None":
        """None for a folder."""
        if part in self._listed:
            return self._listed[part]
        folder = S3Entry(self.bucket, self._key_of(part), self.name_of(part))
        meta = self.bucket.ask(folder.name, lambda store: store.head_async(folder.key))
        # Some stores answer for a folder as if it were an empty object.
        return meta if meta and (meta["size"] or not folder.some_names()) else None

    def parent(self) -> "S3Entry | None":
        if self.key == (self.bound or ""):
            return None
        return S3Entry(self.bucket, self.key.rpartition("/")[0], self.name_of(".."), self.bound, reach=self.reach)

    def names(self, *, fresh: bool = True) -> Sequence[str]:
        """Stores differ in the order in which they list keys, so a folder's are all fetched and then sorted."""
        latest: list[Any] = requester().remembered(("latest", self.bucket, self.key), lambda: ([-math.inf, None], 0))
        if fresh or time.monotonic() > latest[0] + STALE_SECONDS:
            latest[:] = time.monotonic(), secrets.token_bytes()
        names, self._listed = requester().remembered(("names", latest[1]), self._list)
        if self.is_whole:
            return names
        return [name for name in names if self.reach.shows(self._from_root(self._key_of(name)))]

    def _list(self) -> tuple[tuple[list[str], dict[str, "ObjectMeta | None"]], int]:
        folders, objects = self._folders_and_objects()
        start = len(self._key_of(""))
        listed: dict[str, ObjectMeta | None] = {key[start:]: None for key in folders}
        listed |= {each["path"][start:]: each for each in objects if each["size"] or each["path"][start:] not in listed}
        listed.pop("", None)  # the empty object by which some tools mark a folder
        return (sorted(listed), listed), sum(2 * len(name) + 8 * BYTES_PER_NAME for name in listed)

    def _folders_and_objects(self) -> tuple[Sequence[str], Sequence["ObjectMeta"]]:
        with suppress(OddKeyError):
            found = self.bucket.ask(self.name, lambda store: store.list_with_delimiter_async(self.key or None))
            if not found:
                return (), ()
            if "" not in found["common_prefixes"]:  # which is what obstore makes of a key that starts with a slash
                return found["common_prefixes"], found["objects"]
        from service.storage.stores.s3_odd_keys import list_exactly  # noqa: PLC0415

        return list_exactly(self.bucket, self._key_of(""), self.name)

    def some_names(self) -> Iterable[str]:
        async def first_page(store: S3Store) -> Sequence["ObjectMeta"]:
            return await anext(store.list(self.key or None, chunk_size=64), [])

        if not self.is_whole:
            return self.names()
        start = len(self._key_of(""))
        try:
            return [each["path"][start:].partition("/")[0] for each in self.bucket.ask(self.name, first_page) or ()]
        except OddKeyError:
            return self.names()

    def fetch(self, wanted: Iterable[Wanted]) -> Iterator[tuple[Wanted, Fetched | None]]:
        return iter(InFlight(wanted, lambda each: self.bucket.start(self.name_of(each.key), partial(self._get, each))))

    async def _get(self, wanted: Wanted, store: S3Store) -> Fetched | None:
        key, size, offset, _ = wanted
        if not (size and self.reach.finds(self._from_root(self._key_of(key)), is_folder=False)):
            return None
        # Always a range, because the reply then has the object's size apart from its own length.
        name, start = self.name_of(key), offset or 0
        options: GetOptions = {"range": {"suffix": size} if start < 0 else (start, start + size)}
        reply = await store.get_async(self._key_of(key), options=options)
        meta = reply.meta
        data = await _body(reply, *wanted.bounds(name, meta["size"]))
        return Fetched(data, _version(meta), meta["last_modified"].timestamp())


def _can_be_in_a_key(part: str) -> bool:
    return not any(character < " " or character in "/\x7f" or "\ud800" <= character <= "\udfff" for character in part)
