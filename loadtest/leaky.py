"""`opserve` with a leak planted in it, to show that the soak would notice one."""

from typing import Any

from service.api.gateway import Gateway
from service.cli.main import main

BYTES_A_REQUEST = 16 * 1024


def plant() -> None:
    kept, serve = [], Gateway.__call__

    async def leaking(self: Gateway, *request: Any) -> None:
        kept.append(b"x" * BYTES_A_REQUEST)
        await serve(self, *request)

    Gateway.__call__ = leaking


if __name__ == "__main__":
    plant()
    main()
