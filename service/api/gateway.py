"""The middleware around every request: access, the run, errors, cancellation, metrics and the access log."""

import asyncio
import errno
import traceback
from time import perf_counter

from starlette.types import ASGIApp, Receive, Scope, Send

from service.api.access import check_address, is_health, is_open
from service.api.context import SCOPE_KEY, RequestContext
from service.api.incoming import HungUp
from service.api.problems import internal_error, problem
from service.api.reply import Reply
from service.api.secrecy import for_callers
from service.api.state import AppState
from service.api.telemetry import metrics
from service.api.telemetry.served import Served, log_access
from service.core.errors import Refusal

CLIENT_LEFT = 499  # nginx's status for it, seen only in metrics and logs


def refuse(context: RequestContext, refusal: Refusal) -> Reply:
    metrics.count_refusal(refusal)
    return problem(refusal, context.path)


class Gateway:
    """It checks who asks, gives each request its run, and records it."""

    def __init__(self, app: ASGIApp, state: AppState) -> None:
        self._app = app
        self._state = state

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        if scope["type"] != "http":
            await self._app(scope, receive, send)
            return
        context = RequestContext(self._state, scope, receive, send)
        task = asyncio.current_task()
        assert task is not None
        context.link.watch(task.cancel)
        try:
            try:
                await self._admit(context)
                context.scope[SCOPE_KEY] = context
                await self._app(context.scope, receive, context.send)
            except BaseException as error:
                _let_go(error)
                if not (refusal := _as_refusal(error)):
                    raise
                await _last_words(context, refusal, receive)
        except HungUp:
            pass
        except asyncio.CancelledError:  # the client left, or --drain-timeout has passed
            task.uncancel()
            refusal = Refusal("shutting_down", "The server stopped before this request was done.")
            await _last_words(context, refusal, receive, may_wait=False)
        except Exception:
            await _last_words(context, internal_error(context.id), receive, may_wait=False)
        finally:
            context.link.close()
            context.scope.pop(SCOPE_KEY, None)
            _record(context)
            await context.run.close()

    async def _admit(self, context: RequestContext) -> None:
        if is_health(path := context.path):
            return
        check_address(context.scope.get("server"), context.settings)
        context.caller = self._state.guard.check(context.headers, path)
        context.run.work_for(context.caller.name)
        if is_open(path):
            return
        if path != "/metrics":
            await self._state.admission.queue.wait_for_event_loop(context.caller.name)
        if context.link.is_lost and context.method == "POST":  # it left before anyone was watching
            raise HungUp


def _as_refusal(error: BaseException) -> Refusal | None:
    if isinstance(error, OSError) and error.errno in (errno.EMFILE, errno.ENFILE):
        return Refusal("overloaded", "Too many files and connections are open. Try again after Retry-After.")
    return error if isinstance(error, Refusal) else None


def _let_go(error: BaseException | None) -> None:
    """A traceback's frames hold the body and the results, often in a cycle that would outlast their reservation."""
    while error:
        traceback.clear_frames(error.__traceback__)
        error = error.__context__


async def _last_words(context: RequestContext, refusal: Refusal, receive: Receive, *, may_wait: bool = True) -> None:
    link = context.link
    if link.is_lost:
        return
    if context.function:
        refusal = for_callers(context.function, refusal, context.callers_sources, context.id)
    if context.has_begun_commit:
        detail = "The change may have been made, or may not last a crash. Read the upload before you send this again."
        refusal = Refusal("outcome_unknown", f"{detail} {refusal.detail}")
    if (context.status and not context.last_words) or (link.is_stuck and not may_wait):
        link.drop()
    elif context.last_words:
        await context.last_words(refusal)
    else:
        await refuse(context, refusal)(context.scope, receive, context.send)


def _record(context: RequestContext) -> None:
    scope, clock = context.scope, context.run.clock
    served = Served(
        getattr(scope.get("route"), "path", ""),
        context.op,
        context.status or CLIENT_LEFT,
        context.caller.name,
        context.incoming.nbytes,
        context.sent_bytes,
        perf_counter() - context.started,
        clock.queue_seconds,
        clock.compute_seconds,
    )
    metrics.record([served])
    if context.settings.access_log:
        log_access(served, context.id, scope["client"], context.method, context.path)
