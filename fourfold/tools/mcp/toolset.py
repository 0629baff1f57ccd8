"""An MCP server's tools: which are offered, with what effect, and when a call is sent again."""

from __future__ import annotations

import asyncio
import logging
import os
from collections.abc import Collection, Mapping, Sequence
from contextlib import nullcontext
from fnmatch import fnmatchcase
from typing import TYPE_CHECKING, Any

from fourfold.errors import ConfigurationError, require
from fourfold.support.lifecycle import LoopLocal
from fourfold.support.values import Json, shorten
from fourfold.tools.mcp.results import value_of
from fourfold.tools.mcp.target import Target
from fourfold.tools.tool import Effect, OutcomeUnknownError, Tool, ToolError, Toolset

if TYPE_CHECKING:
    import mcp_types as types

    from fourfold.tools.mcp.connection import Connection

_log = logging.getLogger("fourfold")


class MCPTools(Toolset):
    """The tools of an MCP server that is started with a command, or reached at a URL.

    Args:
        env: Added to the few variables that the command inherits, such as PATH and HOME.
        trusted: Believe the server's read-only and idempotent hints. Otherwise all are writes.
        approval: Names or glob patterns of tools that wait for a person; True for all but reads.
        auto_approve: If given, only the tools that match may run without a person's approval.
        include: Offer only the tools that match one of these names or patterns.
        exclude: Leave out the tools that match.
        timeout: Seconds for a call.
        start_timeout: Seconds to connect and list the tools.
        secrets: Values to hide in errors, besides those in `env`, `headers` and the URL's query.
    """

    per_loop = True
    _replacing = LoopLocal[asyncio.Lock]()
    _connection: LoopLocal[Connection | None] = LoopLocal()

    def __init__(
        self,
        command: str | os.PathLike[str] = "",
        *args: str | os.PathLike[str],
        env: Mapping[str, str] | None = None,
        cwd: str | os.PathLike[str] | None = None,
        url: str = "",
        headers: Mapping[str, str] | None = None,
        name: str = "",
        trusted: bool = False,
        approval: bool | Collection[str] = False,
        auto_approve: Collection[str] | None = None,
        include: Collection[str] | None = None,
        exclude: Collection[str] = (),
        timeout: float | None = 300,
        start_timeout: float = 60,
        secrets: Collection[str] = (),
    ) -> None:
        if not all(isinstance(part, str | os.PathLike) for part in (command, *args)):
            raise ConfigurationError('give the command as strings: MCPTools("npx", "-y", "...")')
        if any(
            isinstance(names, str) for names in (approval, auto_approve, include, exclude, secrets)
        ):
            raise ConfigurationError(
                "approval, auto_approve, include, exclude and secrets take lists of strings"
            )
        if not isinstance(trusted, bool):  # "false" from a variable would be true.
            raise ConfigurationError(f"trusted is True or False, not {trusted!r}")
        if not start_timeout > 0 or not (timeout is None or timeout > 0):
            raise ConfigurationError("timeout and start_timeout are above 0 seconds")
        require("mcp", extra="mcp")
        self._target = Target(
            command=os.fspath(command),
            args=[os.fspath(arg) for arg in args],
            env=dict(env or {}),
            cwd=os.fspath(cwd) if cwd else None,
            url=url,
            headers=dict(headers or {}),
            secrets=list(secrets),
        )
        self.name = name or self._target.label
        self.trusted, self.approval, self.auto_approve = trusted, approval, auto_approve
        self.include, self.exclude = include, exclude
        self.timeout, self.start_timeout = timeout, start_timeout
        self.skipped: dict[str, str] = {}
        """The tools whose definitions cannot be used, and why."""

    def __repr__(self) -> str:
        return f"<MCPTools {self.name!r}>"

    async def open(self) -> None:
        self._replacing = asyncio.Lock()
        self._connection = await self._connect()

    async def close(self) -> None:
        async with self._replacing:
            connection, self._connection = self._connection, None
        if connection:
            await connection.__aexit__()

    async def tools(self) -> Sequence[Tool]:
        if not (connection := getattr(self, "_connection", None)):
            raise ConfigurationError(f"open MCP server {self.name!r} first, with `async with`")
        listed = {tool.name: tool for tool in connection.tools}
        self._check_patterns([*listed, *connection.malformed])
        self.skipped = {n: why for n, why in connection.malformed.items() if self._offers(n)}
        tools = []
        for name in filter(self._offers, listed):
            try:
                tools.append(self._tool(listed[name]))
            except Exception as error:  # Whatever a foreign schema provokes costs only its tool.
                self.skipped[name] = shorten(self._target.redact(str(error)), 500)
        for name, why in self.skipped.items():
            _log.warning("MCP server %r: tool %r is left out: %r", self.name, name, why)
        return tools

    def _offers(self, name: str) -> bool:
        included = self.include is None or _matches(name, self.include)
        return included and not _matches(name, self.exclude)

    def _check_patterns(self, names: list[str]) -> None:
        """A misspelt name would leave a dangerous tool on offer, or without its approval."""
        approval = () if isinstance(self.approval, bool) else self.approval
        options = {"include": self.include or (), "exclude": self.exclude, "approval": approval}
        for option, patterns in options.items():
            for pattern in patterns:
                if not any(_matches(name, [pattern]) for name in names):
                    raise ConfigurationError(
                        f"MCP server {self.name!r}: {option} names {pattern!r}, which matches "
                        f"none of its tools: {shorten(repr(names), 2000)}"
                    )

    def _tool(self, listed: types.Tool) -> Tool:
        effect: Effect = "write"
        if self.trusted and (hints := listed.annotations):
            effect = "idempotent" if hints.idempotent_hint else effect
            effect = "read" if hints.read_only_hint else effect
        if isinstance(self.approval, bool):
            approval = self.approval and effect != "read"
        else:
            approval = _matches(listed.name, self.approval)
        if self.auto_approve is not None and not _matches(listed.name, self.auto_approve):
            approval = True

        async def call(**arguments: Any) -> Any:
            result = await self._call(listed.name, arguments, repeatable=effect != "write")
            value = value_of(result)
            if result.is_error:
                parts = value if isinstance(value, list) else [value]
                text = self._target.redact("\n".join(map(str, parts)))
                raise ToolError(text or "The tool failed, and the server gave no reason.")
            return value

        return Tool(
            name=listed.name,
            description=listed.description or listed.title or "",
            parameters=listed.input_schema,
            returns=listed.output_schema or {"type": "string"},
            fn=call,
            effect=effect,
            approval=approval,
            timeout=None,  # Timed below, where a slow restart is not taken for a slow write.
        )

    async def _call(self, name: str, arguments: Json, *, repeatable: bool) -> types.CallToolResult:
        from fourfold.tools.mcp.connection import CallError

        retried: set[str] = set()
        while True:
            try:
                async with await self._live_connection() as connection:
                    return await connection.call(name, arguments, self.timeout)
            except CallError as error:
                # Once for each: a restart first cuts a call, then refuses its session.
                is_safe = error.fate == "unsent" or (error.fate == "lost" and repeatable)
                if is_safe and error.fate not in retried:
                    retried.add(error.fate)
                    continue
                kind = OutcomeUnknownError if error.fate in ("lost", "unanswered") else ToolError
                raise kind(f"MCP server {self.name!r}: {str(error).rstrip('.')}.") from None

    async def _live_connection(self) -> Connection:
        async with getattr(self, "_replacing", nullcontext()):
            if not (connection := getattr(self, "_connection", None)):
                raise ToolError(f"MCP server {self.name!r} is closed.")
            if not connection.alive:
                try:
                    self._connection = await self._connect()
                except ConfigurationError as error:
                    raise ToolError(str(error)) from None
                await connection.__aexit__()
            assert self._connection
            return self._connection

    async def _connect(self) -> Connection:
        from fourfold.tools.mcp.connection import Connection

        return await Connection(self.name, self._target, self.start_timeout).__aenter__()


def _matches(name: str, patterns: Collection[str]) -> bool:
    return any(name == pattern or fnmatchcase(name, pattern) for pattern in patterns)
