from tests.conftest import client, data_folder, server

__all__ = ["client", "data_folder", "server"]
