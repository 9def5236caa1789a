"""Loops that widen in registers, and so add in float64 at the speed of one read. Importing this compiles them all."""

from service.kernels.compiled import (
    binning,
    conversions,
    counting,
    digits,
    exponentials,
    extremes,
    groups,
    matrices,
    ranking,
    sums,
    windows,
)

__all__ = [
    "binning",
    "conversions",
    "counting",
    "digits",
    "exponentials",
    "extremes",
    "groups",
    "matrices",
    "ranking",
    "sums",
    "windows",
]
