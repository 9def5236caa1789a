"""An anomaly written to NetCDF, as one would in xarray: python anomaly.py FILE OUTPUT."""

import sys

import dask
import xarray

dask.config.set(num_workers=2)
with xarray.open_dataset(sys.argv[1], chunks={"time": 146}) as file:
    months = file.tas.groupby("time.month")
    (months - months.mean()).drop_encoding().to_netcdf(sys.argv[2])
