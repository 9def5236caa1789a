"""A client for opserve: NumPy arrays in and out, sync and async."""

from opserve_client._clients import AsyncClient, Client
from opserve_client._errors import OpserveError
from opserve_client._values import Description, File, Ref, Step

__all__ = ["AsyncClient", "Client", "Description", "File", "OpserveError", "Ref", "Step"]
