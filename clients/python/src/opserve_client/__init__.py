"""A client for opserve: NumPy arrays in and out, sync and async."""

from opserve_client._clients import AsyncClient, Client
from opserve_client._errors import OpserveError, OpserveWarning
from opserve_client._values import Description, Expression, File, Ref, Step, Unreadable

__all__ = [
    "AsyncClient",
    "Client",
    "Description",
    "Expression",
    "File",
    "OpserveError",
    "OpserveWarning",
    "Ref",
    "Step",
    "Unreadable",
]
