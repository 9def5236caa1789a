"""Each array's statistics. The least, the mean and so on are of its finite values. Missing ones count as NaNs."""

import math
from functools import partial

from service.core.dtypes import is_half
from service.core.errors import Refusal
from service.engine.loops.sources import Source
from service.runtime.run import Run
from service.storage.listing import Listed
from service.surveys.bits import PATTERNS, Bits, stats_from_counts
from service.surveys.places import Place, fault_of, is_text, label, size_of
from service.surveys.readings import Reading, dtype_as_read
from service.surveys.survey import Asker, Row, Survey, reason_for

BINS = 12
SUMMARY = ("least", "mean", "greatest", "std")
_AS_FOR_BINS = "condition='is_finite', skipNan=False"


def _summary(argument: str) -> dict[str, str]:
    return {
        "least": f"min(x, {argument})",
        "mean": f"mean(x, {argument})",
        "greatest": f"max(x, {argument})",
        "std": f"std(x, biasCorrected=False, {argument})",
    }


def _usual_steps(x: Reading) -> dict[str, str]:
    """A NaN or an infinity shows in the mean, even where the file declares missing values."""
    steps = {"zeros": "countZero(x)", **_summary("skipNan=False"), "histogram": f"histogram(x, bins={BINS})"}
    if x.is_float:  # the histogram finds these anyway
        steps |= {"least": f"min(x, {_AS_FOR_BINS})", "greatest": f"max(x, {_AS_FOR_BINS})"}
    return steps | {"nans": f"countNonZero({x.is_missing('x')})"} if x.missing else steps


def _careful_steps(x: Reading) -> dict[str, str]:
    """Conditions are dearer, so these are asked only once the usual steps have shown the need."""
    if x.missing:
        counts = {"zeros": f"countZero(x, {x.condition})", "histogram": f"histogram(x, bins={BINS}, {x.condition})"}
    else:
        counts = {"nans": "countNonZero(isnan(x))", "infinities": "countNonZero(isinf(x))"}
    return counts | _summary(x.condition)


async def _by_counting(source: Source, asker: Asker, run: Run) -> Row:
    """A 16-bit float has so few values that counting each, in one read, tells all."""
    found = await asker.arrays(run, {"x": Bits(source)}, {"counts": f"bincount(x, groups={PATTERNS})"})
    return stats_from_counts(found["counts"], source.spec.dtype, BINS)


async def _sum_up(place: Place, name: str, array: Listed, asker: Asker, run: Run) -> Row:
    """Or a row with only the `detail` of why it was skipped."""
    if fault := fault_of(array):
        return {"name": name, "detail": fault}
    x = Reading.of(array, place.decode)
    dtype = dtype_as_read(array.entry, place.decode)
    row = {"name": name, "dtype": dtype, "shape": array.entry["shape"], "nans": 0, "infinities": 0}
    try:
        source = await run.hold(place.reading(array, x, with_coordinates=False))
        if is_half(source.spec.dtype) and source.spec.size >= PATTERNS:
            row |= await _by_counting(source, asker, run)
        else:
            row |= await asker.ask(run, {"x": source}, _usual_steps(x))
            if size_of(array) and (row["nans"] or not math.isfinite(row["mean"])):
                row |= await asker.ask(run, {"x": source}, _careful_steps(x))
    except Refusal as refusal:
        return {"name": name, "detail": reason_for(refusal)}
    if _holds_only_attributes(array):
        row["isPlaceholder"] = True
    return row | dict.fromkeys(SUMMARY) if row["nans"] + row["infinities"] == size_of(array) else row


def _holds_only_attributes(array: Listed) -> bool:
    """CF describes a projection or a mesh on a scalar, whose value means nothing and is seldom written."""
    attributes = array.entry.get("attributes", {})
    return array.entry.get("shape") == [] and ("grid_mapping_name" in attributes or "cf_role" in attributes)


def stats_of(place: Place) -> Survey:
    """It reads files, so it is for a thread."""
    arrays = place.arrays(with_extents=False)
    numbers = {name: each for name, each in arrays.items() if not is_text(each)}
    chosen = numbers or arrays  # or else nothing would be checked, which must not pass
    left_out = [name for name in arrays if name not in chosen]

    def document(rows: list[Row]) -> Row:
        found = {"arrays": [row for row in rows if "detail" not in row]}
        found["skipped"] = [row for row in rows if "detail" in row]
        return found | {"leftOut": left_out} if left_out else dict(found)

    tasks = [partial(_sum_up, place, label(name, place.name), each) for name, each in chosen.items()]
    return Survey(tasks, list(map(size_of, chosen.values())), document)
