"""What every request passes first: credentials, the limits on its body, and its trace."""

from __future__ import annotations

import asyncio
import json
import logging
from collections import Counter
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager

from opentelemetry import context, propagate, trace
from pydantic_core import from_json
from starlette.exceptions import HTTPException
from starlette.requests import ClientDisconnect, Request
from starlette.responses import Response
from starlette.types import ASGIApp, Message, Receive, Scope, Send

from fourfold.service.access import Authenticate, User
from fourfold.service.hub import SHUTTING_DOWN, Hub
from fourfold.service.refusals import HttpError
from fourfold.support.values import MAX_NESTING, nesting
from fourfold.telemetry.logs import log

PARTING = "fourfold.parting"
"""In a request's scope: a function that may give a better response to a hang-up than a 503."""
_OPEN_PATHS = ("/health", "/ready")
_BODY_SECONDS = 60
_SPARE_REQUESTS = 1000
"""What one user may have open, event streams included, beyond one for each run in flight."""
_NOT_STARTED = (
    "The service has not been started. A mounted app gets no lifespan events, so give its host "
    "`lifespan=service.lifespan`, or enter `service.lifespan()` in the host's own."
)


def own_path(request: Request) -> str:
    """Without the prefix under which the app is mounted."""
    path: str = request.scope["path"]
    return path.removeprefix(request.scope.get("root_path", ""))


class Gate:
    def __init__(
        self,
        app: ASGIApp,
        hub: Hub,
        authenticate: Authenticate,
        max_body_bytes: int,
        refuse: Callable[[Request, HttpError], Response],
    ) -> None:
        self._app = app
        self._hub = hub
        self._authenticate = authenticate
        self._max_body_bytes = max_body_bytes
        self._refuse = refuse
        self._open: Counter[str] = Counter()

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        if scope["type"] != "http":
            return await self._app(scope, receive, send)
        with ExitStack() as counted:
            await self._pass(scope, receive, send, counted)

    async def _pass(self, scope: Scope, receive: Receive, send: Send, counted: ExitStack) -> None:
        request = Request(scope, receive)
        try:
            if not self._hub.is_open:
                log(logging.ERROR, "service.not_started")
                raise HttpError(503, _NOT_STARTED)
            if own_path(request) not in _OPEN_PATHS:
                scope["fourfold.user"] = user = await self._user(scope)
                counted.enter_context(self._counting(user.name))
                receive = _replaying(await self._body(request), receive)
        except HttpError as error:
            return await self._refuse(request, error)(scope, receive, send)
        except ClientDisconnect:
            return None
        if trace.get_current_span().get_span_context().is_valid:  # The host is tracing it.
            return await self._serve(request, receive, send)
        token = context.attach(propagate.extract(request.headers))
        try:
            await self._serve(request, receive, send)
        finally:
            context.detach(token)

    async def _serve(self, request: Request, receive: Receive, send: Send) -> None:
        """When the service hangs up, a stream ends and a request that still waits gets a 503."""
        last: Message = {}

        async def noting(message: Message) -> None:
            nonlocal last
            last = message
            await send(message)

        patience = asyncio.timeout(None)
        try:
            async with patience:
                self._hub.requests.add(patience)
                await self._app(request.scope, receive, noting)
        except TimeoutError:
            if not patience.expired():
                raise
            if not last:
                parting = request.scope.get(PARTING)
                refusal = self._refuse(request, HttpError(503, SHUTTING_DOWN))
                await ((parting and await parting()) or refusal)(request.scope, receive, send)
            elif last.get("more_body") or last["type"] == "http.response.start":
                await send({"type": "http.response.body"})
        finally:
            self._hub.requests.discard(patience)

    @contextmanager
    def _counting(self, name: str) -> Iterator[None]:
        if self._open[name] >= (most := self._hub.max_runs + _SPARE_REQUESTS):
            raise HttpError(429, f"A user may have {most} requests and streams open at most.")
        self._open[name] += 1
        try:
            yield
        finally:
            self._open[name] -= 1
            if not self._open[name]:
                del self._open[name]

    async def _user(self, scope: Scope) -> User:
        try:
            user = await self._authenticate(Request(scope))
        except HTTPException as error:
            raise HttpError(error.status_code, str(error.detail)) from error
        if user is None:
            raise HttpError(401, "Send valid credentials, such as `Authorization: Bearer TOKEN`.")
        return user

    async def _body(self, request: Request) -> bytes:
        declared = request.headers.get("content-length", "")
        self._check_size(int(declared) if declared.isdecimal() else 0)
        body = bytearray()
        try:
            async with asyncio.timeout(_BODY_SECONDS):
                async for chunk in request.stream():
                    body += chunk
                    self._check_size(len(body))
        except TimeoutError:
            raise HttpError(408, f"The body did not arrive in {_BODY_SECONDS} s.") from None
        if body.strip():
            _check_json(body)
        return bytes(body)

    def _check_size(self, size: int) -> None:
        if size > self._max_body_bytes:
            raise HttpError(413, f"A body may have {self._max_body_bytes} bytes at most.")


def _check_json(body: bytearray) -> None:
    """Strictly, since NaN and lone surrogates could be neither stored nor sent back."""
    try:
        is_too_deep = nesting(parsed := from_json(body)) > MAX_NESTING
        json.dumps(parsed, allow_nan=False)  # Unlike the parser, it also refuses 1e999.
    except ValueError as error:
        if not (is_too_deep := "recursion limit" in str(error)):
            raise HttpError(400, f"The body is not valid JSON: {error}.") from None
    if is_too_deep:
        raise HttpError(400, f"A body may be nested {MAX_NESTING} deep at most.")


def _replaying(body: bytes, receive: Receive) -> Receive:
    unread: list[Message] = [{"type": "http.request", "body": body}]

    async def replay() -> Message:
        return unread.pop() if unread else await receive()

    return replay
