import json
from unittest.mock import patch

import msgpack
import pytest
from hypothesis import given
from hypothesis import strategies as st

from service.core.errors import Refusal
from service.core.text import read_json
from service.wire import documents
from service.wire.documents import decode, survey
from service.wire.formats import Format


def trees(leaves, keys):
    return st.recursive(
        leaves, lambda inner: st.lists(inner, max_size=17) | st.dictionaries(keys, inner), max_leaves=20
    )


def with_every_width(item):
    """Runs of an item, of sizes on both sides of each change of msgpack header."""
    return st.sampled_from([0, 15, 16, 31, 32, 255, 256, 2**16]).map(lambda size: item * size)


TRICKY_TEXT = st.text('"\\,[]{} a\u2022\u5c22')  # in UTF-16, the last two hold the bytes of a quote and a backslash
SCALARS = st.none() | st.booleans() | st.integers(-(2**63), 2**64 - 1) | st.floats(allow_nan=False) | TRICKY_TEXT
LONG = with_every_width("x") | with_every_width(b"\xc1") | with_every_width([0])
PACKABLE = trees(SCALARS | st.binary() | LONG, st.text() | st.binary())


def count(value):
    inner = value.values() if isinstance(value, dict) else value if isinstance(value, list) else ()
    return 1 + sum(map(count, inner))


def read_msgpack(body):
    return decode(body, Format.MSGPACK, survey(body, Format.MSGPACK, 10**7))


@given(PACKABLE, st.sampled_from([bytes, bytearray, memoryview]))
def test_msgpack_is_counted_and_decoded_as_the_library_does(value, holder):
    body = holder(msgpack.packb(value))
    assert survey(body, Format.MSGPACK, 10**7).values == count(value)
    assert msgpack.packb(read_msgpack(body)) == body


@given(st.binary(max_size=12) | PACKABLE.map(msgpack.packb).map(lambda body: body[:-1]))
def test_bytes_are_malformed_only_if_the_library_refuses_them(body):
    try:
        expected = msgpack.packb(msgpack.unpackb(body))
    except ValueError:
        with pytest.raises(Refusal):
            read_msgpack(body)
        return
    try:
        assert msgpack.packb(read_msgpack(body)) == expected
    except Refusal as refusal:
        assert refusal.code in ("unsupported_extension", "duplicate_field")  # noqa: PT017


def test_a_bin_is_a_view_of_the_body():
    body = msgpack.packb([b"x"])
    assert read_msgpack(body)[0].obj is body


def test_msgpackrs_undefined_is_nil():
    assert read_msgpack(b"\x92\xd4\0\0\xca\x3f\x80\0\0") == [None, 1.0]


@given(
    trees(SCALARS, TRICKY_TEXT).map(lambda value: [value]),
    st.sampled_from(["utf-8", "utf-8-sig", "utf-16", "utf-16-be"]),
    st.integers(1, 40),
)
def test_json_meets_max_values_exactly_where_msgpack_does(value, encoding, piece_bytes):
    body = json.dumps(value, ensure_ascii=False, indent=1).replace("[]", "[ ]").encode(encoding)
    with patch.object(documents, "_JSON_PIECE", piece_bytes):
        assert survey(body, Format.JSON, count(value)).values == count(value)
        with pytest.raises(Refusal, match="--max-values"):
            survey(body, Format.JSON, count(value) - 1)


@pytest.mark.parametrize("encoding", ["utf-8", "utf-16"])
@pytest.mark.parametrize("number", ["1e309", "-1E+309", "1.0e0400", "1" + "0" * 309 + ".0", "1" + "0" * 210 + "e99"])
def test_a_float_past_the_range_of_float64_is_refused_however_it_is_written(number, encoding):
    with pytest.raises(Refusal, match="beyond float64"):
        read_json(f"[{number}]".encode(encoding))
