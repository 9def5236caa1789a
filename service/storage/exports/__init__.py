"""Results with their labels, as files that other programs open: CSV, NetCDF and Zarr."""
