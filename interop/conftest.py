from harness import servers
from tests.conftest import client, data_folder, server

__all__ = ["client", "data_folder", "server"]

# Or each new environment would compile its own. Beside tests from tests/, their --kernels holds.
servers.ENVIRONMENT.setdefault("OPSERVE_KERNELS", "numpy")
