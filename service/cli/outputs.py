"""What --output names, in the format that its ending says."""

import asyncio
import json
import math
import os
import tempfile
from abc import ABC, abstractmethod
from collections.abc import Callable, Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import AbstractContextManager, contextmanager
from itertools import islice
from pathlib import Path
from typing import BinaryIO, ClassVar

import numpy as np

from service.calls.graphs import fit_to_store
from service.cli.drafts import drafting, drafting_folder, is_stream
from service.cli.flags import CommandError
from service.cli.stamps import is_stamped, stamp
from service.core.dtypes import BFLOAT16, Array
from service.core.errors import Refusal, either
from service.core.extras import require
from service.core.files import write_all
from service.core.regions import Region, shape_of
from service.core.specs import Spec, strides_of
from service.engine.jobs import Job
from service.engine.loops.writing import WriteAt, Written
from service.graph.expr import Expr
from service.graph.searches import with_nothing_negative
from service.storage.exports.cf import SIGNATURE, dataset_of
from service.storage.exports.csv import Table
from service.storage.exports.results import LONE_NAME, Result
from service.storage.formats import npy, npy_signature, safetensors
from service.storage.stores.disk import File

_START_BYTES = 2**14  # of a file, in which to look for signs that it is ours
_CHUNKS_AT_ONCE = 8

Check = Callable[[Path], None]


class Output(ABC):
    """One result on its way to a file. After `begin`, its values may come in any order. Then comes `finish`."""

    extra: ClassVar[str | None] = None  # that it needs
    is_folder: ClassVar[bool] = False

    def __init__(self, result: Result, file: BinaryIO) -> None:
        self._result = result
        self._file = file

    @classmethod
    @contextmanager
    def drafting(cls, path: Path, result: Result, check: Check) -> Iterator["Output"]:
        with drafting(path, check) as file:
            yield cls(result, file)

    @staticmethod
    @abstractmethod
    def is_a_result(path: Path) -> bool:
        """Whether --output wrote what is there."""

    @staticmethod
    def fit(x: Expr) -> Expr:
        """x, but only if the format can say all that is known of its values."""
        return x

    @classmethod
    def check(cls, result: Result) -> None:
        """Before any work is done."""
        for axis in result.axes:
            if axis.coordinates is not None:
                axis.coordinates.values  # noqa: B018 - refuses those that could not be read

    @abstractmethod
    def _open(self, result: Result) -> WriteAt: ...

    async def finish(self) -> None:  # noqa: B027 - most have nothing left to do
        pass

    def begin(self, spec: Spec) -> Written:
        """A selection's shape is known only now."""
        self._result = self._result._replace(spec=spec)
        return Written(*spec, [self._open(self._result)])

    def write(self, values: Array) -> None:
        self.begin(Spec(values.dtype, values.shape)).fill(values, lambda: None)

    async def writer(self, _: str, spec: Spec) -> WriteAt:
        return self.begin(spec).writers[0]

    def _after(self, header: bytes) -> WriteAt:
        write_all(self._file.fileno(), memoryview(header), 0)
        return lambda data, offset: write_all(self._file.fileno(), data, len(header) + offset)


class Npy(Output):
    fit = staticmethod(with_nothing_negative)  # it declares no missing values, so none of its NaNs can pass for one

    @staticmethod
    def is_a_result(path: Path) -> bool:
        try:
            with File(path, str(path)) as file:
                length = npy.header_bytes(file.read(0, npy.PREFIX_BYTES))
                header = file.read(0, length)
                return npy_signature.is_signed(header) and file.size == length + npy.read_header(header).spec.nbytes
        except Refusal:
            return False

    @classmethod
    def check(cls, result: Result) -> None:
        if (codebook := result.labels.codebook) is not None:
            raise CommandError(f"The result holds {codebook.kind}. Write a .csv, .nc or .zarr, or use --json.")
        if result.spec.dtype == BFLOAT16:
            raise CommandError("A .npy file has no code for bfloat16. Write a .safetensors file, or use --json.")

    def _open(self, result: Result) -> WriteAt:
        return self._after(npy_signature.signed_header(result.spec, result.marks.is_from_search))


class Safetensors(Output):
    fit = staticmethod(fit_to_store)

    @classmethod
    def check(cls, result: Result) -> None:
        """It holds any result, and notes which coordinates could not be read."""

    @staticmethod
    def is_a_result(path: Path) -> bool:
        try:
            with File(path, str(path)) as file:
                return list(safetensors.Safetensors(file).keys) == [LONE_NAME]
        except Refusal:
            return False

    def _open(self, result: Result) -> WriteAt:
        marks = result.marks.in_a_file()
        return self._after(safetensors.write_header(result.name, result.spec, {}, marks, result.labels))


class NetCdf(Output):
    extra = "netcdf"
    fit = staticmethod(fit_to_store)

    @staticmethod
    def is_a_result(path: Path) -> bool:
        return SIGNATURE["source"].encode() in _start_if_stamped(path)

    def _open(self, result: Result) -> WriteAt:
        from service.storage.exports import netcdf  # noqa: PLC0415 - an optional extra

        (place,) = netcdf.lay_out(self._file, dataset_of([result]))
        dtype = result.spec.dtype

        def write_at(data: memoryview, offset: int) -> None:
            write_all(self._file.fileno(), *place.of(np.frombuffer(data, dtype), offset // dtype.itemsize))

        return write_at

    async def finish(self) -> None:
        stamp(self._file.fileno())


class _Staged(Output):
    """Rows and chunks are written whole and in order, so the values wait in a nameless file beside the output."""

    def _open(self, result: Result) -> WriteAt:
        return self._after(b"")

    def _read(self, region: Region) -> Array:
        dtype, whole = self._result.spec
        shape = shape_of(region)
        start = sum(part.start * stride for part, stride in zip(region, strides_of(whole), strict=True))
        data = os.pread(self._file.fileno(), math.prod(shape) * dtype.itemsize, start * dtype.itemsize)
        return np.frombuffer(data, dtype).reshape(shape)


class Csv(_Staged):
    def __init__(self, result: Result, file: BinaryIO, draft: BinaryIO) -> None:
        super().__init__(result, file)
        self._draft = draft

    @classmethod
    @contextmanager
    def drafting(cls, path: Path, result: Result, check: Check) -> Iterator[Output]:
        with drafting(path, check) as draft, _staging(path) as file:
            yield cls(result, file, draft)

    @staticmethod
    def is_a_result(path: Path) -> bool:
        return LONE_NAME.encode() in _start_if_stamped(path).partition(b"\n")[0]

    async def finish(self) -> None:
        table = Table([self._result])
        self._draft.write(table.header)
        for rows in table.rows([self._read]):
            self._draft.write(rows)
            await asyncio.sleep(0)  # where Ctrl-C is heard
        self._draft.flush()
        stamp(self._draft.fileno())


class Zarr(_Staged):
    extra = "zarr"
    is_folder = True
    fit = staticmethod(fit_to_store)

    def __init__(self, result: Result, file: BinaryIO, draft: Path) -> None:
        super().__init__(result, file)
        self._draft = draft

    @classmethod
    @contextmanager
    def drafting(cls, path: Path, result: Result, check: Check) -> Iterator[Output]:
        with drafting_folder(path, check) as draft, _staging(path) as file:
            yield cls(result, file, draft)

    @staticmethod
    def is_a_result(path: Path) -> bool:
        """Not once anything in it was changed or added."""
        if not _start_if_stamped(root := path / "zarr.json"):
            return False
        if json.loads(root.read_bytes()).get("attributes") != SIGNATURE:
            return False
        for each in path.rglob("*"):
            is_zarrs = each.name == "zarr.json" or each.relative_to(path).parts[1:2] == ("c",)
            if each.is_symlink() or not (each.is_dir() or (is_zarrs and is_stamped(each.stat()))):
                return False
        return True

    async def finish(self) -> None:
        from service.storage.exports import zarr  # noqa: PLC0415 - an optional extra

        tasks = zarr.lay_out(self._draft, dataset_of([self._result]), [self._read])
        with ThreadPoolExecutor(_CHUNKS_AT_ONCE) as threads:
            while some := list(islice(tasks, _CHUNKS_AT_ONCE)):
                await asyncio.gather(*(asyncio.wrap_future(threads.submit(task)) for task in some))
        for each in filter(Path.is_file, self._draft.rglob("*")):
            with each.open("rb") as file:
                stamp(file.fileno())
                os.fsync(file.fileno())
            await asyncio.sleep(0)


def _staging(path: Path) -> AbstractContextManager[BinaryIO]:
    return tempfile.TemporaryFile(prefix=".opserve-", dir=None if is_stream(path) else path.resolve().parent)


def _start_if_stamped(path: Path) -> bytes:
    if not (path.is_file() and is_stamped(path.stat())):
        return b""
    with path.open("rb") as file:
        return file.read(_START_BYTES)


FORMATS: dict[str, type[Output]] = {
    ".npy": Npy,
    ".safetensors": Safetensors,
    ".csv": Csv,
    ".nc": NetCdf,
    ".zarr": Zarr,
}


def format_of(path: Path) -> type[Output]:
    is_device = not path.suffix and is_stream(path)
    if not (found := Npy if is_device else FORMATS.get(path.suffix.lower())):
        raise CommandError(f"--output takes a name that ends in {either(FORMATS)}, and {path} does not.")
    if found.extra:
        require(found.extra, f"Writing {path}")
    return found


def result_of(job: Job) -> Result:
    (node,) = job.outputs
    return Result(LONE_NAME, node.spec, job.labels[0], node.marks)
