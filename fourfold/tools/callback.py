"""Calling a user's function: sync or async, with or without the context."""

from __future__ import annotations

import inspect
import math
import threading
import typing
from collections.abc import Callable
from concurrent.futures import Future
from contextlib import AbstractAsyncContextManager, nullcontext
from functools import partial
from types import UnionType
from typing import Annotated, Any, Generic

import anyio
from anyio.lowlevel import RunVar
from typing_extensions import TypeVar

from fourfold.errors import ConfigurationError
from fourfold.support.lifecycle import awaited

Deps = TypeVar("Deps", default=Any)
SHARED_THREADS = 256
_shared = threading.Semaphore(SHARED_THREADS)
# Not anyio's default limiter, which the host's own sync endpoints wait for.
_no_limit: RunVar[anyio.CapacityLimiter] = RunVar("fourfold threads")


class ToolContext(Generic[Deps]):
    """Annotate a parameter with this to receive it. The model never sees that parameter."""

    deps: Deps
    run_id: str
    owner: str | None
    conversation: str | None
    idempotency_key: str = ""
    """The same on resume, and on a retry of an identical call that failed."""

    def abandon(self, thread: Future[None]) -> None:
        """Take note of a thread that is still running although nobody waits for it."""

    def own_thread(self) -> AbstractAsyncContextManager[object]:
        """The turn at the one thread that a run can have, whatever other runs are doing."""
        return nullcontext()


def parameter_types(fn: Callable[..., Any]) -> dict[str, Any]:
    """The annotations of the parameters that a caller fills, evaluated."""
    return _types_of(fn, _open_parameters(fn))


def _types_of(fn: Callable[..., Any], parameters: dict[str, inspect.Parameter]) -> dict[str, Any]:
    target = inspect.unwrap(fn.func if isinstance(fn, partial) else fn)
    if not inspect.isroutine(target):
        target = target.__init__ if inspect.isclass(target) else type(target).__call__
    scope = getattr(inspect.unwrap(target), "__globals__", {})
    found: dict[str, Any] = {}
    for name, parameter in parameters.items():
        if parameter.annotation is parameter.empty or name == "self":
            continue
        try:
            found[name] = _evaluated(parameter.annotation, scope)
        except NameError as error:
            raise ConfigurationError(
                f"cannot read the type of {name!r} in {getattr(target, '__qualname__', fn)}: "
                f"{error}. Define or import that name at module level."
            ) from error
    return found


def _evaluated(annotation: Any, scope: dict[str, Any]) -> Any:
    if type(annotation) is type:
        return annotation
    holder = type("holder", (), {"__annotations__": {"it": annotation}})
    try:
        return typing.get_type_hints(holder, scope, {}, include_extras=True)["it"]
    except NameError:
        # The type of the deps is for type checkers, and is often imported for them alone.
        generic = typing.get_origin(annotation)
        if isinstance(annotation, str) and "[" in annotation:
            generic = _evaluated(annotation.partition("[")[0], scope)
        if is_subclass(generic, ToolContext):
            return generic
        raise


def fixed_keywords(fn: Callable[..., Any]) -> set[str]:
    return set(fn.keywords) if isinstance(fn, partial) else set()


def _open_parameters(fn: Callable[..., Any]) -> dict[str, inspect.Parameter]:
    try:
        parameters = inspect.signature(fn).parameters
    except (TypeError, ValueError) as error:
        raise ConfigurationError(f"{error}. Wrap it in a typed function.") from error
    fixed = fixed_keywords(fn)
    return {name: parameter for name, parameter in parameters.items() if name not in fixed}


def _is_context(annotation: Any, kind: type = ToolContext) -> bool:
    if typing.get_origin(annotation) in (Annotated, typing.Union, UnionType):
        return any(_is_context(inner, kind) for inner in typing.get_args(annotation))
    return is_subclass(annotation, kind)


def is_subclass(annotation: Any, base: type) -> bool:
    origin = typing.get_origin(annotation) or annotation
    return isinstance(origin, type) and issubclass(origin, base)


class Callback:
    """A function with what is needed to call it worked out once."""

    def __init__(self, fn: Callable[..., Any]) -> None:
        self.fn = fn
        by_name = _open_parameters(fn)
        self.types = _types_of(fn, by_name)
        self.context = next((n for n, t in self.types.items() if _is_context(t)), None)
        parameters = by_name.values()
        self.rest = next((p.name for p in parameters if p.kind is p.VAR_KEYWORD), None)
        """The name of its `**` parameter."""
        self.parameters = {
            p.name: p
            for p in parameters
            if p.name != self.context and p.kind not in (p.VAR_KEYWORD, p.VAR_POSITIONAL)
        }
        self._positional = [p for p in parameters if p.kind is p.POSITIONAL_ONLY]
        self._is_async = any(map(inspect.iscoroutinefunction, (fn, type(fn).__call__)))

    def takes(self, kind: type[ToolContext]) -> bool:
        return self.context is not None and _is_context(self.types[self.context], kind)

    async def __call__(self, ctx: ToolContext, arguments: dict[str, Any]) -> Any:
        """Call it with those of the arguments that it takes."""
        keywords = {k: v for k, v in arguments.items() if self.rest or k in self.parameters}
        if self.context:
            keywords[self.context] = ctx
        positional = [keywords.pop(p.name, p.default) for p in self._positional]
        if self._is_async:
            return await self.fn(*positional, **keywords)
        value = await _in_thread(ctx, partial(self.fn, *positional, **keywords))
        return await awaited(value)

    async def with_value(self, ctx: ToolContext, value: Any) -> Any:
        """Call it with one value, whatever its parameter is named."""
        return await self(ctx, dict.fromkeys(list(self.parameters)[:1], value))


async def _in_thread(ctx: ToolContext, work: Callable[[], Any]) -> Any:
    thread: Future[None] = Future()

    def tracked() -> Any:
        if not thread.set_running_or_notify_cancel():
            return None
        try:
            return work()
        finally:
            thread.set_result(None)

    if (limiter := _no_limit.get(None)) is None:
        _no_limit.set(limiter := anyio.CapacityLimiter(math.inf))
    is_shared = _shared.acquire(blocking=False)
    try:
        async with nullcontext() if is_shared else ctx.own_thread():
            return await anyio.to_thread.run_sync(tracked, abandon_on_cancel=True, limiter=limiter)
    finally:
        if is_shared:
            _shared.release()
        if not thread.cancel() and not thread.done():
            ctx.abandon(thread)
