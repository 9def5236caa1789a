"""A client for opserve: NumPy arrays in and out, sync and async."""

from opserve_client._clients import AsyncClient, Client
from opserve_client._errors import OpserveError
from opserve_client._values import Description, Expression, File, Ref, Step

__all__ = ["AsyncClient", "Client", "Description", "Expression", "File", "OpserveError", "Ref", "Step"]
