"""Array formats that we know and cannot read. Such a file is reported, so that no check passes it by in silence."""

import re
from collections.abc import Iterable
from typing import NamedTuple

from service.core.errors import Refusal
from service.storage.stores.store import unreadable

_FROM_PYTORCH = (  # save_file refuses tensors that share memory, as tied weights do, and those that are not contiguous
    "Convert it in Python: import torch, safetensors.torch; "
    "w = torch.load(path, map_location='cpu', weights_only=True); w = w.get('state_dict', w); "
    "safetensors.torch.save_file({k: v.contiguous().clone() for k, v in w.items()}, 'model.safetensors')"
)
_NO_PICKLES = "Nothing is ever unpickled."


class Foreign(NamedTuple):
    """One such format, and how to recognise it."""

    what: str
    names: str = ""  # a pattern for the ending of a file's name, after a dot
    signature: bytes = b""  # a pattern for its first bytes
    member: str = ""  # if it is a zip archive, a pattern for a path that it has
    mend: str = "Convert it to .npy, safetensors, NetCDF or Zarr."

    def refusal(self, name: str, verb: str = "It is") -> Refusal:
        return unreadable(name, f"{verb} {self.what}, which is not supported. {self.mend}")


FOREIGN = (
    Foreign(
        "a PyTorch checkpoint",
        "pt|pth|ckpt|pt2|ptl",
        rb"\x80\x02\x8a\x0a\x6c\xfc\x9c\x46\xf9\x20\x6a\xa8\x50\x19",
        r"[^/]*/(data\.pkl|archive_format)",
        f"{_NO_PICKLES} {_FROM_PYTORCH}",
    ),
    Foreign(
        "an index of PyTorch's pickled shards",
        r"bin\.index\.json",
        rb'(\xef\xbb\xbf)?\s*\{.*"weight_map"\s*:\s*\{.*\.bin"',
        mend=f"{_NO_PICKLES} Load the model with transformers, whose save_pretrained writes safetensors.",
    ),
    Foreign(
        "a Python pickle",
        "pkl|pickle|joblib|pdparams",
        rb"\x80[\x04\x05]\x95|\x80[\x02\x03](c\w+[.\n]|[}\]]q\x00)",
        mend=f"{_NO_PICKLES} If you trust it, load it and convert it with numpy.savez or to safetensors.",
    ),
    Foreign("a PyTorch checkpoint or raw bytes", "bin", mend=f"{_NO_PICKLES} {_FROM_PYTORCH}"),
    Foreign("ONNX", r"onnx|onnx[._]data|ort"),
    Foreign("GGML, from before GGUF", "ggml", mend="Convert it to GGUF."),
    Foreign("TensorFlow Lite", "tflite", rb".{4}TFL3"),
    Foreign("a TensorFlow model or checkpoint", r"pb|tfrecords?|data-\d{5}-of-\d{5}"),
    Foreign("a Keras archive", "keras", member=r"model\.weights\.h5", mend="Unzip it, and use model.weights.h5."),
    Foreign("MessagePack, as in Flax's checkpoints", r"msgpack|msgpack\.index\.json"),
    Foreign("an OCDBT store, as in Orbax's checkpoints", "ocdbt"),
    Foreign("a Core ML model", "mlmodel"),
    Foreign("an ExecuTorch program", "pte"),
    Foreign("a NeMo archive", "nemo"),
    Foreign("a Faiss index or vector file", "faiss|[fib]vecs"),
    Foreign("TIFF", "tiff?", rb"II[*+]\x00|MM\x00[*+]"),
    Foreign("GRIB", "gri?b[12]?", rb"GRIB.{3}[\x01\x02]"),
    Foreign("Arrow", "arrow|feather", rb"ARROW1\x00\x00"),
    Foreign("a MATLAB file from before v7.3", "mat", rb"MATLAB 5\.0 MAT", mend="Save it with save(..., '-v7.3')."),
    Foreign("HDF4", "hdf|hdf4|h4|he4", rb"\x0e\x03\x13\x01", mend="Convert it with h4toh5."),
    Foreign("FITS", "fits?|fts|fz", rb"SIMPLE  = {21}[TF]"),
    Foreign("NIfTI", "nii", rb".{344}n[+i]1\x00|.{4}n[+i]2\x00\r\n"),
    Foreign("DICOM", "dcm", rb".{128}DICM"),
    Foreign("NRRD", "nrrd", rb"NRRD000\d"),
    Foreign("MRC", "mrcs?"),
    Foreign("R's data", "rds|rda|rdata"),
)
_PACKING = r"\.(gz|bz2|xz|zst|tar|tgz)"
_PACKED = Foreign("an array file that has been compressed or archived", mend="Unpack it.")
_OURS = "npy|npz|safetensors|nc|nc4|h5|hdf5|zarr|gguf|parquet"


def by_content(head: bytes) -> Foreign | None:
    return next((each for each in FOREIGN if each.signature and re.match(each.signature, head, re.DOTALL)), None)


def by_members(paths: Iterable[str]) -> Foreign | None:
    archives = [each for each in FOREIGN if each.member]
    return next((each for path in paths for each in archives if re.fullmatch(each.member, path)), None)


def by_name(name: str) -> Foreign | None:
    name = name.rpartition("/")[2].lower()
    if re.search(rf"\.({_OURS})({_PACKING})+$", name):
        return _PACKED
    return next((each for each in FOREIGN if re.search(rf"\.({each.names})({_PACKING})*$", name)), None)
