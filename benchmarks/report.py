"""Figures beside their targets, as Markdown."""

from collections.abc import Iterable, Sequence
from itertools import chain
from typing import NamedTuple


class Target(NamedTuple):
    what: str
    wanted: str
    found: str
    met: bool | None  # None for a figure that is only reported


def show(figure: float) -> str:
    return f"{figure:,.0f}" if abs(figure) >= 100 else f"{figure:.3g}"


def at_least(what: str, figure: float, bound: float, unit: str = "") -> Target:
    return Target(what, f"at least {bound:g}{unit}", show(figure) + unit, figure >= bound)


def at_most(what: str, figure: float, bound: float, unit: str = "") -> Target:
    return Target(what, f"at most {bound:g}{unit}", show(figure) + unit, figure <= bound)


def under(what: str, figure: float, bound: float, unit: str = "") -> Target:
    return Target(what, f"under {bound:g}{unit}", show(figure) + unit, figure < bound)


def reported(what: str, figure: float, unit: str = "") -> Target:
    return Target(what, "", show(figure) + unit, None)


def not_run(what: str, reason: object) -> Target:
    return Target(what, "to run", "not run: " + str(reason).partition("\n")[0], False)


def print_table(header: Sequence[str], rows: Iterable[Sequence[object]], caption: str = "") -> None:
    print(f"\n{caption}\n" if caption else "")
    for row in chain([header, ["---"] * len(header)], rows):
        print(
            "| " + " | ".join(show(cell) if isinstance(cell, float) else str(cell) for cell in row) + " |", flush=True
        )


def print_targets(targets: Iterable[Target]) -> None:
    verdicts = {True: "met", False: "**missed**", None: ""}
    print_table(("Measure", "Target", "Found", "Verdict"), ((*each[:3], verdicts[each.met]) for each in targets))
