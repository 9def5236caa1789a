"""The answers for each match of `{n}`, for a person, as JSON and as CSV.

name      result
layers.0   31.25
layers.1    18.5
"""

import math
from collections.abc import Iterator, Sequence
from functools import partial
from typing import NamedTuple

import numpy as np

from service.cli.flags import CommandError
from service.cli.printing import MOST_COLUMNS, axis_texts, print_result, value_texts
from service.cli.terminal import print_table, printable
from service.core.dtypes import Array
from service.core.errors import show
from service.core.labels import Labels
from service.core.regions import cut
from service.engine.jobs import Job
from service.engine.loops.sources import spec_of
from service.graph.marks import UNMARKED
from service.storage.exports.csv import Table
from service.storage.exports.results import LONE_NAME, Result
from service.wire.documents import Buffer
from service.wire.formats import Format
from service.wire.matches import Answered, write_matches
from service.wire.replies import Encoding


class Answer(NamedTuple):
    match: str
    values: Array
    labels: Labels


def greatest_first(answers: Sequence[Answer]) -> list[Answer]:
    """A NaN comes before all, since it is what someone who ranks layers would least want to miss."""
    for each in answers:
        if each.values.size != 1 or each.labels.codebook is not None:
            raise CommandError(f"--sort needs one number for each match, and {show(each.match)} has no such result.")

    def rank(answer: Answer) -> tuple[bool, float]:
        value = answer.values.item()
        return (True, 0) if math.isnan(value) else (False, value)

    return sorted(answers, key=rank, reverse=True)


def print_answers(answers: Sequence[Answer]) -> None:
    """Numbers and short vectors take a row each."""
    titles = set(map(_titles, answers))
    if len(titles) == 1 and (shared := titles.pop()):
        rows = [[each.match, *value_texts(each.values.reshape(-1), each.labels)] for each in answers]
        print_table(["name", *(f">{title}" for title in shared)], rows)
        return
    for each in answers:
        print(printable(each.match), end=": ")
        print_result(each.values, each.labels)


def _titles(answer: Answer) -> tuple[str, ...]:
    _, values, labels = answer
    units = f" in {labels.units}" if labels.units and labels.codebook is None else ""
    if not values.ndim:
        return (LONE_NAME + units,)
    if values.ndim > 1 or values.size > MOST_COLUMNS:
        return ()
    return tuple(text + units for text in axis_texts(labels.axes_for(1)[0], np.arange(values.size)))


def as_json(answers: Sequence[Answer], *, with_labels: bool) -> list[Buffer]:
    """As /v1/graph gives them, for a step called `result`."""
    matches = [Answered(match, Job((), (), labels=[labels]), [values]) for match, values, labels in answers]
    return [*write_matches(Encoding(Format.JSON, names=[LONE_NAME], with_labels=with_labels), matches), b"\n"]


def as_csv(answers: Sequence[Answer]) -> Iterator[bytes]:
    """Each match has the rows that it would have alone, after its name."""
    header = None
    for match, values, labels in answers:
        table = Table([Result(LONE_NAME, spec_of(values), labels, UNMARKED)], match)
        if header is None:
            header = table.header
            yield header
        elif table.header != header:
            raise CommandError(
                f"The results in a CSV must have the same axes, and those of {show(answers[0].match)} and "
                f"{show(match)} do not. Write more of their names, or use --json."
            )
        yield from table.rows([partial(cut, values)])
