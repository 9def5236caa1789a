"""The elementwise ops on Python numbers. Functions such as exp are the C library's, with room for a few last bits."""

import math
import operator
from functools import cache

from tests.ops import reference_arithmetic as precise
from tests.ops.reference_numbers import FLOATS, INF, NAN, convert, is_finite, is_nan, nearest
from tests.ops.reference_shapes import one_axis
from tests.ops.reference_tensors import (
    are_integers,
    comparable,
    converted,
    divisor,
    each,
    exact,
    promote,
    promoted_dtype,
    tabulate,
)


def arithmetic(on_floats, on_integers=None, signed=False):
    def run(*tensors):
        dtype = promoted_dtype(*tensors)
        if on_integers and are_integers(*tensors):
            dtype = "uint64" if dtype == "uint64" and not signed else "int64"
            return each(dtype, lambda *values: exact(on_integers(*values), dtype), *tensors)
        dtype = dtype if dtype in FLOATS else "float64"

        def rounded(*values):
            # float64 has over twice the bits of the narrower floats, so rounding twice is the same as rounding once.
            result = on_floats(*values)
            return result if isinstance(result, precise.Near) else nearest(result, dtype)

        return each(dtype, rounded, *(converted(x, dtype) for x in tensors))

    return run


def approximately(function):
    """Where Python raises, IEEE 754 has a NaN or an infinity."""

    def run(*tensors):
        dtype = promoted_dtype(*tensors)
        bits, bottom, _ = FLOATS.get(dtype, FLOATS["float64"])
        last_bit = 2.0 ** -max(bits, 24)  # 16-bit floats are worked out in float32

        def near(*values):
            try:
                value = function(*values)
            except ValueError:
                return NAN
            except OverflowError:
                return INF
            return (
                precise.Near(value, 8 * abs(value) * last_bit + 2.0 ** (bottom + 2 - bits))
                if is_finite(value)
                else value
            )

        return arithmetic(near)(*tensors)

    return run


def power(x, y):
    sign = math.copysign(1, x) if y % 2 == 1 else 1
    if x == 0 and y < 0:
        return sign * INF
    try:
        return math.pow(x, y)
    except OverflowError:
        return sign * INF


def sigmoid(x):
    return 1 / (1 + math.exp(-x)) if x > 0 else math.exp(x) / (1 + math.exp(x))


def floor_quotient(x, y):
    """Once the quotient has more digits than the dtype, NumPy's can be a step off the exact one."""
    if y == 0 or not (is_finite(x) and is_finite(y)):
        return precise.quotient(x, y) if y == 0 else x // y
    return x // y if abs(x / y) < 2**20 else precise.Near(x / y, abs(x / y) * 2**-21 + 1 if is_finite(x / y) else 0)


def extreme(pick):
    def of(a, b):
        return NAN if is_nan(a) or is_nan(b) else pick(a, b, key=lambda value: (value, math.copysign(1, value)))

    return lambda x, y: each(promoted_dtype(x, y), of, *promote(x, y))


def stepped(function):
    def of(value):
        return math.copysign(function(value), value) if is_finite(value) else value

    return lambda x: each(x.dtype, of if x.dtype in FLOATS else int, x)


def sign(x):
    return each(x.dtype, lambda value: value if is_nan(value) else convert((value > 0) - (value < 0), x.dtype), x)


def answer(question, meeting=comparable):
    return lambda *tensors: each("bool", lambda *values: int(question(*values)), *meeting(*tensors))


def logical(join):
    return answer(lambda *values: join(value != 0 for value in values), lambda *tensors: tensors)


def along_lines(finish):
    """`finish` takes an element less its line's greatest, and the sum of the exponentials of all of those."""

    def run(x, dimensions=()):
        axis, dtype = one_axis(dimensions, len(x.shape)), x.dtype if x.dtype in FLOATS else "float64"
        cells = converted(x, dtype).cells()

        @cache
        def summary(*rest):
            line = [cells[(*rest[:axis], index, *rest[axis:])] for index in range(x.shape[axis])]
            if any(map(is_nan, line)) or not is_finite(top := max(line)):
                return NAN, NAN
            return top, math.fsum(math.exp(value - top) for value in line)

        def at(*place):
            top, total = summary(*place[:axis], *place[axis + 1 :])
            return finish(cells[place] - top, total, (x.shape[axis] + 8) * precise.ROUNDING)

        return tabulate(dtype, x.shape, at)

    return run


def softmax(shifted, total, error):
    return precise.Near(value := math.exp(shifted) / total, value * error + 4 * precise.LEAST)


def log_softmax(shifted, total, error):
    return precise.Near(value := shifted - math.log(total), (abs(value) + 1) * error if is_finite(value) else 0)


ELEMENTWISE = {
    "add": arithmetic(operator.add, operator.add),
    "subtract": arithmetic(operator.sub, operator.sub, signed=True),
    "multiply": arithmetic(operator.mul, operator.mul),
    "divide": arithmetic(precise.quotient),
    "floordiv": arithmetic(floor_quotient, lambda x, y: x // divisor(y)),
    "floormod": arithmetic(lambda x, y: x % y if y else NAN, lambda x, y: x % divisor(y)),
    "pow": approximately(power),
    "maximum": extreme(max),
    "minimum": extreme(min),
    "clipbyvalue": lambda x, low, high: extreme(min)(extreme(max)(x, low), high),
    "sqrt": arithmetic(lambda x: NAN if x < 0 else math.sqrt(x)),
    "exp": approximately(math.exp),
    "expm1": approximately(math.expm1),
    "log": approximately(lambda x: math.log(x) if x else -INF),
    "log1p": approximately(lambda x: -INF if x == -1 else math.log1p(x)),
    "log2": approximately(lambda x: math.log2(x) if x else -INF),
    "log10": approximately(lambda x: math.log10(x) if x else -INF),
    "tan": approximately(math.tan),
    "radians": approximately(math.radians),
    "degrees": approximately(math.degrees),
    "atan2": approximately(math.atan2),
    "hypot": approximately(math.hypot),
    "sin": approximately(math.sin),
    "cos": approximately(math.cos),
    "tanh": approximately(math.tanh),
    "sigmoid": approximately(sigmoid),
    "abs": lambda x: each(f"u{x.dtype}" if x.dtype.startswith("int") else x.dtype, abs, x),
    "neg": arithmetic(operator.neg, operator.neg, signed=True),
    "square": arithmetic(lambda x: x * x, lambda x: x * x),
    "sign": sign,
    "floor": stepped(math.floor),
    "ceil": stepped(math.ceil),
    "round": stepped(round),
    "softmax": along_lines(softmax),
    "log_softmax": along_lines(log_softmax),
    "equals": answer(operator.eq),
    "not_equals": answer(operator.ne),
    "less": answer(operator.lt),
    "less_equal": answer(operator.le),
    "greater": answer(operator.gt),
    "greater_equal": answer(operator.ge),
    "isnan": answer(is_nan),
    "isinf": answer(lambda x: abs(x) == INF),
    "isfinite": answer(is_finite),
    "boolean_and": logical(all),
    "boolean_or": logical(any),
    "boolean_not": logical(lambda answers: not any(answers)),
}
