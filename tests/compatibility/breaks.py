"""Where today's opserve departs from a release. Each applies its upgrade step from CHANGELOG.md."""

import json
import re
from typing import NamedTuple


class Break(NamedTuple):
    """Text in a request's JSON or in a program, and what its author now writes to get the old answer."""

    written: str
    upgraded: str = ""
    flags: tuple = ()  # that the server needs
    moved: tuple = ()  # a folder under --data, and its new name
    instead: dict | None = None  # what differs in the reply all the same, where nothing gives the old one

    def touches(self, request):
        return self.written in json.dumps(request)

    def upgrade(self, request):
        return json.loads(json.dumps(request).replace(self.written, self.upgraded or self.written))


def stored_values(name):
    return Break(f'{{"file": "{name}"}}', f'{{"file": "{name}", "decode": false}}')


IN_REQUESTS = {
    "a NaN spreads to an extreme": Break(
        '"op": "reduce_min", "inputs"', '"op": "reduce_min", "skipNan": true, "inputs"'
    ),
    "and in an expression": Break("skipNan=True)), dimensions=[1])", "skipNan=True)), dimensions=[1], skipNan=True)"),
    "an old stored result has no mark": Break('"max(a)"', '"max(a, skipNan=True)"'),
    "missing values are left out": Break("mean(x, dimensions='time')", "mean(x, dimensions='time', skipNan=False)"),
    "a search's -1 is not the last row": Break("arg_top_k(x[1], k=3))", "arg_top_k(x[1], k=3), fill=2)"),
    "dot of unequal shapes needs dimensions": Break("dot(x, x[0])", "dot(x, x[0], dimensions=[0, 1])"),
    "integers do not wrap": Break(
        '"sum(t)"',
        "\"sum(cast(t, datatype='float64'))\"",
        instead={"outputs": {"y": {"dtype": "float64", "shape": [], "data": [3 * 2.0**62]}}},
    ),
    "nor divide by zero": Break('"t // 0"', '"where(0 == 0, 0, t // where(0 == 0, 1, 0))"'),
    "a condition's value is not null": Break('"value": null', '"value": 0'),
    "Zarr is decoded": stored_values("sea.zarr/t"),
    "and described so": Break('"/v1/files/sea.zarr/t"', instead={"dtype": "float64", "storedDtype": "int16"}),
    "8-bit weights are scaled": stored_values("fp8.safetensors/weight"),
    "a default fill among integers is in doubt": stored_values("counts.nc/n"),
    "dot names are hidden": Break(".private/", "private/", moved=(".private", "private")),
    "a foreign host is refused": Break('"host": "opserve.example"', flags=("--allowed-host", "opserve.example")),
}

IN_PROGRAMS = {
    "explain has more fields": Break(
        r"""\n{\"outputs\":{\"spread""", r""" | sed 's/,.bytesRead.*/}/'\n{\"outputs\":{\"spread"""
    ),
    "dot of unequal shapes needs dimensions": Break("dot x.npy sums.npy", "dot x.npy sums.npy --dimensions 0,1"),
}


class Rewrite(NamedTuple):
    """A whole command among the files of labelled.py, and what its author now writes."""

    written: str
    upgraded: str
    shows: str  # what the written one prints today, and did not
    answer_of: str = ""  # the command whose old answer it gives, if that is not the written one


def _subtracting(first, second, shows, upgraded="a - unlabel(b)"):
    command = f"opserve eval '{{}}' a={first}.nc/t b={second}.nc/t --json"
    return Rewrite(command.format("a - b"), command.format(upgraded), shows)


def _accepting(kind, shows):
    command = """post /v1/execute '{"op": "sum", "inputs": [{"file": "a.nc/t"}]}' -H 'Accept: %s' | tr -cd ' -~'"""
    return Rewrite(command % kind, command % "application/json", shows)


_STORING = """post /v1/graph '{"inputs": {"x": {"file": "a.nc/t"}},
"steps": [{"name": "y", "expression": "%s", "store": "y"}]}' >/dev/null; grep -aoh '"opserve":"[0-9]*"' $STORE/y*"""
_SENDING = """python -c "import opserve_client, xarray; x = xarray.DataArray([1, float('nan')])
print(opserve_client.Client('$URL').execute('sum', %s))" """
_APART = "opserve eval 'max(abs(%s))' a=a.nc/t b=shifted.nc/t --json"
_PRINTING = "opserve eval x x=a.nc/t"
_LISTING = "opserve ls series %s | grep -o 'part[^ ]*/t'"

WITH_LABELS = {
    "inputs meet by name": _subtracting("a", "turned", "[0.0,0.0,0.0,0.0]"),
    "an axis that runs backward is turned round": _subtracting("a", "southward", "[0.0,0.0,0.0,0.0]"),
    "other coordinates are refused": _subtracting("a", "shifted", "one has 10 and the other 11"),
    "and so is another curved grid": _subtracting(
        "curved1", "curved2", "different grids", 'a - unlabel(b, dimensions=["y", "x"])'
    ),
    "and other units": _subtracting("a", "celsius", "in one unit", "a - b * 1"),
    "diff minds coordinates": Rewrite(
        "opserve diff a.nc/t shifted.nc/t >/dev/null; echo $?",
        _APART % "unlabel(a) - unlabel(b)",
        "1",
        _APART % "a - b",
    ),
    "an upload with labels has version 2": Rewrite(_STORING % "x", _STORING % "unlabel(x)", '"2"'),
    "CSV is honoured": _accepting("text/csv", "result"),
    "and NetCDF": _accepting("application/x-netcdf", "HDF"),
    "the command prints labels": Rewrite(_PRINTING, f"{_PRINTING} --json", "(lat, lon) in K", f"{_PRINTING} --json"),
    "ls folds a series": Rewrite(_LISTING % "", _LISTING % "--each", "part*"),
    "a DataArray's NaNs are missing values": Rewrite(_SENDING % "x", _SENDING % "x.values", "1.0"),
}

# Names that are gone, by kind.
WITHDRAWN = {
    "error_codes": re.compile(r"\w+ dtype_mismatch"),  # dtypes that differ are promoted
    "ops": re.compile(r"(?!ia?m(ax|in)|(arg_)?top_k)\w+: argument skipNan = (True|False)"),  # it follows the mark now
}
