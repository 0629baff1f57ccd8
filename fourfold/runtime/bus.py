"""Routing by annotation: each request to its one handler, each event to its subscribers."""

from __future__ import annotations

import inspect
import typing
from collections.abc import Awaitable, Callable, Iterator, Sequence
from dataclasses import dataclass
from functools import partial
from types import UnionType
from typing import Any, Protocol

from fourfold.errors import ConfigurationError
from fourfold.messages import Act, Event, Request
from fourfold.models.base import Model
from fourfold.runtime.mailbox import Mailbox
from fourfold.support.lifecycle import Resource
from fourfold.tools.callback import ToolContext, is_subclass, parameter_types


class Actor(Resource):
    """A class whose async methods are routed by the annotation of their first parameter.

    A method that takes a `Request` answers it, one that takes an `Event` subscribes to it, and one
    that takes a `Request` and a `Proceed` intercepts it. Those with a request may also take the
    `Context`. One actor serves all runs at once, so it keeps no state of any run.
    """

    model: Model | None = None
    """The actor's own model, opened and closed with the agent."""
    asks: tuple[type[Request[Any]], ...] = ()
    """The requests that it sends, so that a missing handler fails when the agent is built."""


class Proceed(Protocol):
    """Passes a request, changed or not, on towards its handler."""

    def __call__(self, request: Any, /) -> Awaitable[Any]: ...


Interceptor = Callable[[Any, Any, Proceed], Awaitable[Any]]


@dataclass(frozen=True)
class _Method:
    actor: Actor
    fn: Callable[..., Awaitable[Any]]
    accepts: tuple[type, ...]
    context: str | None
    proceed: str | None

    def __call__(self, request: Any, ctx: Any, proceed: Proceed | None = None) -> Awaitable[Any]:
        extras = {self.context: ctx} if self.context else {}
        if self.proceed:
            extras[self.proceed] = proceed
        return self.fn(request, **extras)


def _methods(actor: Actor) -> Iterator[_Method]:
    """In the order written, a subclass's first, so that its handlers win over inherited ones."""
    members = [
        item for cls in type(actor).__mro__ if cls is not Resource for item in vars(cls).items()
    ]
    for name in dict.fromkeys(name for name, member in members if inspect.isfunction(member)):
        if name.startswith("_"):
            continue
        fn = getattr(actor, name)
        types = parameter_types(fn)
        first = types.get(next(iter(inspect.signature(fn).parameters), ""))
        is_union = typing.get_origin(first) in (typing.Union, UnionType)
        accepts = typing.get_args(first) if is_union else (first,)
        if not any(all(is_subclass(kind, base) for kind in accepts) for base in (Event, Request)):
            continue
        where = f"{type(actor).__name__}.{name}"
        context = next((n for n, kind in types.items() if is_subclass(kind, ToolContext)), None)
        proceed = next((n for n, kind in types.items() if kind is Proceed), None)
        if not inspect.iscoroutinefunction(fn):
            raise ConfigurationError(f"{where} takes a message, so it must be `async def`")
        allowed = () if issubclass(accepts[0], Event) else filter(None, (context, proceed))
        try:
            inspect.signature(fn).bind(None, **dict.fromkeys(allowed))
        except TypeError as error:
            raise ConfigurationError(
                f"{where}: {error}. A subscriber takes only its event; a method for a request "
                "may also take parameters annotated Context and Proceed."
            ) from None
        # Request[Any] is a class of its own, and no base of the other requests.
        accepts = tuple(Request if kind is Request[Any] else kind for kind in accepts)
        yield _Method(actor, fn, accepts, context, proceed)


@dataclass(frozen=True)
class Route:
    actor: Actor
    handler: _Method
    interceptors: tuple[Interceptor, ...]

    def dispatch(self, ctx: Any, depth: int, request: Any) -> Awaitable[Any]:
        """Runs in the asker's task: a mailbox would add a hop, and nothing that is needed."""
        if depth == len(self.interceptors):
            return self.handler(request, ctx)
        return self.interceptors[depth](request, ctx, partial(self.dispatch, ctx, depth + 1))


class Bus:
    def __init__(
        self, actors: Sequence[Actor], defaults: Sequence[Actor], safeguard: Interceptor
    ) -> None:
        """`defaults` answer what `actors` do not. `safeguard` is the last to see each action."""
        for actor in actors:
            if not isinstance(actor, Actor):
                raise ConfigurationError(f"actors= takes instances of Actor, not {actor!r}")
        handlers: dict[type, _Method] = {}
        interceptors: list[_Method] = []
        self.mailboxes: list[Mailbox] = []
        for actor in actors:
            methods = list(_methods(actor))
            if not methods:
                raise ConfigurationError(
                    f"{type(actor).__name__} has no method whose first parameter is annotated "
                    "with a Request or an Event"
                )
            if heard := [(m.accepts, m.fn) for m in methods if issubclass(m.accepts[0], Event)]:
                self.mailboxes.append(Mailbox(type(actor).__name__, heard))
            interceptors += [method for method in methods if method.proceed]
            for method in methods:
                if not method.proceed and issubclass(method.accepts[0], Request):
                    _claim(handlers, method)
        for actor in defaults:
            for method in _methods(actor):
                handlers.setdefault(method.accepts[0], method)
        self._routes: dict[type, Route] = {}
        for kind, handler in handlers.items():
            chain: list[Interceptor] = [m for m in interceptors if issubclass(kind, m.accepts)]
            chain += [safeguard] if issubclass(kind, Act) else []
            self._routes[kind] = Route(handler.actor, handler, tuple(chain))
        self._audiences: dict[type, list[Mailbox]] = {}

    def route(self, kind: type) -> Route:
        try:
            return self._routes[kind]
        except KeyError:
            raise ConfigurationError(
                f"no actor answers {kind.__name__}; add one to actors= with a method such as "
                f"`async def answer(self, request: {kind.__name__})`"
            ) from None

    def subscribers(self, kind: type[Event]) -> list[Mailbox]:
        if kind not in self._audiences:
            self._audiences[kind] = [box for box in self.mailboxes if box.wants(kind)]
        return self._audiences[kind]


def _claim(handlers: dict[type, _Method], method: _Method) -> None:
    for kind in method.accepts:
        other = handlers.setdefault(kind, method)
        if other.actor is not method.actor:
            raise ConfigurationError(
                f"{other.fn.__qualname__} and {method.fn.__qualname__} both answer "
                f"{kind.__name__}. To see a request and pass it on, also take a Proceed."
            )
