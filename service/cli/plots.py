"""--plot: a vector as a line, a histogram as bars, and a matrix as a map."""

import warnings
from pathlib import Path
from textwrap import shorten
from typing import Any, BinaryIO

import matplotlib
import numpy as np
from matplotlib.axes import Axes
from matplotlib.colors import CenteredNorm
from matplotlib.figure import Figure

from service.calls.graphs import find_step_op
from service.calls.keywords import in_our_words
from service.calls.registry import find_op
from service.cli.backend import Backend
from service.cli.flags import CommandError
from service.cli.questions import Call, Question, expression_question, op_question
from service.cli.scales import Scale, measured, scale_of
from service.cli.stamps import is_stamped, stamp
from service.cli.terminal import printable
from service.core.dtypes import Array
from service.graph.expr import Expr
from service.graph.syntax import Applied, Named, parse

MOST_VALUES = 2**26
MOST_PIXELS = 2000  # along a side of a map, beyond which rows or columns are left out
MOST_MARKED = 60  # points of a line
_STYLE: Any = {"text.parse_math": False, "axes.spines.top": False, "axes.spines.right": False}
_ENDINGS = (".png", ".svg", ".pdf", ".jpg", ".jpeg")


def check(node: Expr, path: Path) -> None:
    if path.suffix.lower() not in _ENDINGS:
        raise CommandError("--plot takes the name of a .png, .svg, .pdf or .jpg file.")
    if sum(size != 1 for size in node.shape) not in (1, 2) or not node.spec.size:
        raise CommandError(f"--plot draws a vector or a matrix, but the result is {node.spec}.")
    if node.spec.size > MOST_VALUES and not node.op.is_selection:
        raise CommandError(f"--plot draws at most {MOST_VALUES:,} values, but the result is {node.spec}. Slice it.")


def is_a_plot(path: Path) -> bool:
    """Whether --plot drew what is there, and nobody has changed it since."""
    return is_stamped(path.stat())


async def plot(result: Array, question: Question, backend: Backend, picture: BinaryIO, suffix: str) -> None:
    if not result.size:
        raise CommandError("--plot has nothing to draw: the result is empty.")
    values = result.astype(np.float64)
    long = [axis for axis, size in enumerate(values.shape) if size != 1] or [0]
    labels = question.job.labels[0]
    axes = [scale_of(labels.axes_for(values.ndim)[axis], axis, values.shape[axis]) for axis in long]
    values = values.reshape([values.shape[axis] for axis in long])
    values, meaning = measured(values, labels)
    edges = await _bin_edges(question, backend) if len(long) == 1 else None
    title = question.asked.op.name if isinstance(question.asked, Call) else question.asked
    with matplotlib.rc_context(_STYLE), warnings.catch_warnings(action="ignore"):  # such as of a missing glyph
        figure = Figure(figsize=(8, 4.5), dpi=125, layout="constrained")
        panel = figure.add_subplot()
        panel.set_title(shorten(printable(title), 90), loc="left")
        if edges is not None:
            _bars(panel, values, edges)
        elif len(axes) == 1:
            _line(panel, values, meaning, *axes)
        else:
            _map(figure, panel, values, meaning, *axes)
        figure.savefig(picture, format=suffix.lower().removeprefix("."))
    picture.flush()
    stamp(picture.fileno())


async def _bin_edges(question: Question, backend: Backend) -> Array | None:
    """If the last op counts in bins."""
    if not question.job.calls or not (name := question.job.calls[-1].op.edges_from):
        return None
    edges = find_op(name)
    takes = edges.arguments.fields.meaning
    if isinstance(question.asked, Call):
        pairs = [(name, value) for name, value in question.asked.arguments.items() if takes(name)]
        return await backend.answer(op_question(edges, pairs, question.inputs), lambda _: None)
    named, term = parse(question.asked)
    before = [f"{part.text} = {value.spot.text}" for part, value in named]
    for place, (part, value) in reversed(list(enumerate(named))):
        if isinstance(term, Named) and term.spot.text == part.text:
            term, before = value, before[:place]
    if not isinstance(term, Applied) or find_step_op(term.op) is not question.job.calls[-1].op:
        return None
    arguments = in_our_words(term, edges).arguments
    parts = [term.inputs[0].spot.text, *(spot.text for spot, name, _ in arguments if takes(name))]
    text = "; ".join([*before, f"{edges.name}({', '.join(parts)})"])
    return await backend.answer(expression_question(text, question.inputs), lambda _: None)


def _bars(panel: Axes, counts: Array, edges: Array) -> None:
    outline = "white" if len(counts) <= MOST_MARKED else "none"
    if len(counts) > MOST_PIXELS:
        panel.stairs(counts, edges, fill=True)
    else:
        panel.bar(edges[:-1], counts, np.diff(edges), align="edge", edgecolor=outline)
    panel.set(xlabel="value", ylabel="count")


def _line(panel: Axes, values: Array, meaning: Scale, axis: Scale) -> None:
    order = np.argsort(axis.places, kind="stable")
    marker = "o" if len(values) <= MOST_MARKED else ""
    panel.plot(axis.places[order], values[order], marker=marker, linewidth=1.2, markersize=4)
    axis.mark(panel.xaxis)
    meaning.mark(panel.yaxis)


def _map(figure: Figure, panel: Axes, values: Array, meaning: Scale, rows: Scale, columns: Scale) -> None:
    """North is up and east is to the right. Time runs to the right too."""
    if rows.rightward > columns.rightward:
        values, rows, columns = values.T, columns, rows
    down, across = (np.argsort(each.places, kind="stable") for each in (rows, columns))
    down, across = (each[:: -(-len(each) // MOST_PIXELS)] for each in (down, across))
    shown = np.ma.masked_invalid(values[np.ix_(down, across)])
    has_both_signs = shown.count() and shown.min() < 0 < shown.max() and not meaning.ticks
    colours = matplotlib.colormaps["RdBu_r" if has_both_signs else "viridis"].with_extremes(bad="0.8")
    places = columns.places[across], rows.places[down]
    norm = CenteredNorm() if has_both_signs else None
    mesh = panel.pcolormesh(*places, shown, cmap=colours, norm=norm, shading="nearest", rasterized=True)
    meaning.mark(figure.colorbar(mesh).ax.yaxis)
    columns.mark(panel.xaxis)
    rows.mark(panel.yaxis)
    if rows.runs_down:
        panel.invert_yaxis()
