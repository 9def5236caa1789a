"""Write a year of made-up daily land temperatures as a Zarr store. Sea and missing days hold the fill value."""

import argparse

import numpy as np
import zarr

FILL = -9999.0
DAYS = 365


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("store", help="a folder to create, such as data/climate.zarr")
    parser.add_argument("--rows", type=int, default=180, help="of latitude; there are twice as many columns")
    args = parser.parse_args()

    random = np.random.default_rng(0)
    lat = np.linspace(np.pi / 2, -np.pi / 2, args.rows)[:, None]
    lon = np.linspace(-np.pi, np.pi, 2 * args.rows)
    height = np.sin(2 * lon + 2 * np.sin(3 * lat)) + 0.6 * np.cos(5 * lat + 3 * lon) + 0.25 * np.sin(9 * lon - 7 * lat)

    group = zarr.create_group(args.store)
    shape, chunks = (DAYS, *height.shape), (73, 90, 90)
    tas = group.create_array("tas", shape=shape, chunks=chunks, dtype="float32", fill_value=FILL)
    tas.attrs["units"] = "degC"
    for start in range(0, DAYS, chunks[0]):
        day = np.arange(start, start + chunks[0])[:, None, None]
        season = -np.cos(2 * np.pi * (day - 25) / DAYS) * 22 * np.sin(lat)
        values = 45 * np.cos(lat) - 14 - 5 * height + season
        values += random.normal(0, 2, values.shape)
        missing = (height < 0) | (random.random(values.shape) < 0.01)
        tas[start : start + chunks[0]] = np.where(missing, FILL, values.round(1))
    print(f"Wrote {args.store}/tas: float32 {list(shape)}, fill value {FILL:g}")


if __name__ == "__main__":
    main()
