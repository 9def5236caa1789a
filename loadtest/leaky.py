"""`opserve` with a leak planted in it, to show that the soak would notice one."""

from collections.abc import Sequence

from service.api.telemetry import metrics
from service.api.telemetry.served import Served
from service.cli.main import main

BYTES_A_REQUEST = 16 * 1024


def plant() -> None:
    kept, record = [], metrics.record

    def leaking(served: Sequence[Served]) -> None:
        kept.append(b"x" * BYTES_A_REQUEST * len(served))
        record(served)

    metrics.record = leaking


if __name__ == "__main__":
    plant()
    main()
