"""A checkpoint in several safetensors files, by its index."""

import re

from service.storage.formats.format import Contents, FileFormat, Found, named_with
from service.storage.formats.safetensors import Checkpoint
from service.storage.formats.shard_index import SUFFIX, read_index


def _open(found: Found) -> Contents:
    index = read_index(found.file)
    checkpoint = Checkpoint(found, index=index)
    return Contents(index.keys, checkpoint.open, verbatim=checkpoint.verbatim)


def _claims(head: bytes) -> bool:
    """PyTorch's own checkpoints have such an index too, of pickles."""
    return bool(re.match(rb'(?s)(\xef\xbb\xbf)?\s*\{.*"weight_map"\s*:\s*\{', head)) and b'.bin"' not in head


FORMAT = FileFormat("safetensors in shards", f"model{SUFFIX}/<tensor name>", _open, _claims, named_with(SUFFIX))
