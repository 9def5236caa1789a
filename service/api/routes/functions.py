"""The functions of --functions."""

from functools import partial
from typing import Any

from fastapi import APIRouter, Response

from service.api.answers import answer
from service.api.context import CurrentContext
from service.api.planning import prepared
from service.api.plans.questions import function_question
from service.api.routing import DirectRoute, operation_id
from service.api.spec import openapi
from service.wire.functions import find_function

router = APIRouter(prefix="/v1/functions", tags=["functions"], generate_unique_id_function=operation_id)


@router.get("", **openapi.FUNCTION_LIST)
async def list_functions(context: CurrentContext) -> dict[str, Any]:
    """Every function, with its inputs, parameters and outputs."""
    return {"functions": [function.describe() for function in context.functions.values()]}


@router.get("/{function}", **openapi.FUNCTION)
async def describe_function(function: str, context: CurrentContext) -> dict[str, Any]:
    """One function."""
    return find_function(context.functions, function).describe()


async def call_function(function: str, context: CurrentContext) -> Response:
    """Call a function. `inputs` has its tensors, and any parameters that are not to have their defaults."""
    found = context.function = find_function(context.functions, function)
    context.op = found.name
    context.offer_events()
    return await answer(context, *await prepared(context, partial(function_question, found)))


router.add_api_route("/{function}", call_function, methods=["POST"], route_class_override=DirectRoute, **openapi.CALL)
