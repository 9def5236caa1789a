"""Bits, lookups, ranges, repeats, triangles and running extremes, on Python numbers."""

import itertools
import math
import operator

from tests.ops.reference_numbers import FLOATS, NAN, is_nan
from tests.ops.reference_order import each_line
from tests.ops.reference_shapes import gather, one_axis, reshape
from tests.ops.reference_tensors import RefusedError, Tensor, comparable, each, exact, promoted_dtype


def masking(join):
    def run(x, y):
        if (dtype := promoted_dtype(x, y)) in FLOATS:
            raise RefusedError
        return each(dtype, join, x, y)

    return run


def shifting(shift, returns):
    def run(x, y):
        dtype = returns(x.dtype)

        def of(value, count):
            if count < 0:
                raise RefusedError
            return exact(shift(value, min(count, 200)), dtype)

        return each(dtype, of, x, y)

    return run


def isin(x, members):
    x, members = comparable(x, members)
    return each("bool", lambda value: int(any(value == member for member in members.values)), x)


def searchsorted(ordered, values, side="left"):
    def key(value):
        return (True, 0) if is_nan(value) else (False, value)

    if any(key(a) > key(b) for a, b in itertools.pairwise(ordered.values)):
        raise RefusedError
    ordered, values = comparable(ordered, values)
    is_before = operator.lt if side == "left" else operator.le
    return each("int64", lambda value: sum(is_before(key(own), key(value)) for own in ordered.values), values)


def arange(start, stop, step):
    if all(type(value) is int for value in (start, stop, step)):
        values = list(range(start, stop, step))
        return Tensor("int64", (len(values),), values)
    values = [float(start) + at * float(step) for at in range(math.ceil((stop - start) / step))]
    return Tensor("float64", (len(values),), values)


def repeat(x, repeats, dimensions=()):
    x = x if dimensions else reshape(x, [len(x.values)])
    length = x.shape[one_axis(dimensions, len(x.shape))]
    counts = repeats if isinstance(repeats, list) else [repeats] * length
    sources = [at for at, count in enumerate(counts) for _ in range(count)]
    return gather(x, Tensor("int64", (len(sources),), sources), dimensions)


def size(x, dimensions=()):
    return Tensor("int64", (), [math.prod([x.shape[axis] for axis in dimensions] or x.shape)])


def triangle(is_kept):
    def run(x, k=0):
        return Tensor(x.dtype, x.shape, [v if is_kept(at[-1] - at[-2], k) else 0 for at, v in x.cells().items()])

    return run


def running_extreme(pick):
    def run(x, dimensions=(), reverse=False, skip_nan=False):
        turn = slice(None, None, -1 if reverse else 1)

        def of(start):
            numbers = [value for value in start if not is_nan(value)]
            return pick(numbers) + 0 if numbers and (skip_nan or len(numbers) == len(start)) else NAN

        return each_line(x, x.dtype, lambda line: [of(line[turn][: n + 1]) for n in range(len(line))][turn], dimensions)

    return run


SEQUENCES = {
    "bitwise_and": masking(operator.and_),
    "bitwise_or": masking(operator.or_),
    "left_shift": shifting(operator.lshift, lambda dtype: "uint64" if dtype == "uint64" else "int64"),
    "right_shift": shifting(operator.rshift, str),
    "triu": triangle(operator.ge),
    "tril": triangle(operator.le),
    "cummax": running_extreme(max),
    "cummin": running_extreme(min),
    **{op.__name__: op for op in (isin, searchsorted, arange, repeat, size)},
}
