"""The files that a release is asked about. Its record keeps their bytes."""

import warnings

import ml_dtypes
import numpy as np
import safetensors.numpy
import xarray

from tests.storage.samples import netCDF4


def write(folder):
    (folder / ".private").mkdir()
    np.save(folder / ".private/x.npy", np.int8([1, 2]))
    np.savez(folder / "plain.npz", x=np.float32([[1, 2], [3, 4]]))

    weight = np.float32([448, -2]).astype(ml_dtypes.float8_e4m3fn)
    tensors = {"weight": weight, "weight_scale": np.array(0.5, np.float32)}
    safetensors.numpy.save_file(tensors, folder / "fp8.safetensors")

    sea = xarray.Dataset({"t": (("time", "lat"), [[1, np.nan, np.nan], [3, 4.5, np.nan]])})
    packing = {"t": {"dtype": "int16", "scale_factor": 0.5, "_FillValue": -99}}
    with warnings.catch_warnings(action="ignore"):
        sea.to_netcdf(folder / "sea.nc", format="NETCDF3_CLASSIC", encoding=packing)
        sea.to_zarr(folder / "sea.zarr", encoding=packing)

    with netCDF4.Dataset(folder / "counts.nc", "w", format="NETCDF3_CLASSIC") as file:
        file.createDimension("station", 3)
        file.createVariable("n", "i2", ("station",))[:2] = [5, 7]
