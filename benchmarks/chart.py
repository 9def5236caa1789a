"""The README's chart, from the raw results of the part `kernels`."""

import argparse
import json
from pathlib import Path
from typing import Any

from matplotlib import rc_context
from matplotlib.axes import Axes
from matplotlib.figure import Figure

from benchmarks.kernels import OURS, PEERS, READ, WRONG
from benchmarks.rig import CACHE, ROOT

SIDES = (OURS, *PEERS)
PANELS = {
    "countNonZero float32 whole": "count of non-zeros",
    "sum float32 whole": "sum",
    "var float32 whole": "variance",
    "dot float32 whole": "dot product",
    "imin float32 rows": "argmin of each row",
    "imin float32 columns": "argmin of each column",
    "sum float32 columns": "sum of each column",
    "softmax, then max float32 rows": "softmax of rows, then max",
    "quantisation error float32 whole": "error of int8 quantisation",
    "top_k float32 whole": "top 10",
    "histogram float32 whole": "histogram",
    "median float32 whole": "median",
}
LONGEST_BAR = 5  # times the second shortest. A longer one is drawn broken, so that the others can be told apart.
BEHIND_TEXT = {"facecolor": "white", "edgecolor": "none", "pad": 0.5}
BLUE, GREY, INK = "#1f6feb", "#aab3bf", "#24292f"
STYLE = {"font.size": 10.5, "text.color": INK, "ytick.labelcolor": INK, "svg.hashsalt": "opserve"}


def _label(milliseconds: float, error: float) -> str:
    time = f"{milliseconds:,.0f}" if milliseconds >= 10 else f"{milliseconds:.1f}"
    return f"{time}, wrong" if error > WRONG else time


def _draw_panel(panel: Axes, title: str, result: dict[str, Any]) -> None:
    times = {side: 1e3 * seconds for side, seconds in result["seconds"].items()}
    shown = sorted(times[side] for side in SIDES if side in times)
    longest = min(shown[-1], LONGEST_BAR * max(shown[1], times[OURS]))
    for row, side in enumerate(SIDES):
        if side not in times:
            continue
        is_ours = side == OURS
        bar = panel.barh(row, min(times[side], longest), 0.72, color=BLUE if is_ours else GREY)
        label = _label(times[side], result["errors"][side])
        panel.bar_label(bar, [label], padding=4, fontweight="bold" if is_ours else "normal", bbox=BEHIND_TEXT)
        if times[side] > longest:
            panel.plot([0.88 * longest, 0.92 * longest], [row + 0.4, row - 0.4], color="white", linewidth=3)
    panel.axvline(times[READ], color=INK, linewidth=0.8, linestyle=":")
    panel.set_title(title, loc="left", fontsize=10.5, fontweight="bold")
    panel.set(xlim=(0, 1.35 * longest), xticks=[])
    panel.tick_params(length=0)
    panel.spines[:].set_visible(False)


@rc_context(STYLE)
def draw(results: list[dict[str, Any]], path: Path) -> None:
    by_case = {result["case"]: result for result in results}
    figure = Figure(figsize=(10.4, 5.6), layout="constrained")
    figure.get_layout_engine().set(hspace=0.1)
    figure.suptitle("Milliseconds for 4096 by 4096 float32, on one core. Shorter is faster. Dotted: one plain read.\n")
    panels = figure.subplots(3, 4, sharey=True).ravel()
    for panel, (case, title) in zip(panels, PANELS.items(), strict=True):
        _draw_panel(panel, title, by_case[case])
    panels[0].set_yticks(range(len(SIDES)), SIDES)
    panels[0].invert_yaxis()
    figure.savefig(path, metadata={"Date": None, "Creator": None})


def main() -> None:
    parser = argparse.ArgumentParser("python -m benchmarks.chart", description=__doc__)
    parser.add_argument("--results", type=Path, default=CACHE / "bench/kernels.json")
    parser.add_argument("--output", type=Path, default=ROOT / "docs/performance.svg", help="an .svg or a .png")
    given = parser.parse_args()
    draw(json.loads(given.results.read_text()), given.output)


if __name__ == "__main__":
    main()
