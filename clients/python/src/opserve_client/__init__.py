"""A client for opserve: NumPy arrays and DataArrays in and out, sync and async."""

# Imports are relative throughout, because the `opserve` command has this package under another name.
from ._clients import AsyncClient, Client
from ._errors import OpserveError, OpserveWarning
from ._values import (
    Blocks,
    Description,
    Explanation,
    Expression,
    File,
    Labelled,
    Labels,
    Ref,
    Signature,
    Step,
    Unreadable,
)

__all__ = [
    "AsyncClient",
    "Blocks",
    "Client",
    "Description",
    "Explanation",
    "Expression",
    "File",
    "Labelled",
    "Labels",
    "OpserveError",
    "OpserveWarning",
    "Ref",
    "Signature",
    "Step",
    "Unreadable",
]
