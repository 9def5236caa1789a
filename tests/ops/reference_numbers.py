"""Dtypes, rounding and conditions on plain Python numbers, for the reference ops."""

import math
import operator
from fractions import Fraction

INF, NAN = math.inf, math.nan

# Significant bits, and the exponents of the least and the greatest normal number.
FLOATS = {
    "float16": (11, -14, 15),
    "bfloat16": (8, -126, 127),
    "float32": (24, -126, 127),
    "float64": (53, -1022, 1023),
}
INTEGERS = {
    "bool": (0, 1),
    **{f"int{bits}": (-(2 ** (bits - 1)), 2 ** (bits - 1) - 1) for bits in (8, 16, 32, 64)},
    **{f"uint{bits}": (0, 2**bits - 1) for bits in (8, 16, 32, 64)},
}
DTYPES = [*INTEGERS, *FLOATS]


def is_nan(x):
    return x != x


def is_finite(x):
    return x == x and abs(x) != INF


def limits(dtype):
    """The least and the greatest finite value."""
    if dtype in INTEGERS:
        return INTEGERS[dtype]
    bits, _, top = FLOATS[dtype]
    greatest = math.ldexp(2**bits - 1, top + 1 - bits)
    return -greatest, greatest


def nearest(x, dtype):
    """Round an exact number to a float dtype, once, with ties to even."""
    if x == 0 or not is_finite(x):
        return float(x)
    bits, bottom, top = FLOATS[dtype]
    numerator, denominator = abs(x).as_integer_ratio()
    exponent = numerator.bit_length() - denominator.bit_length()
    if numerator << max(-exponent, 0) < denominator << max(exponent, 0):
        exponent -= 1
    step = max(exponent, bottom) + 1 - bits
    steps = round(Fraction(numerator << max(-step, 0), denominator << max(step, 0)))
    size = INF if steps and steps.bit_length() + step > top + 1 else math.ldexp(steps, step)
    return -size if x < 0 else size


def convert(x, dtype):
    if dtype == "bool":
        return int(x != 0)
    if dtype in FLOATS:
        return nearest(x, dtype)
    least, greatest = INTEGERS[dtype]
    return 0 if is_nan(x) else int(min(max(x, least), greatest))


def gap(x, c):
    """abs(x - c): exact for an integer x, in float64 for a float, and 0 between an infinity and itself."""
    if x == c:
        return 0
    return abs(x - Fraction(c)) if isinstance(x, int) and is_finite(c) else abs(x - c)


def _on_value(compare):
    return lambda x, c, eps: compare(x, c)


def _on_size(compare):
    return lambda x, c, eps: compare(abs(x), c)


MODES = {
    "epsilon_equals": lambda x, c, eps: gap(x, c) <= eps,
    "epsilon_not_equals": lambda x, c, eps: gap(x, c) > eps,
    "less_than": _on_value(operator.lt),
    "greater_than": _on_value(operator.gt),
    "less_than_or_equal": _on_value(operator.le),
    "greater_than_or_equal": _on_value(operator.ge),
    "abs_less_than": _on_size(operator.lt),
    "abs_greater_than": _on_size(operator.gt),
    "is_infinite": lambda x, c, eps: abs(x) == INF,
    "is_nan": lambda x, c, eps: is_nan(x),
    "abs_equals": _on_size(operator.eq),
    "not_equals": _on_value(operator.ne),
    "abs_greater_or_equal": _on_size(operator.ge),
    "abs_less_than_or_equal": _on_size(operator.le),
    "is_finite": lambda x, c, eps: is_finite(x),
    "not_finite": lambda x, c, eps: not is_finite(x),
    "equals": _on_value(operator.eq),
}


def predicate(condition, dtype):
    """A function of x, and of what takes the place of the condition's value if anything does."""
    if condition is None:
        return lambda x: True
    if "not" in condition:
        inner = predicate(condition["not"], dtype)
        return lambda x: not inner(x)
    for word, join in (("and", all), ("or", any)):
        if word in condition:
            terms = [predicate(term, dtype) for term in condition[word]]
            return lambda x, join=join, terms=terms: join(term(x) for term in terms)
    value, eps = condition.get("value", 0), condition.get("eps", 1e-5)
    if dtype in FLOATS and 0 < abs(rounded := nearest(value, dtype)) < INF:
        value = rounded
    return lambda x, c=value: MODES[condition["mode"]](x, c, eps)
