"""The file that --output names, in the format that its ending says."""

from pathlib import Path
from typing import BinaryIO

from service.calls.graphs import fit_to_store
from service.cli.drafts import is_stream
from service.cli.flags import CommandError
from service.core.dtypes import BFLOAT16, Array, DType
from service.core.errors import Refusal
from service.core.files import write_all
from service.core.specs import Spec
from service.engine.jobs import Job
from service.engine.loops.writing import WriteAt, Written
from service.graph.marks import Marks
from service.graph.searches import with_nothing_negative
from service.storage.formats import npy, npy_signature, safetensors
from service.storage.stores.disk import File

KEY = "result"  # in a safetensors file


def _is_safetensors(path: Path) -> bool:
    return path.suffix.lower() == ".safetensors"


def check_name(path: Path) -> None:
    is_known = path.suffix.lower() == ".npy" or _is_safetensors(path)
    is_device = not path.suffix and is_stream(path)
    if not (is_known or is_device):
        raise CommandError(f"--output takes the name of a .npy or .safetensors file, and {path} is neither.")


def is_a_result(path: Path) -> bool:
    """Whether --output wrote this file: a signed .npy, or a safetensors file with only our key."""
    try:
        with File(path, str(path)) as file:
            if _is_safetensors(path):
                return list(safetensors.Safetensors(file).keys) == [KEY]
            length = npy.header_bytes(file.read(0, npy.PREFIX_BYTES))
            header = file.read(0, length)
            return npy_signature.is_signed(header) and file.size == length + npy.read_header(header).spec.nbytes
    except Refusal:
        return False


def check_can_hold(path: Path, dtype: DType) -> None:
    if dtype == BFLOAT16 and not _is_safetensors(path):
        raise CommandError("A .npy file has no code for bfloat16. Write a .safetensors file, or use --json.")


def fit_to_write(job: Job, path: Path) -> Job:
    """A .npy declares no missing values, so none of its NaNs can pass for one."""
    fit = fit_to_store if _is_safetensors(path) else with_nothing_negative
    return job._replace(outputs=tuple(map(fit, job.outputs)))


class Output:
    """A safetensors file if its name says so, and otherwise a .npy."""

    def __init__(self, path: Path, draft: BinaryIO, marks: Marks) -> None:
        self._path = path
        self._descriptor = draft.fileno()
        self._marks = marks.in_a_file()

    def begin(self, spec: Spec) -> Written:
        if _is_safetensors(self._path):
            header = safetensors.write_header(KEY, spec, {}, self._marks)
        else:
            header = npy_signature.signed_header(spec, self._marks.is_from_search)
        write_all(self._descriptor, memoryview(header), 0)
        return Written(*spec, [lambda data, offset: write_all(self._descriptor, data, len(header) + offset)])

    def write(self, values: Array) -> None:
        self.begin(Spec(values.dtype, values.shape)).fill(values, lambda: None)

    async def writer(self, _: str, spec: Spec) -> WriteAt:
        return self.begin(spec).writers[0]
