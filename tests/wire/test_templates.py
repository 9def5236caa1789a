"""A call that is recognised from an earlier one must be exactly what validating it would give."""

import msgpack
import numpy as np
import pytest

from service.wire import templates as limits
from service.wire.documents import decode, survey
from service.wire.formats import Format
from service.wire.requests import read_call
from service.wire.templates import Templates
from tests.calls import execute, tensor

X = np.arange(6, dtype=np.float32).reshape(2, 3)


def body_of(op, *inputs, **arguments):
    return msgpack.packb({"op": op, "inputs": list(inputs), **arguments})


def validated(body):
    return read_call(decode(body, Format.MSGPACK, survey(body, Format.MSGPACK, 10**6)), Format.MSGPACK)


def knowing(*bodies):
    templates = Templates()
    for body in bodies:
        templates.learn(body, validated(body))
    return templates


def test_a_change_of_any_one_byte_is_new_data_or_no_match():
    body = body_of("dot", tensor(X, "F"), tensor(X[0]), dimensions=tensor(np.int8([1])), keepDims=True)
    templates, matches = knowing(body), 0
    for at in range(len(body)):
        changed = body[:at] + bytes([body[at] ^ 1]) + body[at + 1 :]
        if call := templates.match(changed):
            expected, matches = validated(changed), matches + 1
            assert call[:2] == expected[:2]
            for got, wanted in zip(call.inputs, expected.inputs, strict=True):
                np.testing.assert_array_equal(got, wanted, strict=True)
    assert matches == X.nbytes + X[0].nbytes


@pytest.mark.parametrize(
    "operand", [{"dtype": "int8", "data": [1, 2]}, {"ref": "x"}, tensor(X) | {"byteOrder": "big"}], ids=str
)
def test_only_views_of_the_body_are_kept(operand):
    assert knowing(body := body_of("sum", operand)).match(body) is None


def test_the_oldest_are_forgotten():
    lengths = [body_of("sum", tensor(np.ones(size))) for size in range(1, limits.MOST_LENGTHS + 2)]
    values = [body_of("sum", tensor(X), condition=f"equals:{digit}") for digit in range(limits.MOST_OF_ONE_LENGTH + 1)]
    for bodies in (lengths, values):
        templates = knowing(*bodies)
        assert [templates.match(body) is not None for body in bodies] == [False] + [True] * (len(bodies) - 1)


def test_a_repeated_call_is_computed_from_its_own_data(client):
    for shift in range(3):
        assert execute(client, "max", X + shift) == 5 + shift
        assert execute(client, "min", X + shift) == shift
