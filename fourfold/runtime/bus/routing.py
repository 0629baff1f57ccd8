"""Routing by annotation: each request to its one handler, each event to its subscribers."""

from __future__ import annotations

import inspect
import typing
from collections.abc import Awaitable, Callable, Mapping, Sequence
from dataclasses import dataclass, replace
from functools import lru_cache, partial
from types import MethodType, UnionType
from typing import Any, Protocol

from fourfold.errors import ConfigurationError
from fourfold.messages import Event, Request
from fourfold.models.base import Model
from fourfold.runtime.bus.mailbox import Mailbox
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


@dataclass(frozen=True)
class _Method:
    actor: Actor
    fn: Callable[..., Awaitable[Any]]
    accepts: tuple[type, ...]
    context: str | None
    proceed: str | None
    own_context: Any = None
    """For a calling agent's interceptor, in place of the request's."""

    def __call__(self, request: Any, ctx: Any, proceed: Proceed | None = None) -> Awaitable[Any]:
        extras = {self.context: self.own_context or ctx} if self.context else {}
        if self.proceed:
            extras[self.proceed] = proceed
        return self.fn(request, **extras)


def _methods(actor: Actor) -> list[_Method]:
    owner: type = type(actor)
    return [
        _Method(actor, getattr(actor, name), accepts, context, proceed)
        for name, accepts, context, proceed in _signatures(owner)
    ]


@lru_cache(256)  # Reading them is most of the work of building an agent.
def _signatures(owner: type) -> list[tuple[str, tuple[type, ...], str | None, str | None]]:
    """In the order written, a subclass's first, so that its handlers win over inherited ones."""
    members = [item for cls in owner.__mro__ if cls is not Resource for item in vars(cls).items()]
    found = []
    for name in dict.fromkeys(name for name, member in members if inspect.isfunction(member)):
        if name.startswith("_"):
            continue
        fn = MethodType(getattr(owner, name), owner)
        types = parameter_types(fn)
        first = types.get(next(iter(inspect.signature(fn).parameters), ""))
        is_union = typing.get_origin(first) in (typing.Union, UnionType)
        accepts = typing.get_args(first) if is_union else (first,)
        if not any(all(is_subclass(kind, base) for kind in accepts) for base in (Event, Request)):
            continue
        where = f"{owner.__name__}.{name}"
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
        found.append((name, accepts, context, proceed))
    return found


Safeguard = Callable[[Any, Any, "Route"], Awaitable[Any]]
"""The runtime's own part around the interceptors. It takes the request and its context too."""


@dataclass(frozen=True)
class Route:
    """It runs in the asker's task: a mailbox would add a hop, and nothing that is needed."""

    actor: Actor
    handler: _Method
    interceptors: tuple[_Method, ...]
    safeguard: Safeguard | None

    def answer(self, request: Any, ctx: Any) -> Awaitable[Any]:
        if self.safeguard:
            return self.safeguard(request, ctx, self)
        return self.through(request, ctx)

    def through(self, request: Any, ctx: Any) -> Awaitable[Any]:
        if not self.interceptors:
            return self.handler(request, ctx)
        return self.intercept(ctx, partial(self.handler, ctx=ctx), 0, request)

    def intercept(self, ctx: Any, last: Proceed, depth: int, request: Any) -> Awaitable[Any]:
        if depth == len(self.interceptors):
            return last(request)
        return self.interceptors[depth](request, ctx, partial(self.intercept, ctx, last, depth + 1))

    def followed_by(self, interceptors: Sequence[_Method], ctx: Any) -> Route:
        """One that both agents have runs once, in the later place."""
        own = [m for m in self.interceptors if all(m.fn != later.fn for later in interceptors)]
        added = [replace(method, own_context=ctx) for method in interceptors]
        return replace(self, interceptors=(*own, *added))


class Bus:
    def __init__(
        self,
        actors: Sequence[Actor],
        defaults: Sequence[Actor],
        safeguards: Mapping[type, Safeguard],
    ) -> None:
        """`defaults` answer only what `actors` do not, and a later default wins."""
        handlers: dict[type, _Method] = {}
        fallbacks: dict[type, _Method] = {}
        self._interceptors: list[_Method] = []
        self.mailboxes: list[Mailbox] = []
        for index, actor in enumerate((*actors, *defaults)):
            if not isinstance(actor, Actor):
                raise ConfigurationError(f"actors= takes instances of Actor, not {actor!r}")
            methods = _methods(actor)
            if not methods:
                raise ConfigurationError(
                    f"{type(actor).__name__} has no method whose first parameter is annotated "
                    "with a Request or an Event"
                )
            if heard := [(m.accepts, m.fn) for m in methods if issubclass(m.accepts[0], Event)]:
                self.mailboxes.append(Mailbox(type(actor).__name__, heard))
            self._interceptors += [method for method in methods if method.proceed]
            own = handlers if index < len(actors) else {}
            for method in methods:
                if not method.proceed and issubclass(method.accepts[0], Request):
                    _claim(own, method)
            fallbacks |= own
        self._routes = {
            kind: Route(
                handler.actor,
                handler,
                self.interceptors(kind),
                next((fn for base, fn in safeguards.items() if issubclass(kind, base)), None),
            )
            for kind, handler in (fallbacks | handlers).items()
        }
        self._audiences: dict[type, list[Mailbox]] = {}

    def interceptors(self, kind: type) -> tuple[_Method, ...]:
        return tuple([method for method in self._interceptors if issubclass(kind, method.accepts)])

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
