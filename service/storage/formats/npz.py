"""NumPy's archive: a zip of .npy files, stored as they are or deflated."""

import struct
import zipfile

from service.core.errors import Refusal
from service.engine.runtime.requester import requester
from service.storage.arrays import StoredArray
from service.storage.documents import check_header_size
from service.storage.formats.format import Contents, FileFormat, Found, named_with
from service.storage.formats.npy import open_npy
from service.storage.stores.blocks import Blocks
from service.storage.stores.members import Deflated, Section
from service.storage.stores.store import Blob, damaged, unreadable

_LOCAL_HEADER = struct.Struct("<4s22xHH")  # a signature, and the lengths of the name and the extra field
_BYTES_PER_DIRECTORY_BYTE = 16  # that zipfile's objects take
_IS_ENCRYPTED = 1


class _Directory(Blocks):
    """zipfile reads an archive's directory in one piece, which is the time to see if there is room for it."""

    def __init__(self, file: Blob) -> None:
        super().__init__(file)
        self._name, self.weight = file.name, 0

    def read(self, size: int = -1) -> bytes:
        check_header_size(self._name, size)
        self.weight += _BYTES_PER_DIRECTORY_BYTE * max(size, 0)
        requester().reserve(_BYTES_PER_DIRECTORY_BYTE * size)
        return super().read(size) or b""


def _directory(file: Blob) -> tuple[tuple[list[str], dict[str, zipfile.ZipInfo]], int]:
    reader = _Directory(file)
    try:
        with zipfile.ZipFile(reader) as archive:
            found = {each.filename[:-4]: each for each in archive.infolist() if each.filename.endswith(".npy")}
    except Refusal:
        raise
    except (zipfile.BadZipFile, NotImplementedError, OSError, ValueError, struct.error):
        raise damaged(file.name, "it has no sound zip directory at its end, as if it were cut short") from None
    found.pop("", None)
    return (sorted(found), found), reader.weight


def _member(file: Blob, name: str, info: zipfile.ZipInfo) -> StoredArray:
    if info.flag_bits & _IS_ENCRYPTED or info.compress_type not in (zipfile.ZIP_STORED, zipfile.ZIP_DEFLATED):
        raise unreadable(name, "It is encrypted, or is compressed by another method than deflate, which NumPy uses.")
    signature, *skipped = _LOCAL_HEADER.unpack(file.read(max(info.header_offset, 0), _LOCAL_HEADER.size))
    if signature != b"PK\3\4":
        raise damaged(name, "it is not where the zip directory says")
    member: Blob = Section(file, name, info.header_offset + _LOCAL_HEADER.size + sum(skipped), info.compress_size)
    if info.compress_type == zipfile.ZIP_DEFLATED:
        member = Deflated(member, info.file_size, info.CRC)
    array = open_npy(member, lambda size: member.read(0, min(size, member.size)))
    if isinstance(member, Deflated):
        array.shared = False  # each task on a cluster would have to inflate it from the start
        array.held_bytes = member.most_bytes
    return array


def _open(found: Found) -> Contents:
    file = found.file
    members, infos = requester().remembered(("zip", file.identity), lambda: _directory(file))
    return Contents(members, lambda member: _member(file, f"{file.name}/{member}", infos[member]))


FORMAT = FileFormat("arrays.npz/<name>", _open, lambda head: head.startswith(b"PK\3\4"), named_with(".npz"))
