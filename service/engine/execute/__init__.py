"""Running a schedule: on the event loop, on threads or on Dask."""
