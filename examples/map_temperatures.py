"""Map the mean sea temperature and its swing through the year, from an array under the server's --data."""

import argparse
import os

import numpy as np
from matplotlib.figure import Figure
from opserve_client import Client, Expression, File


def summarise(client: Client, name: str) -> dict[str, np.ndarray]:
    """In kelvin, and NaN on land. The steps share one pass over the file."""
    steps = [
        Expression("mean", "mean(sst, dimensions=['time'])"),
        Expression("swing", "max(sst, dimensions=['time']) - min(sst, dimensions=['time'])"),
    ]
    return client.graph({"sst": File(name)}, steps)


def plot(maps: dict[str, np.ndarray]) -> Figure:
    figure = Figure(figsize=(10, 3.4), layout="constrained")
    panels = [
        (maps["mean"] - 273.15, "Mean, °C", "RdYlBu_r"),
        (maps["swing"], "Warmest month less coolest, K", "magma"),
    ]
    for axes, (values, title, colours) in zip(figure.subplots(2), panels, strict=True):
        image = axes.imshow(values, colours, origin="lower", aspect="auto", extent=(0, 360, -5, 5))
        axes.set(title=title, ylabel="latitude", facecolor="#bbbbbb")
        figure.colorbar(image, pad=0.01, aspect=8)
    axes.set(xlabel="longitude, degrees east")
    return figure


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("array", help="its name under --data, such as ostia_monthly.nc/surface_temperature")
    parser.add_argument("image", help="the map to write, such as map.png")
    parser.add_argument("--url", default="http://127.0.0.1:8000")
    args = parser.parse_args()

    with Client(args.url, api_key=os.environ.get("OPSERVE_API_KEY")) as client:
        maps = summarise(client, args.array)
    plot(maps).savefig(args.image, dpi=90)
    print(f"{np.isfinite(maps['mean']).sum()} of {maps['mean'].size} cells are sea.")
    print(f"The widest swing is {np.nanmax(maps['swing']):.2f} K.")


if __name__ == "__main__":
    main()
