"""Replies of the Open Inference Protocol. A request's `id` is put in last, so one plan serves requests with any."""

import json
import re
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

from service.core.dtypes import SPELLINGS, Array, DType, Shape, raw_bytes
from service.core.labels import Labels
from service.wire.documents import Buffer
from service.wire.formats import Format
from service.wire.labels import texts_of
from service.wire.replies import json_list, write_document

VERSION = "1"
HEADER_LENGTH = b"inference-header-content-length"

_END_OF_HEADER = b"\n"  # which compact JSON has nowhere else
_OPENING_WITH_ID = re.compile(rb'\{"id": ?"[!#-\[\]-~]{1,256}"')


def describe_tensor(name: str, dtype: DType | None, shape: Shape) -> dict[str, Any]:
    """With no dtype, it is times or text."""
    return {"name": name, "datatype": "BYTES" if dtype is None else SPELLINGS[dtype].triton_name, "shape": shape}


@dataclass(frozen=True)
class InferenceReply:
    """It writes JSON, and after that the bytes of any binary outputs."""

    model: str
    outputs: tuple[tuple[str, bool], ...]  # each one's name, and whether it is to be binary

    def __call__(self, arrays: Sequence[Array], labels: Sequence[Labels]) -> list[Buffer]:
        text: list[Buffer] = [_open({"model_name": self.model, "model_version": VERSION}) + b',"outputs":[']
        binary: list[Buffer] = []
        for index, ((name, is_binary), array, own) in enumerate(zip(self.outputs, arrays, labels, strict=True)):
            fields = describe_tensor(name, array.dtype if own.codebook is None else None, array.shape)
            data: list[bytes] = []
            if own.codebook is not None:
                fields["data"] = [each or "" for each in texts_of(array, own.codebook)]
            elif is_binary and array.size:  # tritonclient reads zero bytes as float64
                fields["parameters"] = {"binary_data_size": array.nbytes}
                binary.append(raw_bytes(array))
            else:
                data = [b',"data":', *json_list(array)]
            text += b"," * bool(index) + _open(fields), *data, b"}"
        return [b"".join([*text, b"]}", _END_OF_HEADER]), *binary] if binary else [*text, b"]}"]


def _open(fields: dict[str, Any]) -> bytes:
    return write_document(fields, Format.JSON).removesuffix(b"}")


def opening_with(id: str | None) -> bytes:
    return b'{"id":%s' % json.dumps(id).encode() if id else b""


def end_of_id(body: Buffer) -> int:
    """Of a request that opens with a plain one, as the stock clients write it. 0 for any other."""
    return found.end() if (found := _OPENING_WITH_ID.match(body)) else 0


def opening_of(body: Buffer, id_end: int) -> bytes:
    """What `opening_with` gives for the id that a request opens with."""
    return bytes(body[:id_end]).replace(b'{"id": ', b'{"id":', 1)


def addressed(start: bytes, opening: bytes) -> tuple[bytes, int]:
    """A reply or its first piece, with any id. Also the length of its JSON if bytes follow that, and otherwise 0."""
    if opening:
        start = b"%s,%s" % (opening, start[1:])
    return start, start.find(_END_OF_HEADER) + 1
