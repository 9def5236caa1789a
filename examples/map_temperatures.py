"""Map each cell's hot days and its coldest day, from a [day, latitude, longitude] array under the server's --data."""

import argparse
import os

import numpy as np
from matplotlib.figure import Figure
from opserve_client import Client, File, Step


def summarise(client: Client, name: str, threshold: float) -> tuple[np.ma.MaskedArray, np.ma.MaskedArray]:
    """The count of days above the threshold, and the coldest day. Cells with no reading at all are masked."""
    fill = client.describe_file(name).get("fillValue")
    measured = {"mode": "is_finite"} if fill in (None, "NaN") else {"mode": "not_equals", "value": fill}
    hot = {"and": [measured, {"mode": "greater_than", "value": threshold}]}
    found = client.graph(
        {"tas": File(name)},
        [
            Step("hot_days", "match_condition", "tas", dimensions=[0], condition=hot),
            Step("coldest_day", "imin", "tas", dimensions=[0], condition=measured),
        ],
    )
    sea = found["coldest_day"] == -1
    return np.ma.array(found["hot_days"], mask=sea), np.ma.array(found["coldest_day"], mask=sea)


def plot(hot_days: np.ma.MaskedArray, coldest_day: np.ma.MaskedArray, threshold: float) -> Figure:
    figure = Figure(figsize=(10, 2.9), layout="constrained")
    panels = [
        (hot_days, f"Days above {threshold:g} °C", "YlOrRd", None),
        (coldest_day, "Coldest day (0 is 1 January)", "twilight_shifted", 365),  # cyclic, as the year is
    ]
    for axes, (values, title, colours, most) in zip(figure.subplots(1, 2), panels, strict=True):
        image = axes.imshow(values, colours, vmin=0, vmax=most, extent=(-180, 180, -90, 90), interpolation="nearest")
        axes.set(title=title, xlabel="longitude", ylabel="latitude", facecolor="#cfe3f0")
        figure.colorbar(image, shrink=0.8)
    return figure


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("array", help="its name under --data, such as climate.zarr/tas")
    parser.add_argument("image", help="the map to write, such as map.png")
    parser.add_argument("--threshold", type=float, default=30.0)
    parser.add_argument("--url", default="http://127.0.0.1:8000")
    args = parser.parse_args()

    with Client(args.url, api_key=os.environ.get("OPSERVE_API_KEY")) as client:
        hot_days, coldest_day = summarise(client, args.array, args.threshold)
    plot(hot_days, coldest_day, args.threshold).savefig(args.image, dpi=90)
    print(f"{hot_days.count()} of {hot_days.size} cells have readings.")
    print(f"They had {hot_days.sum()} days above {args.threshold:g}, at most {hot_days.max()} in one cell.")


if __name__ == "__main__":
    main()
