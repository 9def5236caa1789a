"""CDO and R read the files that docs/guides/map-sea-temperatures.md makes."""

import subprocess

import numpy as np
import pytest
import xarray

from harness.servers import running_server
from tests.compatibility import programs
from tests.test_sea_guide import KELVIN, PAGE, follow_the_guide


@pytest.fixture(scope="module")
def folder(tmp_path_factory):
    data = tmp_path_factory.mktemp("data")
    with running_server("--data", data) as server:
        follow_the_guide(path := tmp_path_factory.mktemp("guide"), server, data)
    return path


def test_cdo_finds_the_grid_the_dates_and_the_gaps_of_its_own_anomaly(folder):
    """Yearly means over the globe need all three."""
    source = "-selname,surface_temperature data/ostia_monthly.nc"
    for command in f"-ymonsub {source} -ymonmean {source} theirs.nc", "anomaly.nc ours.nc":
        subprocess.run(["cdo", "--silent", "-yearmean", "-fldmean", *command.split()], cwd=folder, check=True)
    ours = xarray.load_dataset(folder / "ours.nc").result
    theirs = xarray.load_dataset(folder / "theirs.nc").surface_temperature
    np.testing.assert_array_equal(ours.time.dt.year, range(2006, 2011))
    np.testing.assert_allclose(ours, theirs, atol=KELVIN)


def test_r_prints_what_is_shown(folder):
    (code,) = programs.blocks(PAGE, "r")
    printed = subprocess.check_output(["Rscript", "-"], input=code, cwd=folder, text=True)
    assert [printed] == programs.blocks(PAGE, "text")
