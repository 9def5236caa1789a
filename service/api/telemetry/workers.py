"""Metrics over several processes. Each writes files of its own in one folder, and a scrape adds them up.

The folder is temporary, so a cleaner may remove it. Each process then starts new files, and its counters start again.
"""

import os
from collections.abc import Iterator
from functools import partial
from pathlib import Path

import prometheus_client as prometheus
from prometheus_client import multiprocess, values

SHARED_FOLDER = "PROMETHEUS_MULTIPROC_DIR"  # prometheus-client's own variable

_GAUGES = "gauge_livesum"


class SharedFolder:
    """This process's part in it. It must be made before any metric is."""

    def __init__(self, path: str) -> None:
        self._path = Path(path)
        self._generation = 0
        self._path.mkdir(0o700, exist_ok=True)
        values.ValueClass = values.MultiProcessValue(self._identity)  # type: ignore[no-untyped-call]

    def _identity(self) -> str:
        """prometheus-client opens new files whenever this changes."""
        return f"{os.getpid()}-{self._generation}"

    def _own_file(self, kind: str) -> Path:
        return self._path / f"{kind}_{self._identity()}.db"

    def repair(self) -> None:
        if not all(self._own_file(kind).exists() for kind in ("counter", "histogram", _GAUGES)):
            self._path.mkdir(0o700, exist_ok=True)
            self._own_file(_GAUGES).unlink(missing_ok=True)
            self._generation += 1

    def _living(self) -> Iterator[int]:
        for gauges in self._path.glob(f"{_GAUGES}_*.db"):
            pid = int(gauges.stem.removeprefix(f"{_GAUGES}_").partition("-")[0])
            try:
                os.kill(pid, 0)
            except ProcessLookupError:
                gauges.unlink(missing_ok=True)  # a dead worker holds nothing
            else:
                yield pid

    def collect(self) -> Iterator[prometheus.Metric]:
        of_processes: dict[str, prometheus.Metric] = {}
        for pid in set(self._living()):
            for metric in prometheus.ProcessCollector(pid=partial(str, pid), registry=None).collect():
                family = of_processes.setdefault(
                    metric.name, prometheus.Metric(metric.name, metric.documentation, metric.type)
                )
                family.samples += [sample._replace(labels={"pid": str(pid)}) for sample in metric.samples]
        yield from of_processes.values()
        yield from multiprocess.MultiProcessCollector(None, self._path).collect()  # type: ignore[no-untyped-call]
