"""Zip archives: NumPy's .npz, and zipped Zarr stores. Any other member is listed too, as one that cannot be read."""

from functools import partial
from typing import NamedTuple

from service.core.errors import Refusal, show
from service.runtime.requester import requester
from service.storage.arrays import StoredArray
from service.storage.formats import foreign, zarr
from service.storage.formats.format import Contents, FileFormat, Found, named_with
from service.storage.formats.npy import MAGIC, open_npy
from service.storage.stores.archives import Archive, ArchiveEntry
from service.storage.stores.disk import BYTES_PER_NAME
from service.storage.stores.members import Deflated
from service.storage.stores.store import ZARR_METADATA, is_hidden, unreadable

_OF_DOCUMENTS = ("[Content_Types].xml", "mimetype", "META-INF/MANIFEST.MF")  # as in a .docx, an .odt and a .jar


class _Survey(NamedTuple):
    """What an archive has."""

    members: list[str]  # in order
    paths: dict[str, str]  # of each member: a file, or the folder of a Zarr array


def _is_zarr_array(archive: Archive, folder: str) -> bool:
    try:
        return zarr.open_folder(ArchiveEntry(archive, folder)) is not None
    except Refusal as refusal:
        if refusal.code != "unreadable_file":
            raise
        return True  # opening it says what is wrong


def _is_inside(path: str, folders: set[str]) -> bool:
    parts = path.split("/")
    return any("/".join(parts[:depth]) in folders for depth in range(len(parts)))


def _survey(archive: Archive, is_npz: bool) -> tuple[_Survey, int]:
    """The members of an .npz are named by keys, which may start with a dot. Those of another zip were files."""
    paths = [path for path in archive.paths if is_npz or not is_hidden(path)]
    metadata = {path for path in paths if path.rpartition("/")[2] in ZARR_METADATA}
    folders = {path.rpartition("/")[0] for path in metadata}
    arrays = {folder for folder in folders if _is_zarr_array(archive, folder)}
    found = {folder: folder for folder in arrays}
    for path in paths:
        if path not in metadata and not _is_inside(path, arrays):
            key = path.removesuffix(".npy")
            found[key if key and key not in found else path] = path
    return _Survey(sorted(found), found), sum(2 * (len(name) + BYTES_PER_NAME) for name in found)


def _npy(archive: Archive, path: str, name: str) -> StoredArray:
    member = archive.open(path, name)
    if not path.endswith(".npy") and member.first(len(MAGIC)) != MAGIC:
        if known := foreign.by_name(path):
            raise known.refusal(name, "Its name is that of")
        raise unreadable(name, "Only .npy files and Zarr arrays are read inside a zip archive. Unzip it.")
    array = open_npy(member)
    if isinstance(member, Deflated):
        array.shared = False  # each task on a cluster would have to inflate it from the start
        array.held_bytes = member.most_bytes
    return array


def _member(archive: Archive, paths: dict[str, str], member: str) -> StoredArray:
    entry = ArchiveEntry(archive, paths[member])
    if entry.is_folder and (contents := zarr.open_folder(entry)):
        return contents.open("")
    return _npy(archive, paths[member], f"{archive.file.name}/{member}")


def _open(found: Found) -> Contents | None:
    file, archive = found.file, Archive(found.file)
    is_npz = named_with(".npz")(found)
    if not is_npz and (known := foreign.by_members(archive.paths)):
        raise known.refusal(file.name)
    members, paths = requester().remembered(("members", file.identity, is_npz), partial(_survey, archive, is_npz))
    if not members or any(path.endswith(".npy") or path not in archive for path in paths.values()):
        return Contents(members, partial(_member, archive, paths))
    if any(path in archive for path in _OF_DOCUMENTS):
        return None
    if known := foreign.by_members(archive.paths):
        raise known.refusal(file.name)
    some = ", ".join(map(show, members[:3]))
    raise unreadable(file.name, f"It is a zip archive with no .npy file or Zarr array. Unzip it, to get at {some}.")


FORMAT = FileFormat(
    "NumPy's .npz, and zipped Zarr",
    "arrays.npz/<name>",
    _open,
    lambda head: head.startswith(b"PK\3\4"),
    named_with(".npz", ".zarr.zip"),
)
