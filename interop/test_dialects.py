"""Requests written by other languages' msgpack libraries are read rightly, or refused with the fix.

The programs in dialects/ write them. Most ask for the row sums of [[0, 1.5, 2], [3, 0, 5]].
"""

import subprocess
from functools import cache
from pathlib import Path

import pytest

from harness.calls import MSGPACK, outputs

DIALECTS = Path(__file__).parent / "dialects"
COMMANDS = {
    "javascript": ["npm ci --omit=optional --no-audit --no-fund", "node emit.js"],
    "java": [
        "mvn -q -B org.apache.maven.plugins:maven-dependency-plugin:3.8.1:copy-dependencies",
        "java -cp target/dependency/* Emit.java",
    ],
    "go": ["go run ."],
    "rust": ["cargo run --quiet"],
}

SUMS = [3.5, 8]
# The answer, or for a refusal the words that tell the caller what to change.
EXPECTED = {
    "javascript": {
        "msgpack/typed_array": SUMS,
        "msgpack/subarray": SUMS,
        "msgpack/whole_floats": SUMS,
        "msgpack/integers_as_floats": SUMS,
        "msgpack/undefined": SUMS,
        "msgpack/bigint": 2**53 + 1,
        "msgpack/rounded_integer": "BigInt",
        "msgpack/array_buffer": "Uint8Array",
        "msgpackr/byte_view": SUMS,
        "msgpackr/typed_array": SUMS,
        "msgpackr/whole_floats": SUMS,
        "msgpackr/undefined": SUMS,
        "msgpackr/bigint": 2**53 + 1,
        "msgpackr/no_records": SUMS,
        "msgpackr/records": "useRecords: false",
        "msgpackr/more_types": "Uint8Array view",
    },
    "java": {
        "float_array": SUMS,
        "little_endian_buffer": SUMS,
        "big_endian_bytes": SUMS,
        "long": 2**53 + 1,
        "array_format": "map",
    },
    "go": {
        "untagged_fields": SUMS,
        "float_slice": SUMS,
        "nil_shape": 1.5,
        "nil_data": [0, 0],
        "int64": 2**53 + 1,
        "string_data": "as bin",
        "zero_condition": "equals",
    },
    "rust": {
        "serde_bytes": SUMS,
        "float_vec": SUMS,
        "byte_vec": "serde_bytes",
        "to_vec": "to_vec_named",
    },
}


@cache
def requests(language):
    *setup, emit = COMMANDS[language]
    for command in setup:
        subprocess.run(command.split(), cwd=DIALECTS / language, check=True)
    lines = subprocess.check_output(emit.split(), cwd=DIALECTS / language, text=True).splitlines()
    bodies = {name: bytes.fromhex(digits) for name, digits in map(str.split, lines)}
    assert bodies.keys() == EXPECTED[language].keys()
    return bodies


@pytest.mark.parametrize(("language", "habit"), [(key, habit) for key in EXPECTED for habit in EXPECTED[key]])
def test_habit(client, language, habit):
    reply = client.post("/v1/execute", content=requests(language)[habit], headers={"content-type": MSGPACK})
    expected = EXPECTED[language][habit]
    if isinstance(expected, str):
        assert reply.status_code in (400, 422)
        assert expected in reply.json()["detail"]
    else:
        assert [output.tolist() for output in outputs(reply)] == [expected]
