"""Real CMIP6 files, as many modelling centres wrote them. Each dataset is a folder of one or more."""

import json
import sys
from importlib.util import find_spec
from pathlib import Path

import netCDF4
import numpy as np
import pytest
import xarray as xr

from service.cli.main import main

# It is installed without what an import would need: see requirements/samples.txt.
ROOT = Path(find_spec("esmvaltool_sample_data").origin).parent / "data/timeseries/CMIP6/CMIP"
DATASETS = sorted({path.parent for path in ROOT.rglob("*.nc")})


def parts_in(folder):
    times = xr.coders.CFDatetimeCoder(use_cftime=True)
    return {path.name: xr.load_dataset(path, decode_times=times)["ta"] for path in folder.glob("*.nc")}


def test_all_the_datasets_are_there():
    assert len(DATASETS) == 76


@pytest.mark.sweep
@pytest.mark.parametrize("folder", DATASETS, ids=lambda folder: "-".join(folder.parts[-7:-3:3] + folder.parts[-2:]))
def test_one_line_gives_the_monthly_and_yearly_means_of_xarray(folder, monkeypatch, capsys):
    monkeypatch.chdir(folder)
    parts = parts_in(folder)
    whole = xr.concat(sorted(parts.values(), key=lambda each: each.time.item(0)), "time", join="exact").astype("f8")
    # Some leave NetCDF's default fill below the ground and do not declare it, so xarray would give means of 1e36 K.
    # Unless it is told to decode, opserve does not guess that those are gaps, and a mean that meets one is NaN.
    is_undeclared = whole == netCDF4.default_fillvals["f4"]
    whole = whole.where(~is_undeclared)
    for field, flags in ("month", []), ("year", []), ("year", ["--decode"]):
        words = ["eval", f"mean(t, by='time.{field}')", "t=*.nc/ta", "--json", *flags]
        monkeypatch.setattr(sys, "argv", ["opserve", *words])
        main()
        (found,) = json.loads(capsys.readouterr().out)["outputs"]
        expected = whole.groupby(f"time.{field}").mean(skipna=bool(flags) or not is_undeclared.any())
        np.testing.assert_allclose(np.array(found["data"], float).reshape(found["shape"]), expected, rtol=1e-6)
