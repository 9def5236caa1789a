"""The catalogue of ops."""

from functools import cache

from fastapi import APIRouter

from service.api.reply import Reply
from service.api.spec import openapi
from service.api.spec.catalogue import Catalogue, OpEntry, entry
from service.calls.all_ops import OPS
from service.calls.registry import find_op

router = APIRouter(prefix="/v1/ops", tags=["catalogue"])


@cache
def catalogue_json() -> bytes:
    return Catalogue(ops=list(map(entry, OPS))).model_dump_json(by_alias=True).encode()


@router.get("", response_model=Catalogue, responses=openapi.errors())
async def list_ops() -> Reply:
    """Every op, with its names, inputs, arguments and an example."""
    return Reply([catalogue_json()], "application/json")


@router.get("/{op}", responses=openapi.errors(404, 422))
async def describe_op(op: str) -> OpEntry:
    """One op, by any of its names."""
    return entry(find_op(op, in_path=True))
