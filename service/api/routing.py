"""The class of our routes."""

from collections.abc import Callable, Coroutine
from typing import Any

from fastapi import Request, Response
from fastapi.routing import APIRoute

from service.api.context import SCOPE_KEY


class DirectRoute(APIRoute):
    """For an endpoint that takes the context and the path's parameters, as text, and returns a response.

    FastAPI's solving of dependencies has nothing to do for one, and would take longer than a small call's own work.
    """

    def get_route_handler(self) -> Callable[[Request], Coroutine[Any, Any, Response]]:
        async def handle(request: Request) -> Response:
            response: Response = await self.endpoint(context=request.scope[SCOPE_KEY], **request.scope["path_params"])
            return response

        return handle
