"""Every op as a scalar loop over Python numbers. Nothing here comes from the service or from NumPy."""

import itertools
import math
import operator

from tests.ops import reference_arithmetic as precise
from tests.ops.reference_covariance import COVARIANCES
from tests.ops.reference_elementwise import ELEMENTWISE
from tests.ops.reference_numbers import FLOATS, INF, NAN, convert, is_nan, limits, predicate
from tests.ops.reference_order import ORDER, grouped, grouped_pairs
from tests.ops.reference_sequences import SEQUENCES
from tests.ops.reference_shapes import SHAPES
from tests.ops.reference_tensors import (
    RefusedError,
    Tensor,
    add_up,
    broadcast,
    comparable,
    each,
    float_of,
    multiply_up,
    over_axes,
    promote,
    promoted_dtype,
    reduced_axes,
    sum_of,
    tabulate,
)
from tests.ops.reference_windows import coarsening, longest_run, rolling


def size_of(dtype):
    return f"u{dtype}" if dtype.startswith("int") else dtype


def reduction(returns, reduce):
    """`reduce` takes the elements that take part, and the result's dtype."""

    def run(x, condition=None, skip_nan=False, **axes):
        dtype, meets = returns if isinstance(returns, str) else returns(x.dtype), predicate(condition, x.dtype)

        def of(group):
            return reduce([v for v in group if meets(v) and not (skip_nan and is_nan(v))], dtype)

        return over_axes(x, dtype, of, **axes)

    return run


def floating(reduce):
    return reduction(float_of, lambda xs, _: reduce(xs))


def question(returns, answer):
    def run(x, condition=None, **axes):
        meets = predicate(condition or {"mode": "not_equals"}, x.dtype)
        return over_axes(x, returns, lambda group: int(answer([meets(v) for v in group])), **axes)

    return run


def hits(answers):
    return [position for position, answer in enumerate(answers) if answer]


def extreme(pick, key=operator.pos, returns=str):
    def run(x, skip_nan=False, **arguments):
        def of(xs, dtype):
            numbers = [key(v) for v in xs if not is_nan(v)]
            if len(numbers) < len(xs) and not (skip_nan and numbers):
                return NAN
            least, greatest = (-INF, INF) if dtype in FLOATS else limits(dtype)
            best = pick(numbers, default=greatest if pick is min else 0 if key is abs else least)
            return convert(best + 0, dtype)  # adding 0 makes a zero positive

        return reduction(returns, of)(x, **arguments)

    return run


def position(pick, key=operator.pos):
    def run(x, condition=None, skip_nan=True, dimensions=(), keep_dims=False):
        if any(x.shape[axis] == 0 for axis in reduced_axes(x.shape, dimensions)):
            raise RefusedError
        meets = predicate(condition, x.dtype)

        def of(group):
            taking_part = hits(map(meets, group))
            nans = [i for i in taking_part if is_nan(group[i])]
            if nans and not skip_nan:
                return nans[0]
            return pick((i for i in taking_part if not is_nan(group[i])), key=lambda i: key(group[i]), default=-1)

        return over_axes(x, "int64", of, dimensions, keep_dims)

    return run


def statistic(finish):
    def run(x, bias_corrected=True, **arguments):
        return floating(lambda xs: precise.spread(xs, bias_corrected, finish))(x, **arguments)

    return run


def pair(reduce, returns=float_of, meeting=promote):
    def run(x, y, skip_nan=False, **axes):
        x, y = broadcast(*meeting(x, y))
        dtype, both = returns(x.dtype), x._replace(values=list(zip(x.values, y.values, strict=True)))

        def of(group):
            pairs = [each for each in group if not (skip_nan and any(map(is_nan, each)))]
            return reduce([a for a, _ in pairs], [b for _, b in pairs], dtype)

        return over_axes(both, dtype, of, **axes)

    return run


def sum_of_products(xs, ys, dtype):
    products = list(map(precise.times, xs, ys))
    if dtype not in FLOATS and sum(map(abs, products)) > 2**90:
        raise RefusedError
    return add_up(products, dtype)


def dot(x, y, **arguments):
    size = len(broadcast(x, y)[0].values)
    if not arguments.get("dimensions") and any(each.shape and len(each.values) != size for each in (x, y)):
        raise RefusedError
    return pair(sum_of_products, sum_of)(x, y, **arguments)


def jaccard(xs, ys, _):
    if any(map(is_nan, xs + ys)):
        return NAN
    return precise.one_minus(precise.ratio_of_sums(map(min, xs, ys), map(max, xs, ys)))


def equals_with_eps(x, y, eps=1e-5, **axes):
    count = pair(
        lambda xs, ys, _: sum(map(precise.apart, xs, ys, itertools.repeat(eps))), lambda _: "int64", comparable
    )
    return count(x, y, **axes)


def mask(x, *c, condition):
    x, *c = comparable(x, *c)
    meets = predicate(condition, x.dtype)
    return each("bool", lambda *values: int(meets(*values)), x, *c)


def cas(x, y=None, *, condition, set=None):
    if y is None:
        return where(mask(x, condition=condition), Tensor(x.dtype, (), [convert(set, x.dtype)]), x)
    return where(mask(comparable(x, y)[1], condition=condition), y, x)


def choose(x, *c, condition):
    chosen, x = broadcast(mask(x, *c, condition=condition), promote(x, *c)[0])
    values = list(itertools.compress(x.values, chosen.values))
    return Tensor(x.dtype, (len(values),), values)


def where(test, x=None, y=None):
    if x is not None:
        return each(promoted_dtype(x, y), lambda t, a, b: a if t != 0 else b, test, *promote(x, y))
    found = [place for place, value in test.cells().items() if value != 0]
    return Tensor("int64", (len(found), len(test.shape)), [index for place in found for index in place])


def diagonal(x, offset=0):
    *batch, rows, columns = x.shape
    cells, path = x.cells(), [(row, row + offset) for row in range(rows) if 0 <= row + offset < columns]
    return tabulate(x.dtype, (*batch, len(path)), lambda *at: cells[at[:-1] + path[at[-1]]])


def matrix_diag(x):
    cells = x.cells()
    return tabulate(x.dtype, (*x.shape, x.shape[-1]), lambda *at: cells[at[:-1]] if at[-1] == at[-2] else 0)


def matrix_set_diag(x, new):
    x, new = promote(x, new)
    cells, given = x.cells(), new.cells()
    return tabulate(x.dtype, x.shape, lambda *at: given[at[:-1]] if at[-1] == at[-2] else cells[at])


def matrix_band_part(x, min_lower, max_upper):
    def kept(row, column):
        return (min_lower < 0 or row - column <= min_lower) and (max_upper < 0 or column - row <= max_upper)

    return Tensor(x.dtype, x.shape, [value if kept(*at[-2:]) else 0 for at, value in x.cells().items()])


def diag(x):
    if not x.shape or (len(x.shape) == 2 and 1 in x.shape):
        x = x._replace(shape=(len(x.values),))
    cells, rank = x.cells(), len(x.shape)
    return tabulate(x.dtype, x.shape * 2, lambda *at: cells[at[:rank]] if at[:rank] == at[rank:] else 0)


def diag_part(x):
    cells = x.cells()
    return tabulate(x.dtype, x.shape[: len(x.shape) // 2], lambda *at: cells[at * 2])


def min_max_datatype(datatype, min_or_max):
    return Tensor(datatype, (), [limits(datatype)[min_or_max in (1, "max")]])


def matmul(x, y):
    rows = x if len(x.shape) > 1 else x._replace(shape=(1, *x.shape))
    columns = y if len(y.shape) > 1 else y._replace(shape=(*y.shape, 1))
    rows = rows._replace(shape=(*rows.shape, 1))
    columns = columns._replace(shape=(*columns.shape[:-2], 1, *columns.shape[-2:]))
    cells = REFERENCE["dot"](rows, columns, dimensions=[-2])
    *batch, m, n = cells.shape
    return cells._replace(shape=(*batch, *[m][: len(x.shape) - 1], *[n][: len(y.shape) - 1]))


def all_distances(x, y, metric):
    return REFERENCE[metric](x._replace(shape=(x.shape[0], 1, x.shape[1])), y, dimensions=[-1])


POSITIONS = ("imin", "imax", "iamin", "iamax", "first_index", "last_index")
OF_ONE_INPUT = {
    "countNonZero": reduction("int64", lambda xs, _: sum(x != 0 for x in xs)),
    "count": reduction("int64", lambda xs, _: sum(not is_nan(x) for x in xs)),
    "countZero": reduction("int64", lambda xs, _: sum(x == 0 for x in xs)),
    "match_condition": question("int64", sum),
    "imin": position(min),
    "imax": position(max),
    "iamin": position(min, abs),
    "iamax": position(max, abs),
    "first_index": question("int64", lambda answers: min(hits(answers), default=-1)),
    "last_index": question("int64", lambda answers: max(hits(answers), default=-1)),
    "any": question("bool", any),
    "all": question("bool", all),
    "hasnan": reduction("bool", lambda xs, _: int(any(map(is_nan, xs)))),
    "hasinf": reduction("bool", lambda xs, _: int(INF in map(abs, xs))),
    "reduce_sum": reduction(sum_of, add_up),
    "reduce_prod": reduction(sum_of, multiply_up),
    "reduce_max": extreme(max),
    "reduce_min": extreme(min),
    "asum": reduction(sum_of, lambda xs, dtype: add_up(map(abs, xs), dtype)),
    "amax": extreme(max, abs, size_of),
    "amin": extreme(min, abs, size_of),
    "reduce_mean": floating(precise.mean),
    "amean": floating(lambda xs: precise.mean(map(abs, xs))),
    "reduce_norm1": floating(lambda xs: precise.total(map(abs, xs))),
    "reduce_norm2": floating(precise.norm),
    "reduce_normmax": extreme(max, abs, float_of),
    "reduce_sqnorm": floating(lambda xs: precise.total(map(precise.times, xs, xs))),
    "entropy": floating(precise.entropy),
    "shannonentropy": floating(lambda xs: precise.entropy(xs, math.log2)),
    "logentropy": floating(lambda xs: precise.logarithm(precise.entropy(xs))),
    "reduce_logsumexp": floating(precise.logsumexp),
    "var": statistic(precise.real),
    "std": statistic(precise.root),
}
REFERENCE = {
    **{name: grouped(run, name in POSITIONS) for name, run in OF_ONE_INPUT.items()},
    "manhattan": pair(lambda xs, ys, _: precise.total(map(precise.distance, xs, ys))),
    "euclidean": pair(lambda xs, ys, _: precise.norm(map(precise.distance, xs, ys))),
    "cosinesimilarity": pair(lambda xs, ys, _: precise.cosine(xs, ys)),
    "cosinedistance": pair(lambda xs, ys, _: precise.one_minus(precise.cosine(xs, ys))),
    "dot": dot,
    "jaccarddistance": pair(jaccard),
    "hammingdistance": pair(lambda xs, ys, _: precise.mean(map(int, map(operator.ne, xs, ys))), meeting=comparable),
    "equals_with_eps": equals_with_eps,
    "match_condition_transform": mask,
    "cas": cas,
    "car": lambda x, y, condition: where(mask(comparable(x, y)[0], condition=condition), y, x),
    "choose": choose,
    "where": where,
    "matrix_diag_part": diagonal,
    "diagonal": diagonal,
    "matrix_diag": matrix_diag,
    "matrix_set_diag": matrix_set_diag,
    "matrix_band_part": matrix_band_part,
    "diag": diag,
    "diag_part": diag_part,
    "trace": lambda x: reduction(sum_of, add_up)(diagonal(x), dimensions=[-1]),
    "min_max_datatype": min_max_datatype,
    "cast": lambda x, datatype: each(datatype, lambda value: convert(value, datatype), x),
    "mmul": matmul,
    **ELEMENTWISE,
    **SHAPES,
    **ORDER,
    **SEQUENCES,
    **{name: grouped_pairs(pair(of_pairs), promote) for name, of_pairs in COVARIANCES.items()},
    "all_distances": all_distances,
    "rolling": rolling,
    "coarsen": coarsening(OF_ONE_INPUT | ORDER),
    "longest_run": longest_run,
}
