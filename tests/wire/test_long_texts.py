"""Long base64 is lifted out of a JSON body. The result must be what the parser would have given."""

import base64
import json
import tracemalloc

import numpy as np
import pytest

from service.core.errors import Refusal
from service.wire import long_texts
from service.wire.documents import decode, survey
from service.wire.formats import Format
from service.wire.requests import read_call

DATA = np.random.default_rng(0).bytes(600_001)
TEXT = base64.b64encode(DATA).decode()


def body_with(text, more=""):
    return f'{{"op": "sum", {more}"inputs": [{{"dtype": "uint8", "shape": [{len(DATA)}], "data": "{text}"}}]}}'.encode()


def decoded(body):
    return decode(body, Format.JSON, survey(body, Format.JSON, 10**6))


@pytest.mark.parametrize(
    "text",
    [
        TEXT,
        TEXT.replace("/", "\\/"),
        TEXT.replace("+", "\\u002B").replace("=", "\\u003d"),
        json.dumps(base64.encodebytes(DATA).decode().replace("\n", "\r\n"))[1:-1],
    ],
    ids=["plain", "as PHP writes it", "as .NET and Gson write it", "in lines"],
)
def test_base64_as_programs_write_it(text):
    assert list(long_texts.find(memoryview(body := body_with(text))))
    assert read_call(decoded(body), Format.JSON).inputs[0].tobytes() == DATA


@pytest.mark.parametrize(
    "text",
    [TEXT[:-1], TEXT[:9000] + "*" + TEXT[9001:], TEXT[: long_texts.PIECE - 2] + "==" + TEXT[long_texts.PIECE :]],
    ids=["cut short", "a stray character", "padding at the end of a piece"],
)
def test_what_is_not_base64_is_refused(text):
    with pytest.raises(Refusal, match="base64"):
        read_call(decoded(body_with(text)), Format.JSON)


@pytest.mark.parametrize(
    "body",
    [body_with(TEXT * 4, '"note": "😀", '), f'{{"note": "😀{TEXT * 4}"}}'.encode()],
    ids=["beside base64", "in a long text"],
)
def test_an_emoji_does_not_take_decoding_past_what_is_reserved(body):
    found = survey(body, Format.JSON, 10**6)
    tracemalloc.start()
    try:
        decode(body, Format.JSON, found)
        _, peak = tracemalloc.get_traced_memory()
    finally:
        tracemalloc.stop()
    assert peak <= found.nbytes
