"""The class of the routes that compute, for which FastAPI's own work would take longer than a small call's."""

from fastapi.routing import APIRoute
from pydantic.alias_generators import to_camel
from starlette.types import Receive, Scope, Send

from service.api.context import SCOPE_KEY


def operation_id(route: APIRoute) -> str:
    return to_camel(route.name)


class DirectRoute(APIRoute):
    """Its endpoint takes the context and the path's parameters, as text, and returns a response.

    So there are no dependencies to solve, and nothing to close afterwards.
    """

    async def handle(self, scope: Scope, receive: Receive, send: Send) -> None:
        if scope["method"] not in (self.methods or ()):
            await super().handle(scope, receive, send)  # which refuses it
            return
        response = await self.endpoint(context=scope[SCOPE_KEY], **scope["path_params"])
        await response(scope, receive, send)
