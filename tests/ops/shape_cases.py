"""Valid arguments, and other inputs' shapes, for the ops where those depend on the first input's shape."""

import math
from itertools import pairwise
from typing import NamedTuple


class Fit(NamedTuple):
    arguments: dict
    others: tuple = ()  # shapes
    index_below: int | None = None  # if the other input is indices


def _either_way(rng, axis, rank):
    return axis - rank * rng.randrange(2)


def _one_axis(rng, rank, required=True):
    """The axis, and the arguments that choose it."""
    if not rank or (rng.random() < 0.2 and (rank == 1 or not required)):
        return 0, {}
    axis = rng.randrange(rank)
    return axis, {"dimensions": [_either_way(rng, axis, rank)]}


def _factors(size):
    for prime in range(2, size + 1):
        while size % prime == 0:
            size //= prime
            yield prime
        if size == 1:
            return


def _reshape(rng, shape):
    factors = [factor for size in shape for factor in (_factors(size) if size else [0])]
    if rng.random() < 0.4:
        rng.shuffle(factors)
    cuts = sorted(rng.choices(range(len(factors) + 1), k=rng.randrange(4)))
    sizes = [math.prod(factors[start:stop]) for start, stop in pairwise([0, *cuts, len(factors)])]
    if rng.random() < 0.3:
        sizes[rng.randrange(len(sizes))] = -1
    return Fit({"new_shape": sizes})


def _slice(rng, shape):
    def item(size):
        if size and rng.random() < 0.2:
            return str(rng.randrange(-size, size))
        start, stop = (
            rng.choice(["", "", 1, size // 3, -size - 2]),
            rng.choice(["", "", -1, size - size // 4, size + 2]),
        )
        step = rng.choice([1, 1, 1, -1, 2, -2, 3])
        return f"{start}:{stop}:{step}" if step > 0 else f"{stop}:{start}:{step}"

    items, start = list(map(item, shape)), rng.randint(0, len(shape))
    if rng.random() < 0.4 or not shape:
        items[start : rng.randint(start, len(shape))] = ["..."]
    if rng.random() < 0.2 and len(shape) < 30:
        items.insert(rng.randint(0, len(items)), "None")
    return Fit({"index": ",".join(items)})


def _broadcast_to(rng, shape):
    grown = [rng.choice([1, 2, 3]) if size == 1 and len(shape) < 8 else size for size in shape]
    return Fit({"new_shape": [rng.choice([1, 2])] * (rng.random() < 0.6 and len(shape) < 8) + grown})


def _permute(rng, shape):
    order = [_either_way(rng, axis, len(shape)) for axis in rng.sample(range(len(shape)), len(shape))]
    return Fit({"permutation": order} if rng.random() < 0.7 else {})


def _expand_dims(rng, shape):
    rank = len(shape) + (count := rng.choice([1, 2]))
    return Fit({"dimensions": [_either_way(rng, axis, rank) for axis in rng.sample(range(rank), count)]})


def _squeeze(rng, shape):
    ones = [_either_way(rng, axis, len(shape)) for axis, size in enumerate(shape) if size == 1]
    return Fit({"dimensions": rng.sample(ones, rng.randint(0, len(ones)))})


def _concat(rng, shape):
    axis, arguments = _one_axis(rng, len(shape), required=False)
    lengths = rng.choices([*shape[axis : axis + 1] * 3, 0, 1, 2], k=rng.choice([0, 1, 1, 2]))
    return Fit(arguments, tuple((*shape[:axis], length, *shape[axis + 1 :]) for length in lengths))


def _gather(rng, shape):
    axis, arguments = _one_axis(rng, len(shape), required=False)
    size = shape[axis] if shape else 1
    choices = [(), (3,), (size,), (2, 2), (1,)] if len(shape) < 30 else [(3,)]
    return Fit(arguments, (rng.choice(choices) if size else (0,),), size)


def _take_along_axis(rng, shape):
    axis, arguments = _one_axis(rng, len(shape))
    sizes = [rng.choice([size, size, 1]) if size != 1 or len(shape) > 8 else rng.choice([1, 2]) for size in shape]
    sizes[axis : axis + 1] = [size and rng.choice([1, 3, size]) for size in shape[axis : axis + 1]]
    return Fit(arguments, (tuple(sizes),), shape[axis] if shape else 1)


def _matmul(rng, shape):
    return Fit({}, (rng.choice([shape[-1:], (*shape[-1:], 2), (*shape[-3:-2], *shape[-1:], 3)]),))


def _over_axes(rng, shape):
    """The arguments of a reduction, and the shape of what it reduces."""
    axes = [axis for axis in range(len(shape)) if rng.random() < 0.5]
    arguments = {"dimensions": [_either_way(rng, axis, len(shape)) for axis in axes], "keep_dims": rng.random() < 0.5}
    return arguments, [shape[axis] for axis in axes] or shape


def _flags(rng, *names):
    return {name: rng.random() < 0.5 for name in names if rng.random() < 0.7}


def _best(rng, shape):
    arguments, reduced = _over_axes(rng, shape)
    length = max(math.prod(reduced), 1)
    return Fit(arguments | {"k": min(rng.choice([1, 2, 3, 9]), length)} | _flags(rng, "smallest", "skip_nan"))


def _median(rng, shape):
    method = rng.choice(["linear", "linear", "lower", "higher", "nearest", "midpoint"])
    return Fit(_over_axes(rng, shape)[0] | {"method": method} | _flags(rng, "skip_nan"))


def _percentile(rng, shape):
    q = rng.choices([0, 100, 50, 25, 99.9, 12.5, 35, 1e-3], k=rng.randint(1, 3))
    return Fit(_median(rng, shape).arguments | {"q": q if rng.random() < 0.5 else q[0]})


def _histogram(rng, shape):
    ends = rng.choice([[], [], [], [0, 1], [-1, 0.1], [-4, 4], [2, 2], [-1e308, 1e308], [2**53, 2**53 + 8]])
    edges = sorted(rng.sample([-math.inf, -1, 0, 0.1, 0.5, 1, 3, 2**53, 2**64, math.inf], rng.randint(2, 5)))
    binning = {"edges": edges} if rng.random() < 0.3 else {"bins": rng.choice([1, 2, 7, 10]), "range": ends}
    return Fit(_over_axes(rng, shape)[0] | binning)


def _along_one_axis(*flags):
    return lambda rng, shape: Fit(_one_axis(rng, len(shape))[1] | _flags(rng, *flags))


def _rolling(rng, shape):
    window = rng.choice([1, 2, 3, 3, 4, 7, 12])
    arguments = {"window": window, "reduce": rng.choice(["sum", "mean", "min", "max", "std"])}
    if rng.random() < 0.6:
        arguments["min_count"] = rng.randint(1, window)
    return Fit(_one_axis(rng, len(shape))[1] | arguments | _flags(rng, "center"))


def _coarsen(rng, shape):
    axes = rng.sample(range(len(shape)), rng.randint(min(len(shape), 1), min(len(shape), 3)))
    window = rng.choices([1, 2, 2, 3, 5], k=len(axes))
    is_exact = not any(shape[axis] % side for axis, side in zip(axes, window, strict=True))
    reduce = rng.choice(["reduce_mean", "reduce_sum", "reduce_max", "std", "median", "countZero"])
    arguments = {"dimensions": [_either_way(rng, axis, len(shape)) for axis in axes], "window": window}
    arguments |= {"reduce": reduce, "boundary": rng.choice(["pad", "exact" if is_exact else "pad", "trim"])}
    return Fit(arguments | ({} if reduce == "countZero" else _flags(rng, "skip_nan")))


def _all_distances(rng, shape):
    metric = rng.choice(["euclidean", "manhattan", "dot", "cosinesimilarity", "cosinedistance"])
    return Fit({"metric": metric}, ((rng.choice([1, 3]), *shape[-1:]),))


def _repeat(rng, shape):
    axis, arguments = _one_axis(rng, len(shape), required=False)
    length = shape[axis] if arguments else math.prod(shape)
    counts = rng.choices([0, 1, 2, 3], k=length if length > 1 and rng.random() < 0.4 else 1)
    return Fit(arguments | {"repeats": counts if len(counts) > 1 else counts[0]})


def labels(rng, shape, groups):
    """A dtype, and valid labels. Some leave their elements out."""
    dtype = rng.choice(["int64", "int8", "uint64", "float32", "bfloat16", "bool"])
    left_out = {"int64": [-1, -(2**63)], "int8": [-1], "float32": [math.nan, -0.5, -math.inf], "bfloat16": [math.nan]}
    choices = [*range(min(groups, 2) if dtype == "bool" else groups)] * 3 + left_out.get(dtype, [])
    return dtype, rng.choices(choices, k=math.prod(shape))


FITS = {
    **dict.fromkeys(("top_k", "arg_top_k"), _best),
    **dict.fromkeys(("histogram", "histogram_bin_edges"), _histogram),
    **dict.fromkeys(("sort", "argsort"), _along_one_axis("descending")),
    **dict.fromkeys(("cumsum", "cumprod"), _along_one_axis("exclusive", "reverse", "skip_nan")),
    **dict.fromkeys(("softmax", "log_softmax"), _along_one_axis()),
    "rolling": _rolling,
    "coarsen": _coarsen,
    "longest_run": _along_one_axis("keep_dims"),
    **dict.fromkeys(("cummax", "cummin"), _along_one_axis("reverse", "skip_nan")),
    "repeat": _repeat,
    "size": lambda rng, shape: Fit({"dimensions": _over_axes(rng, shape)[0]["dimensions"]}),
    "isin": lambda rng, _: Fit({}, (rng.choice([(), (0,), (1,), (5,), (2, 3), (9,)]),)),
    "median": _median,
    "percentile": _percentile,
    "all_distances": _all_distances,
    "reshape": _reshape,
    "broadcast_to": _broadcast_to,
    "permute": _permute,
    "expand_dims": _expand_dims,
    "squeeze": _squeeze,
    "strided_slice": _slice,
    "concat": _concat,
    "stack": lambda rng, shape: Fit(
        _one_axis(rng, len(shape) + 1, required=False)[1], (shape,) * rng.choice([0, 1, 1, 2])
    ),
    "gather": _gather,
    "take_along_axis": _take_along_axis,
    "mmul": _matmul,
}


def indices(rng, shape, below):
    """A dtype, and values that are in range for an axis of that size."""
    dtype = rng.choice(["int64", "int32", "uint64", "uint16"])
    low = 0 if dtype.startswith("u") else -below
    return dtype, [rng.randrange(low, below) for _ in range(math.prod(shape))]
