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

# Names that are gone, by kind.
WITHDRAWN = {
    "error_codes": re.compile(r"\w+ dtype_mismatch"),  # dtypes that differ are promoted
    "ops": re.compile(r"(?!ia?m(ax|in)|(arg_)?top_k)\w+: argument skipNan = (True|False)"),  # it follows the mark now
}
