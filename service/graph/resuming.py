"""A scan that is too large to hold. Any run of a line is scanned when it is wanted, from what is carried into it.

Take the running sum of [1, 2, 3, 4, 5, 6] in runs of 2. A first pass keeps only the carries, [0, 3, 10]. The last run
is then 10 + 5 and 10 + 5 + 6. These are the very steps of one scan from end to end, so they round and overflow alike.
A line that is one run needs no first pass.
"""

import math
from dataclasses import replace

import numpy as np

from service.core.dtypes import INT64, Array, Shape
from service.core.regions import Ranges, in_parts, lengths, place_in, with_range
from service.core.specs import Spec, collapsed
from service.core.views import following
from service.graph.expr import Expr, Primitive
from service.graph.forms import Assembled, Readable, Scan
from service.graph.sorting import grain_of_runs
from service.kernels.folds import WIDE_TEMPORARIES
from service.kernels.numeric import as_result, canonical
from service.kernels.scans import unpack

SCANNED_AT_ONCE = 2**16  # elements. A scan of no more is always held.
MOST_CARRIES = 2**17  # unless even the longest runs need more


def _run_for(shape: Shape, axis: int) -> int:
    """Short runs of many lines are the best to read, as long as their carries are few."""
    least = max(SCANNED_AT_ONCE // math.prod(shape[axis + 1 :]), math.prod(shape) // MOST_CARRIES, 1)
    return min(1 << (least - 1).bit_length(), SCANNED_AT_ONCE, shape[axis])


def _form_of(scan: Expr) -> Scan:
    form = scan.op.lower(scan)
    assert isinstance(form, Scan)
    return form


def _carries_spec(run: int, scan: Expr, _: Expr) -> Spec:
    axis, shape = scan.arguments[0], scan.shape
    return Spec(INT64, (*shape[:axis], -(-shape[axis] // run), *shape[axis + 1 :], 2))


def _lower(node: Expr) -> Scan:
    run, (scan, _, *carries) = node.arguments, node.inputs
    form, shape = _form_of(scan), node.shape
    scanner, axis, dtype = form.scanner, form.axis, form.dtype
    grain = grain_of_runs(shape, axis, run, SCANNED_AT_ONCE)

    def read(ranges: Ranges, x: Readable, carried: Readable | None = None) -> Array:
        result = np.empty(lengths(ranges), dtype)
        for part in in_parts(ranges, grain):
            number = part[axis][0] // run
            whole = with_range(part, axis, range(number * run, part[axis][-1] + 1 if carried else run))
            carry = scanner.first_carry(collapsed(lengths(part), (axis,)), dtype)
            if carried:
                unpack(carried.read((*with_range(part, axis, range(number, number + 1)), range(2))), carry)
            found = scanner.scan(canonical(x.read(whole)), axis, carry)
            result[place_in(part, ranges)] = as_result(found[place_in(part, whole)], dtype)
        return result

    followed = (None if each == axis and not carries else each for each in range(len(shape)))
    views = following(shape, shape, followed), *(following(x.shape, shape, [None] * len(x.shape)) for x in carries)
    reads = grain, *(x.shape for x in carries)
    temporaries = WIDE_TEMPORARIES * math.prod(grain)
    return form._replace(in_parts=Assembled(read, views, 16, grain=grain, reads=reads, temporaries=temporaries))


# Their argument is the length of a run. Their inputs are the plain scan, which is never run, and what it scans.
_CARRIES = Primitive(
    "carries", _carries_spec, lambda node: _form_of(node.inputs[0])._replace(run=node.arguments), unread=1
)
_RESUMED = Primitive(
    "scan",
    lambda _, scan, *_rest: scan.spec,
    _lower,
    lambda _, g, position: None if position else g,
    unread=1,
    bounds=lambda _, own, *_rest: own,
)
_RESUMED_ARITHMETIC = replace(_RESUMED, is_arithmetic=True)


def resumable(scan: Expr) -> Expr:
    """The same values, in a node that need not be held. The scan's first argument is its axis."""
    if scan.spec.size <= SCANNED_AT_ONCE:
        return scan
    axis, (x,) = scan.arguments[0], scan.inputs
    run = _run_for(scan.shape, axis)
    carries = [_CARRIES(run, scan, x)] if run < scan.shape[axis] else []
    return (_RESUMED_ARITHMETIC if scan.op.is_arithmetic else _RESUMED)(run, scan, x, *carries)
