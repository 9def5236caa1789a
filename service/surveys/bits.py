"""An array as its bit patterns, and the statistics of 16-bit floats from a count of those."""

from collections.abc import Callable
from typing import Any

import numpy as np

from service.core.dtypes import FLOAT32, FLOAT64, INT64, Array, DType
from service.core.regions import Ranges
from service.core.specs import Spec
from service.engine.loops.sources import Source
from service.graph.histograms import span_of
from service.kernels.binning import even_edges, searched_slots

PATTERNS = 2**16


class Bits(Source):
    """An array's bit patterns. Those of NaNs are equal, and those of 16-bit floats need no widening."""

    def __init__(self, array: Source) -> None:
        self._array, self.labels = array, array.labels
        self.spec = Spec(np.dtype(f"u{array.spec.dtype.itemsize}"), array.spec.shape)
        self.layout = array.layout._replace(contiguous=False)

    def read(self, ranges: Ranges) -> Array:
        return self.begin(ranges)()

    def begin(self, ranges: Ranges) -> Callable[[], Array]:
        finish = self._array.begin(ranges)
        return lambda: finish().view(self.spec.dtype)


@np.errstate(invalid="ignore")  # for signalling NaNs
def stats_from_counts(counts: Array, dtype: DType, bins: int) -> dict[str, Any]:
    """What the ops would give, for a 16-bit float that has each bit pattern this often."""
    (patterns,) = (counts != 0).nonzero()
    values = patterns.astype(np.uint16).view(dtype).astype(FLOAT64)
    counts = counts[patterns]
    kinds = {"nans": np.isnan(values), "infinities": np.isinf(values), "zeros": values == 0}
    found: dict[str, Any] = {name: int(counts[is_such].sum()) for name, is_such in kinds.items()}

    is_finite = np.isfinite(values)
    values, counts = values[is_finite] + 0, counts[is_finite]  # adding zero turns -0.0 into 0.0
    least, greatest = values.min(initial=np.inf), values.max(initial=-np.inf)
    mean = counts @ values / counts.sum()
    std = np.sqrt(counts @ np.square(values - mean) / counts.sum())
    summary = {"least": least, "mean": mean, "greatest": greatest, "std": std}
    found |= {name: float(value.astype(FLOAT32)) for name, value in summary.items()}

    slots = searched_slots(values, even_edges(*span_of(least, greatest), bins))
    return found | {"histogram": np.bincount(slots, counts, bins + 2)[1:-1].astype(INT64).tolist()}
