"""Ask questions of labelled tensors in this process, and get the answers as xarray has them."""

import numpy as np
import pytest
import xarray as xr

from service.calls.graphs import ExpressionStep
from service.core.calendars import instants_of, period_of
from service.core.coordinates import Coordinates
from service.core.errors import Refusal
from service.core.labels import Axis, labels_from
from service.engine.jobs import graph_job
from service.engine.loops.sources import Source, layout_of, read_part, spec_of
from tests.ops.running import run_job


class Held(Source):
    """An array with labels, which notes the parts of it that are read."""

    def __init__(self, values, labels):
        self.values = np.asarray(values)
        self.labels = labels
        self.spec = spec_of(self.values)
        self.layout = layout_of(self.values)._replace(loaded=False, contiguous=False)
        self.touched = np.zeros(self.values.shape, bool)

    def read(self, ranges):
        self.touched[np.ix_(*ranges)] = True
        return read_part(self.values, ranges)


def times(*dates, calendar="standard"):
    return Coordinates(np.array([period_of(date, calendar).start for date in dates]), calendar=calendar)


def every(step, count, since="2000-01-01", calendar="standard"):
    """`step` is in days."""
    return Coordinates(instants_of(np.arange(count) * step, f"days since {since}", calendar), calendar=calendar)


def labelled(values=None, units=None, **axes):
    """Each axis is its coordinates, or None. With no values, they count up from 0."""
    axes = {
        name: each if each is None or isinstance(each, Coordinates) else Coordinates(np.asarray(each))
        for name, each in axes.items()
    }
    if values is None:
        shape = [len(each) for each in axes.values()]
        values = np.arange(np.prod(shape), dtype=float).reshape(shape)
    return Held(values, labels_from([Axis(*each) for each in axes.items()], units))


def as_xarray(values, labels):
    axes = labels.axes_for(values.ndim)
    names = [axis.name or f"dim_{number}" for number, axis in enumerate(axes)]
    coordinates = {axis.name: axis.coordinates.as_list() for axis in axes if axis.coordinates is not None}
    if labels.codebook is not None:
        values = np.array([*labels.codebook.as_list(), None], object)[values]
    return xr.DataArray(values, coordinates, names, attrs={"units": labels.units} if labels.units else {})


def job_for(text, **inputs):
    return graph_job(inputs, [ExpressionStep("result", text)], ["result"])


def ask(text, **inputs):
    job = job_for(text, **inputs)
    return as_xarray(*run_job(job), *job.labels)


def refusal(text, **inputs):
    with pytest.raises(Refusal) as raised:
        ask(text, **inputs)
    return f"{raised.value.code}: {raised.value.detail}"


def listed(answer):
    """Its coordinates, or None, by axis and in order."""
    return [(name, answer[name].values.tolist() if name in answer.coords else None) for name in answer.dims]
