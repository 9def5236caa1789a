"""Commands on files with labels, for which a release's main record has no files.

To record what a checkout of it prints: python -m tests.compatibility.labelled COMMIT FOLDER
"""

import json
import os
import subprocess
import sys
import tempfile
import warnings
from contextlib import contextmanager
from functools import partial
from pathlib import Path

import numpy as np
import xarray

from harness.servers import running_server
from tests.compatibility.breaks import WITH_LABELS
from tests.compatibility.programs import ROOT
from tests.compatibility.record import RELEASES

ENDING = ".labels.json"
FUNCTIONS = f"""
python() {{ "{sys.executable}" "$@"; }}
opserve() {{ python -m service "$@"; }}
post() {{ curl -s --noproxy '*' "$URL$1" -H 'Content-Type: application/json' -d "$2" "${{@:3}}"; }}
"""


def write(folder):
    t = xarray.DataArray([[1.0, 2], [3, 5]], {"lat": [10, 20], "lon": [0, 90]}, name="t", attrs={"units": "K"})
    curved = t.drop_vars(["lat", "lon"]).rename(lat="y", lon="x")
    arrays = {
        "a": t,
        "turned": t.T,
        "southward": t[::-1],
        "shifted": t.assign_coords(lat=[11, 21]),
        "celsius": t.assign_attrs(units="degC"),
        **{f"curved{n}": curved.assign_coords(lat=(("y", "x"), n + np.eye(2))) for n in (1, 2)},
        **{f"series/part{n}": t.assign_coords(lat=[2 * n, 2 * n + 1]) for n in (1, 2, 3)},
    }
    (folder / "series").mkdir()
    with warnings.catch_warnings(action="ignore"):
        for name, array in arrays.items():
            array.to_netcdf(folder / f"{name}.nc", format="NETCDF3_CLASSIC")


def _printed(command, **options):
    ran = subprocess.run(["bash", "-c", FUNCTIONS + command], text=True, capture_output=True, **options)
    return ran.stdout + ran.stderr


@contextmanager
def shell(checkout=ROOT):
    """It gives what a command prints among the files. $URL is a server on them, and $STORE has its uploads."""
    paths = {"PYTHONPATH": os.pathsep.join(str(checkout / each) for each in (".", "clients/python/src"))}
    with tempfile.TemporaryDirectory() as store, tempfile.TemporaryDirectory() as data:
        write(Path(data))
        with running_server("--store", store, "--data", data, env=paths, cwd=checkout) as server:
            yield partial(_printed, cwd=data, env=os.environ | paths | {"URL": server.url, "STORE": store})


if __name__ == "__main__":
    commit, checkout = sys.argv[1:]
    with shell(Path(checkout).resolve()) as printed:
        commands = dict.fromkeys(each for step in WITH_LABELS.values() for each in (step.written, step.answer_of))
        found = {command: printed(command) for command in commands if command}
    (RELEASES / f"{commit}{ENDING}").write_text(json.dumps(found, indent=1) + "\n")
