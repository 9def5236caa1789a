"""Changes to a document that leave it well-formed, so that they reach past the parser."""

import datetime
import json
import math
import tomllib

import msgpack

from service.calls.all_ops import OPS
from service.core.dtypes import SPELLINGS
from service.kernels.conditions import MODES
from service.wire.queries import QUERY_FIELDS

FIELDS = [*QUERY_FIELDS.names, "inputs", "data", "outputGradient", "ref", "nd", "mode", "value", "and", "not"]
DTYPE_NAMES = [row.name for row in SPELLINGS.values()]
OP_NAMES = [op.name for op in OPS]
MODE_NAMES = [mode.name for mode in MODES]
NUMBERS = [0, 1, -1, 2, 3, 255, 2**31 - 1, 2**40, 2**56, 2**63, -(2**63), 2**64 - 1, 0.5, -0.0, 1e39, 1e308, math.nan]
ODDITIES = [
    None,
    True,
    False,
    "",
    "NaN",
    "-Infinity",
    ">f4",
    "F",
    "big",
    "é\0",
    [],
    {},
    [[]],
    [0],
    [0, 2**40],
    [1] * 32,
]
WORDS = [*FIELDS, *DTYPE_NAMES, *OP_NAMES, *MODE_NAMES, *map(str, NUMBERS), "...", "None", "%00", "\\ud800"]


def _replacement(value, random):
    """Mostly one of the same kind, which is likely to be valid."""
    kinds = (DTYPE_NAMES, OP_NAMES, MODE_NAMES)
    kin = NUMBERS if isinstance(value, int | float) else next((names for names in kinds if value in names), ODDITIES)
    return random.choice(random.choice([kin, kin, NUMBERS, ODDITIES]))


def _mutated(value, random):
    if not value or not isinstance(value, dict | list) or random.randrange(12) == 11:
        return _replacement(value, random)
    changed, action = value.copy(), random.randrange(8)
    key = random.choice(list(value) if isinstance(value, dict) else range(len(value)))
    if action == 7:
        del changed[key]
    elif action == 6 and isinstance(value, list):
        changed.append(value[key])
    elif action == 6:
        changed[random.choice(FIELDS)] = random.choice([value[key], *NUMBERS, *ODDITIES, *MODE_NAMES])
    else:
        changed[key] = _mutated(value[key], random)
    return changed


def _as_toml(value):
    if isinstance(value, dict):
        return "{" + ", ".join(_toml_pairs(value)) + "}"
    if isinstance(value, list):
        return "[" + ", ".join(map(_as_toml, value)) + "]"
    if value is None:
        return "2020-03-01"  # TOML has no null, but has dates
    return str(value) if isinstance(value, float | datetime.date | datetime.time) else json.dumps(value)


def _toml_pairs(table):
    return (f"{json.dumps(key)} = {_as_toml(value)}" for key, value in table.items())


def mutate_document(target, data, random):
    """None if the data is not a document."""
    try:
        if target == "msgpack":
            return msgpack.packb(_mutated(msgpack.unpackb(data), random))
        if target in ("functions", "keys"):
            changed = _mutated(tomllib.loads(data.decode()), random)
            return "\n".join(_toml_pairs(changed)).encode() if isinstance(changed, dict) else None
        text, newline, tail = data.partition(b"\n")
        return json.dumps(_mutated(json.loads(text), random)).encode() + newline + tail
    except (ValueError, RecursionError):
        return None
