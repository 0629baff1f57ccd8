"""One session with a server. The SDK must be entered and left in one task, so a task owns it."""

from __future__ import annotations

import asyncio
import contextvars
import re
from collections import deque
from typing import Any, Literal

import anyio
import httpx2
import mcp_types as types
from mcp import Client, MCPError
from mcp.shared.exceptions import ConnectionClosedError, SessionNotFoundError
from mcp_types.methods import validate_server_result
from pydantic import ValidationError

from fourfold.errors import ConfigurationError
from fourfold.support.lifecycle import Resource, settle
from fourfold.support.values import Json, explain, shorten
from fourfold.tools.mcp.target import Target
from fourfold.tools.mcp.transports import StatusError, transport

MAX_PAGES = 1000
CLOSE_SECONDS = 10
_UNSENT = (httpx2.ConnectError, httpx2.ConnectTimeout, httpx2.PoolTimeout)
# The SDK gives these codes to a reply that it could not read, and a proxy to one it never got.
_NO_ANSWER = (
    types.PARSE_ERROR,
    types.INVALID_REQUEST,
    types.CONNECTION_CLOSED,
    types.REQUEST_TIMEOUT,
)
_CONTROLS = re.compile(r"\x1b\[[0-9;]*[A-Za-z]|[\x00-\x08\x0b-\x1f\x7f-\x9f]")

Fate = Literal["unsent", "lost", "unanswered", "refused"]
"""Of a failed call: it cannot have run; the connection broke; no usable reply came; one did."""


class CallError(Exception):
    def __init__(self, message: str, fate: Fate) -> None:
        super().__init__(message)
        self.fate = fate


class Connection(Resource):
    """Each call is a user of it, so one that has been replaced stays until its calls end."""

    def __init__(self, name: str, target: Target, start_timeout: float) -> None:
        self._name, self._target, self._start_timeout = name, target, start_timeout
        self._stderr: deque[str] = deque(maxlen=40)
        self._closing = asyncio.Event()
        self.alive = True
        self.tools: list[types.Tool] = []
        self.malformed: dict[str, str] = {}

    async def open(self) -> None:
        self._scope = anyio.CancelScope(deadline=anyio.current_time() + self._start_timeout)
        ready: asyncio.Future[None] = asyncio.get_running_loop().create_future()
        # A context of its own, because it outlives the run and the span that it starts in.
        self._owner = asyncio.create_task(self._own(ready), context=contextvars.Context())
        either: list[asyncio.Future[Any]] = [ready, self._owner]
        try:
            await asyncio.wait(either, return_when=asyncio.FIRST_COMPLETED)
        except asyncio.CancelledError:
            self._scope.cancel()
            await settle([self._owner])
            raise
        if not ready.done():
            error = self._owner.result()
            late = f"no answer within {self._start_timeout:g} s (start_timeout)"
            why = self._explain(error or TimeoutError(late), with_stderr=True)
            raise ConfigurationError(f"MCP server {self._name!r} did not start: {why}")

    async def close(self) -> None:
        self._scope.deadline = anyio.current_time() + CLOSE_SECONDS
        self._closing.set()
        await settle([self._owner])

    async def _own(self, ready: asyncio.Future[None]) -> Exception | None:
        self._client = Client(
            transport(self._target, self._stderr, self._ended),
            middleware=[self._drop_malformed_tools],
            # By then the tool has run, and its result is worth more than a complaint.
            validate_tool_results=False,
        )
        try:
            with self._scope:
                async with self._client:
                    await self._list_tools()
                    self._scope.deadline = float("inf")
                    ready.set_result(None)
                    await self._closing.wait()
        except Exception as error:
            return error
        finally:
            self._ended()
        return None

    def _ended(self) -> None:
        self.alive = False

    async def _list_tools(self) -> None:
        if self._client.server_capabilities.tools is None:
            return
        cursor = None
        for _ in range(MAX_PAGES):
            page = await self._client.list_tools(cursor=cursor)
            self.tools += page.tools
            if not (cursor := page.next_cursor):
                return
        raise ValueError(f"its list of tools has more than {MAX_PAGES} pages")

    async def _drop_malformed_tools(self, message: Any, call_next: Any) -> Json:
        """For one such tool, the SDK would refuse the whole page."""
        reply: Json = await call_next(message)
        if message.method != "tools/list" or not isinstance(reply.get("tools"), list):
            return reply
        # The fields of the page itself are for the SDK to judge.
        page = {"resultType": "complete", "ttlMs": 0, "cacheScope": "private"}
        kept = []
        for tool in reply["tools"]:
            try:
                version = self._client.protocol_version
                validate_server_result(message.method, version, {**page, "tools": [tool]})
            except ValidationError as error:
                name = tool.get("name") if isinstance(tool, dict) else None
                self.malformed[str(name)] = explain(error)
            else:
                kept.append(tool)
        return {**reply, "tools": kept}

    async def call(self, name: str, arguments: Json, seconds: float | None) -> types.CallToolResult:
        try:
            async with asyncio.timeout(seconds):
                return await self._client.call_tool(name, arguments)
        except TimeoutError:
            raise CallError(f"no answer within {seconds} s", "unanswered") from None
        except Exception as error:
            if isinstance(error, SessionNotFoundError):
                self._ended()
            fate = _fate(error)
            raise CallError(self._explain(error, with_stderr=fate == "lost"), fate) from None

    def _explain(self, error: BaseException, *, with_stderr: bool) -> str:
        while isinstance(error, BaseExceptionGroup):
            error = error.exceptions[0]
        if isinstance(error, ConnectionClosedError):
            error = error.__cause__ or error
        # Pydantic's own text quotes input cut short, where a secret could not be recognised.
        text = explain(error) if isinstance(error, ValidationError) else str(error)
        text = shorten(self._target.redact(text or type(error).__name__), 2000)
        if with_stderr and (stderr := "".join(self._stderr.copy()).strip()):
            text += f". Its stderr ends:\n{self._target.redact(stderr)[-2000:]}"
        return _CONTROLS.sub("", text)


def _fate(error: Exception) -> Fate:
    cause = error.__cause__
    if isinstance(error, SessionNotFoundError):
        return "unsent"
    if isinstance(error, ConnectionClosedError):
        if isinstance(cause, StatusError) and cause.refused:
            return "refused"
        # The SDK also fails to connect when it tries to resume the reply to a call that was sent.
        was_post = isinstance(cause, _UNSENT) and cause.request.method == "POST"
        return "unsent" if was_post else "lost"
    return (
        "refused" if isinstance(error, MCPError) and error.code not in _NO_ANSWER else "unanswered"
    )
