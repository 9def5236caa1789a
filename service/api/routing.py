"""The routes that compute, for which FastAPI's own work would take longer than a small call's."""

from collections.abc import Sequence

from fastapi.routing import APIRoute
from pydantic.alias_generators import to_camel
from starlette.routing import BaseRoute
from starlette.types import ASGIApp, Receive, Scope, Send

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


class Shortcut:
    """A middleware that takes a request straight to its route, if that is direct and its path has no parameters."""

    def __init__(self, app: ASGIApp, routes: Sequence[BaseRoute]) -> None:
        self._app = app
        direct = [route for route in routes if isinstance(route, DirectRoute) and not route.param_convertors]
        self._routes = {(method, route.path): route for route in direct for method in route.methods or ()}

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        context = scope.get(SCOPE_KEY)
        if route := context and self._routes.get((context.method, context.path)):
            scope["route"] = route
            scope["path_params"] = {}
            await route.handle(scope, receive, send)
        else:
            await self._app(scope, receive, send)
