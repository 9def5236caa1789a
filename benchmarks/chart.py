"""The README's chart: one panel for each size of request."""

from collections.abc import Collection, Mapping
from pathlib import Path

from matplotlib import rc_context
from matplotlib.figure import Figure

from benchmarks.report import show

OURS, PEER, INK = "#1f6feb", "#9aa4b0", "#24292f"
STYLE = {"font.size": 10, "text.color": INK, "ytick.labelcolor": INK, "svg.hashsalt": "opserve"}


@rc_context(STYLE)
def draw(rates: Mapping[str, Mapping[str, float]], ours: Collection[str], ceiling: str, path: Path) -> None:
    servers = list(dict.fromkeys(server for each in rates.values() for server in each))
    figure = Figure(figsize=(10, 3.6), layout="constrained")
    figure.suptitle("Requests a second: countNonZero of float32, one server core", fontweight="bold")
    (panels,) = figure.subplots(1, len(rates), sharey=True, squeeze=False)
    for panel, (case, found) in zip(panels, rates.items(), strict=True):
        for server, rate in found.items():
            color = OURS if server in ours else PEER
            bars = panel.barh(servers.index(server), rate, 0.7, color=color, edgecolor=color, fill=server != ceiling)
            panel.bar_label(bars, [show(rate)], padding=3, fontweight="bold" if server in ours else "normal")
        for server in sorted(set(servers) - found.keys()):
            panel.annotate("not run", (0, servers.index(server)), (3, -3), textcoords="offset points", color=PEER)
        panel.set_title(case, loc="left", fontsize=10)
        panel.set(xlim=(0, 1.3 * max(found.values())), xticks=[])
        panel.tick_params(length=0)
        panel.spines[["top", "right", "bottom"]].set_visible(False)
        panel.spines["left"].set_color(PEER)
    panels[0].set_yticks(range(len(servers)), servers)
    panels[0].invert_yaxis()
    figure.savefig(path, metadata={"Date": None, "Creator": None})
