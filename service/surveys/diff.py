"""Two places, array by array. Values agree if |a - b| <= atol + rtol * |b|, or if both are NaN or missing."""

import math
from collections.abc import Iterator
from contextlib import contextmanager
from functools import partial
from typing import NamedTuple

import numpy as np

from service.core import costs
from service.core.errors import Refusal
from service.core.labels import UNLABELLED
from service.runtime.run import Run
from service.storage.listing import Listed
from service.storage.times import TimeUnits, is_numpy_time, time_units
from service.surveys.bits import Bits
from service.surveys.lining_up import misfit
from service.surveys.pairing import Pair, paired
from service.surveys.places import Place, fault_of, is_text, size_of
from service.surveys.readings import Reading, dtype_as_read
from service.surveys.survey import Asker, Inputs, Row, Survey, reason_for

EQUAL, CLOSE, DIFFERENT, SKIPPED = "equal", "close", "different", "skipped"
NARROW_FLOATS = {"float16", "bfloat16", "float32"}
LONG_INTEGERS = {"int64", "uint64"}
LOW_BITS = 11  # those of a long integer that a float64 may lack


class Rules(NamedTuple):
    """What counts as a difference."""

    atol: float = 0
    rtol: float = 0
    strip_prefix: str = ""
    ignore_dtype: bool = False


class Tolerance(NamedTuple):
    atol: float
    rtol: float

    def quick_steps(self, a: Reading, b: Reading) -> dict[str, str]:
        """These serve for finite floats. Any other value shows in the distance or the length."""
        is_narrow = {a.dtype, b.dtype} <= NARROW_FLOATS and not any(self)
        return _gap_in("float32" if is_narrow else "float64") | self._measures("_gap", "_b")

    def careful_steps(self, a: Reading, b: Reading) -> dict[str, str]:
        """These also mind NaNs, infinities, missing integers and long ones."""
        steps = _gap_in("float64")
        gap = f"abs(where(_a == _b, 0, _a - _b) + ({_rounded_off('a', a)} - {_rounded_off('b', b)}))"
        steps["_no_a"] = a.is_missing("a")
        steps["_no_b"] = b.is_missing("b")
        steps["_minded"] = f"where(_no_a | _no_b, where(_no_a & _no_b, 0, inf), {gap})"
        steps["_finite"] = "where(_no_b | isinf(_b), 0, _b)"
        return steps | self._measures("_minded", "_finite")

    def _measures(self, gap: str, size: str) -> dict[str, str]:
        allowed = f"{self.atol!r} + {self.rtol!r} * abs({size})"
        return {
            "differing": f"countNonZero({gap} > {allowed})" if any(self) else f"countNonZero({gap})",
            "largest": f"max({gap}, skipNan=False)",
            "position": f"imax({gap})",
            "distance": f"norm2({gap}, skipNan=False)",
            "length": f"norm2({size}, skipNan=False)",
        }


def _gap_in(dtype: str) -> dict[str, str]:
    return {"_a": f"cast(a, datatype='{dtype}')", "_b": f"cast(b, datatype='{dtype}')", "_gap": "abs(_a - _b)"}


def _rounded_off(name: str, x: Reading) -> str:
    """What an input has lost as float64, exactly. For 2**53 + 1 that is (2**53 - 2**53) + 1."""
    if x.dtype not in LONG_INTEGERS:
        return "0"
    high = f"cast(right_shift({name}, {LOW_BITS}), datatype='float64') * {2**LOW_BITS}"
    low = f"cast(bitwise_and({name}, {2**LOW_BITS - 1}), datatype='float64')"
    return f"(({high} - _{name}) + {low})"


def _verdict(found: Row, shape: list[int]) -> Row:
    if not found["largest"]:
        return {"verdict": EQUAL}
    return {
        "verdict": DIFFERENT if found["differing"] else CLOSE,
        "differing": found["differing"],
        "largest": found["largest"],
        "at": list(map(int, np.unravel_index(found["position"], shape))),
        "relativeError": found["distance"] / found["length"] if found["length"] else math.inf,
    }


def _units(array: Listed) -> tuple[TimeUnits | str | None, str]:
    """Something to compare, if the file states any, and the words for it."""
    stored, attributes = array.entry.get("storedDtype", ""), array.entry.get("attributes", {})
    text = stored if is_numpy_time(stored) else str(attributes.get("units", array.entry.get("units", ""))).strip()
    calendar = f" ({attributes['calendar']})" if "calendar" in attributes else ""
    return time_units(stored, attributes) or text or None, text + calendar


def _other_units(a: Listed, b: Listed) -> Row:
    (units_a, text_a), (units_b, text_b) = _units(a), _units(b)
    return {"units": [text_a, text_b]} if units_a and units_b and units_a != units_b else {}


class _Comparison:
    """How the arrays of two places are compared."""

    _expects_equal = True  # as the last pair was. It decides only what is asked first.

    def __init__(self, a: Place, b: Place, rules: Rules) -> None:
        self._a, self._b, self._rules = a, b, rules
        self._allowed = Tolerance(float(rules.atol), float(rules.rtol))

    def survey(self) -> Survey:
        pairs = paired(self._a, self._b, self._rules.strip_prefix)
        sizes = [size_of(pair.a) + size_of(pair.b) if pair.a and pair.b else 0 for pair in pairs]
        return Survey([partial(self._row, pair) for pair in pairs], sizes, lambda rows: {"arrays": rows})

    async def _row(self, pair: Pair, asker: Asker, run: Run) -> Row:
        named: Row = {"name": pair.name, "names": list(pair.names)} if pair.names else {"name": pair.name}
        present = [each for each in (pair.a, pair.b) if each]
        faults = [fault for each in present if not is_text(each) and (fault := fault_of(each))]
        if faults:
            return named | {"verdict": SKIPPED, "detail": " ".join(dict.fromkeys(faults))}
        if not (pair.a and pair.b):
            return named | {"verdict": DIFFERENT, "onlyIn": "A" if pair.a else "B"}
        dtypes = [_dtype(pair.a, self._a), _dtype(pair.b, self._b)]
        if "text" in dtypes and not pair.is_text:
            return named | {"verdict": DIFFERENT, "dtypes": dtypes}
        try:
            if pair.is_text:
                return named | await run.threads.do(partial(self._texts, pair.a, pair.b), costs.BLOCKING)
            row = await self._values(pair.a, pair.b, asker, run)
        except Refusal as refusal:
            return named | {"verdict": SKIPPED, "detail": reason_for(refusal)}
        unlike = {} if self._rules.ignore_dtype or dtypes[0] == dtypes[1] else {"dtypes": dtypes}
        unlike |= _other_units(pair.a, pair.b)
        return named | (row | {"verdict": DIFFERENT, **unlike} if unlike else row)

    def _texts(self, a: Listed, b: Listed) -> Row:
        """They go by position."""
        x, y = self._a.digest(a), self._b.digest(b)
        if x.shape != y.shape:
            return {"verdict": DIFFERENT, "shapes": [list(x.shape), list(y.shape)]}
        return {"verdict": EQUAL} if x == y else {"verdict": DIFFERENT, "detail": "The text differs."}

    @contextmanager
    def _both(self, a: Listed, x: Reading, b: Listed, y: Reading) -> Iterator[Inputs]:
        """In one trip to a thread, which takes longer than opening a tensor does."""
        with (
            self._a.reading(a, x, with_coordinates=True) as first,
            self._b.reading(b, y, with_coordinates=True) as second,
        ):
            yield {"a": first, "b": second}

    async def _values(self, a: Listed, b: Listed, asker: Asker, run: Run) -> Row:
        x, y = Reading.of(a, self._a.decode), Reading.of(b, self._b.decode)
        if x.is_float or y.is_float:
            x, y = x.as_floats(), y.as_floats()
        inputs = await run.hold(self._both(a, x, b, y))
        are_named = a.entry.get("dimensionNames") and b.entry.get("dimensionNames")
        labels = [each.labels if are_named else UNLABELLED for each in inputs.values()]
        lining_up = partial(misfit, labels[0], tuple(a.entry["shape"]), labels[1], tuple(b.entry["shape"]))
        if apart := await run.threads.do(lining_up, labels[0].nbytes + labels[1].nbytes):
            return {"verdict": DIFFERENT, **apart}
        if not size_of(a) or await self._are_plainly_equal(x, y, inputs, asker, run):
            return {"verdict": EQUAL}
        row = _verdict(await self._measures(x, y, inputs, asker, run), a.entry["shape"])  # which is in A's order
        self._expects_equal = row["verdict"] == EQUAL
        return row

    async def _are_plainly_equal(self, a: Reading, b: Reading, inputs: Inputs, asker: Asker, run: Run) -> bool:
        """Bit for bit, which costs far less to find than the measures, and they would all be 0."""
        if not self._expects_equal or a.missing != b.missing or inputs["a"].spec.dtype != inputs["b"].spec.dtype:
            return False
        bits = {name: Bits(each) for name, each in inputs.items()}
        return not (await asker.ask(run, bits, {"unequal": "countNonZero(a != b)"}))["unequal"]

    async def _measures(self, a: Reading, b: Reading, inputs: Inputs, asker: Asker, run: Run) -> Row:
        if not (a.missing or b.missing or {a.dtype, b.dtype} & LONG_INTEGERS):
            found = await asker.ask(run, inputs, self._allowed.quick_steps(a, b))
            if math.isfinite(found["distance"]) and math.isfinite(found["length"]):
                return found
        return await asker.ask(run, inputs, self._allowed.careful_steps(a, b))


def diff_of(rules: Rules, a: Place, b: Place) -> Survey:
    """It reads files, so it is for a thread."""
    return _Comparison(a, b, rules).survey()


def _dtype(array: Listed, place: Place) -> str:
    return "text" if is_text(array) else dtype_as_read(array.entry, place.decode)
