"""Loops that widen in registers, and so add in float64 at the speed of one read. Importing this compiles them all."""

from service.kernels.compiled import digits, extremes, matrices, ranking, sums

__all__ = ["digits", "extremes", "matrices", "ranking", "sums"]
