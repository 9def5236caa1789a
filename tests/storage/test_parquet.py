"""Parquet files that pyarrow and pandas wrote."""

import datetime
import decimal
import pickle

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.parquet as pq
import pytest
from numpy.testing import assert_array_equal

from harness.calls import execute
from service.core.errors import Refusal
from service.engine.loops.sources import read_all
from service.storage.arrays import sliced
from service.storage.conventions import described, readable
from service.storage.formats import parquet
from service.storage.stores.disk import File
from tests.storage.samples import assert_same, data_in, flip_a_bit, listing_of, lists_of, noise, refusal_of

NAN = np.nan


def write(path, columns, **options):
    pq.write_table(pa.table(columns), path, **options)


def read(folder, name, text=None, decode=None):
    with readable(data_in(folder).open(name), decode) as array:
        return read_all(sliced(array, text))


def description(folder, name):
    with data_in(folder).open(name) as array:
        return described(array)


@pytest.fixture
def bytes_read(monkeypatch):
    sizes, fill = [], File.fill
    monkeypatch.setattr(File, "fill", lambda file, target, at: (sizes.append(len(target)), fill(file, target, at))[1])
    return sizes


@pytest.mark.parametrize("codec", ["none", "snappy", "gzip", "brotli", "lz4", "zstd"])
def test_each_codec_and_dtype(tmp_path, codec):
    dtypes = "bool", "i1", "i2", "i4", "i8", "u1", "u2", "u4", "u8", "f2", "f4", "f8"
    columns, x = {dtype: noise(50, dtype) for dtype in dtypes}, noise((50, 3))
    columns["a.b"] = np.arange(50, dtype="u8") + (2**64 - 50)
    lists = {"fixed": lists_of(x), "large": pa.array(list(x), pa.large_list(pa.float32()))}
    write(tmp_path / "arrow", columns | lists, compression=codec, row_group_size=16, data_page_version="2.0")
    frame = pd.DataFrame(columns | {"plain": list(x), "kind": pd.Categorical(columns["i8"])})
    frame.to_parquet(tmp_path / "pandas", compression=codec)
    for name, values in columns.items():
        assert_same(read(tmp_path, f"arrow/{name}"), values)
        assert_same(read(tmp_path, f"pandas/{name}"), values)
    for name in "arrow/fixed", "arrow/large", "pandas/plain":
        assert_same(read(tmp_path, name), x)
    assert_same(read(tmp_path, "pandas/kind"), columns["i8"])


def test_slices_of_uneven_row_groups(tmp_path, monkeypatch):
    monkeypatch.setattr(parquet, "PIECE_BYTES", 2**18)
    x = noise((9000, 64))
    table = pa.table({"x": lists_of(x), "flag": x[:, 0] > 0.5})
    with pq.ParquetWriter(tmp_path / "t", table.schema) as writer:
        for start, stop in (0, 1), (1, 1), (1, 7000), (7000, 7003), (7003, 9000):
            writer.write_table(table[start:stop])
    for text in "...", "5000:", "3:8000:7", "::-1001", "7001", "6999:7004", "0:0":
        assert_same(read(tmp_path, "t/x", text), eval(f"x[{text}]"))
        assert_same(read(tmp_path, "t/flag", text), eval(f"x[:, 0][{text}]") > 0.5)
    assert_same(read(tmp_path, "t/x", "4100:4200, 60:3:-5"), x[4100:4200, 60:3:-5])


def test_a_slice_reads_only_its_column_and_row_group(tmp_path, bytes_read):
    x = noise((8000, 128))
    write(tmp_path / "t", {"x": lists_of(x), "y": lists_of(-x)}, row_group_size=1000, use_dictionary=False)
    assert_same(read(tmp_path, "t/y", "5000:6000"), -x[5000:6000])
    assert x.nbytes / 8 < sum(bytes_read) < x.nbytes / 4


def test_a_pass_over_a_large_row_group_reads_it_once(tmp_path, bytes_read):
    x = noise((16000, 128))
    write(tmp_path / "t", {"x": lists_of(x)}, use_dictionary=False)
    with data_in(tmp_path).open("t/x") as array:
        for start in range(0, 16000, 1000):
            assert_same(array.read((range(start, start + 1000), range(128))), x[start : start + 1000])
    assert sum(bytes_read) < 1.5 * x.nbytes


@pytest.mark.parametrize("statistics", [True, False])
def test_a_null_is_a_missing_value(tmp_path, statistics):
    gaps = [[1, 2], [3, 4], None, [5, None]]
    matrix = [[1, 2], [3, 4], [NAN, NAN], [5, NAN]]
    cases = {
        "float": (pa.array([1, 2, None, 4], pa.float32()), np.float32([1, 2, NAN, 4])),
        "byte": (pa.array([-128, 127, None, 0], pa.int8()), np.float32([-128, 127, NAN, 0])),
        "unsigned": (pa.array([2**32 - 1, 0, 1, None], pa.uint32()), np.float64([2**32 - 1, 0, 1, NAN])),
        "long": (pa.array([2**53, 0, None, -1]), np.float64([2**53, 0, NAN, -1])),
        "flag": (pa.array([True, False, None, True]), np.float32([1, 0, NAN, 1])),
        "plain": (pa.array(gaps, pa.list_(pa.float32())), np.float32(matrix)),
        "fixed": (pa.array(gaps, pa.list_(pa.int64(), 2)), np.float64(matrix)),
        "late": (pa.array([None, None, None, [1.0]]), np.float64([[NAN], [NAN], [NAN], [1]])),
    }
    columns = {name: column for name, (column, _) in cases.items()} | {"full": [1, 2, 3, 4], "nan": [NAN, 1, 2, 3]}
    write(tmp_path / "t", columns, row_group_size=2, write_statistics=statistics)
    for name, (_, expected) in cases.items():
        assert_array_equal(read(tmp_path, f"t/{name}"), expected, name, strict=True)
        assert description(tmp_path, f"t/{name}")["hasMissingValues"]
    assert_same(read(tmp_path, "t/full"), [1, 2, 3, 4])
    assert "hasMissingValues" not in description(tmp_path, "t/nan")


def test_integers_beside_nulls_are_never_rounded(tmp_path):
    write(tmp_path / "t", {"id": [2**53 + 1, None], "least": [-(2**63), None]})
    with pytest.raises(Refusal, match="rounded"):
        read(tmp_path, "t/id")
    assert_same(read(tmp_path, "t/id", decode=False), [2**53 + 1, -(2**63)])
    assert "both nulls and" in refusal_of(data_in(tmp_path), "t/least").detail


def test_ragged_lists_are_refused(tmp_path):
    columns = {"early": [[1], [2, 3], [4], [5]], "empty": [[1], [2], [], [3]], "even": [[1, 2], [3, 4], [5], [6, 7, 8]]}
    write(tmp_path / "t", columns, row_group_size=2)
    for name in columns:
        assert "lists of one length" in refusal_of(data_in(tmp_path), f"t/{name}").detail


def test_other_types_are_listed_with_their_reasons(tmp_path):
    others = {
        "text": ["a"],
        "decimal128": [decimal.Decimal("1.5")],
        "records": [{"a": 1, "b": 2}],
        "lists of lists": [[[1]]],
        "only nulls": [None],
        "binary": [b"a"],
        "INT96": [datetime.datetime(3000, 1, 1)],
        "fixed_shape_tensor": pa.FixedShapeTensorArray.from_numpy_ndarray(noise((1, 2, 2))),
    }
    write(tmp_path / "t", others | {"x": [7]}, use_deprecated_int96_timestamps=True)
    pq.write_table(pa.table([[1], [2]], ["x", "x"]), tmp_path / "twice")
    names, faults = listing_of(data_in(tmp_path))
    assert names == ["t/x"]
    assert_same(read(tmp_path, "t/x"), [7])
    for name in others:
        assert name in faults[f"t/{name}"].partition("It holds")[2]
    assert "More than one" in faults["twice/x"]


def test_times_have_their_units(tmp_path):
    day = datetime.datetime(1970, 1, 3)
    for unit in "ms", "us":
        write(tmp_path / f"{unit}.parquet", {"at": pa.array([day], pa.timestamp(unit)), "on": [day.date()]})
    assert_same(read(tmp_path, "ms.parquet/at"), [2 * 86_400_000])
    assert description(tmp_path, "ms.parquet/at")["units"] == "milliseconds since 1970-01-01"
    assert_same(read(tmp_path, "*.parquet/on"), [2, 2])
    assert "units" in refusal_of(data_in(tmp_path), "*.parquet/at").detail


def test_parts_that_are_unequal_or_empty_or_have_nulls(tmp_path):
    schema = pa.schema({"id": pa.int64(), "big": pa.int64(), "x": pa.list_(pa.float32())})
    parts = [[], [(1, 2**53 + 1, [1, 2]), (2, 0, [3, 4])], [], [(None, None, None), (4, 0, [5, 6]), (5, 0, [7, 8])]]
    for number, rows in enumerate(parts):
        table = pa.Table.from_pylist([dict(zip(schema.names, row, strict=True)) for row in rows], schema)
        pq.write_table(table, tmp_path / f"part-{number}.parquet")
    assert read(tmp_path, "part-0.parquet/x").shape == (0, 0)
    assert_array_equal(read(tmp_path, "part-*.parquet/id"), [1, 2, NAN, 4, 5])
    assert_array_equal(read(tmp_path, "part-*.parquet/x", "1:4"), np.float32([[3, 4], [NAN, NAN], [5, 6]]), strict=True)
    assert description(tmp_path, "part-*.parquet/x")["hasMissingValues"]
    with pytest.raises(Refusal, match="rounded"):
        read(tmp_path, "part-*.parquet/big")
    assert read(tmp_path, "part-*.parquet/big", "0", decode=False) == 2**53 + 1


def test_a_copy_for_a_worker_reads_the_same(tmp_path):
    write(tmp_path / "t", {"x": [1, None, 3]})
    with readable(data_in(tmp_path).open("t/x"), None) as array:
        packed = pickle.dumps(array)
    assert_array_equal(read_all(pickle.loads(packed)), [1, NAN, 3])


def test_a_page_s_checksum_is_checked(tmp_path):
    write(tmp_path / "t", {"x": noise(999)}, write_page_checksum=True, compression="none", use_dictionary=False)
    flip_a_bit(tmp_path / "t", 2000)
    assert "checksum" in refusal_of(data_in(tmp_path), "t/x").detail


def test_reductions_leave_nulls_out(watched):
    write(watched.data / "gaps.parquet", {"n": [1, None, 5], "x": [[1.0, 2.0], None, [3.0, None]]})
    assert execute(watched.client, "mean", {"file": "gaps.parquet/n"}) == 3
    assert execute(watched.client, "mean", {"file": "gaps.parquet/x"}) == 2
