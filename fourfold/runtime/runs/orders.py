"""What a caller asks of an agent, checked."""

from __future__ import annotations

import inspect
import os
from collections.abc import Callable, Iterable, Mapping, Sequence
from typing import Any, Generic, NamedTuple, TypedDict, TypeVar

from pydantic_core import to_jsonable_python

from fourfold.errors import ConfigurationError
from fourfold.history import ChatMessage, Media, ToolSpec
from fourfold.messages import RunStarted, Setup
from fourfold.models import Model, resolve_model
from fourfold.runtime.agent_parts import AgentParts, Given
from fourfold.runtime.runs.claims import Purpose
from fourfold.runtime.runs.registry import RunRegistry, checked_id
from fourfold.runtime.turns.records import imported
from fourfold.state.budget import Limits
from fourfold.stores.base import RunKey
from fourfold.support.values import MAX_NESTING, Json, encodable, nesting
from fourfold.tools import Tool, Toolset, tool
from fourfold.tools.callback import Deps

T = TypeVar("T")
Task = str | Sequence[str | Media]
MAX_TASK_CHARS = 16_000_000


class RunOptions(TypedDict, Generic[Deps], total=False):
    conversation: str | None
    """Carries history from turn to turn. Turns of one conversation run one after another."""
    history: Iterable[ChatMessage | Mapping[str, Any]] | None
    """Earlier messages from your own records, to begin with."""
    deps: Deps
    """Reaches tools through their context. It is never stored."""
    run_id: str | None
    """Starting an id that exists joins that run, or returns its result."""
    owner: str | None
    """Scopes the ids, so that one user's cannot reach another's runs."""
    parameters: Mapping[str, Any] | None
    """Named JSON values for a flow's templates."""
    model: Model | str | None
    """For this run alone, as are `limits` and `tools`."""
    limits: Limits | None
    tools: Iterable[Tool | Toolset | Callable[..., Any]] | None
    """In place of the agent's."""
    revive: bool
    """When resuming: go on even with a run that was cancelled on purpose, or set aside."""


class Order(NamedTuple):
    key: RunKey
    purpose: Purpose
    start: RunStarted | None = None
    """The run's first entry, unless it is resumed."""
    deps: Any = None
    given: Given = Given()
    limits: Json | None = None


def order_of(registry: RunRegistry, task: Task | None, options: RunOptions[Any]) -> Order:
    if unknown := options.keys() - RunOptions.__optional_keys__:
        known = ", ".join(sorted(RunOptions.__optional_keys__))
        raise TypeError(f"unexpected keyword argument {unknown.pop()!r}; a run takes {known}")
    run_id, model, limits = options.get("run_id"), options.get("model"), options.get("limits")
    if task is None and run_id is None:
        raise ConfigurationError("give a task, or the run_id of a run to resume")
    if limits is not None:
        check_setting("limits", limits, Limits)
    key = registry.key(os.urandom(12).hex() if run_id is None else run_id, options.get("owner"))
    tools = None if (wanted := options.get("tools")) is None else as_tools(wanted)
    given = Given(None if model is None else resolve_model(model), tools)
    order = Order(key, "resume", None, options.get("deps"), given, vars(limits) if limits else None)
    if task is None:
        return order._replace(purpose="revive") if options.get("revive") else order
    setup = _setup(registry.parts, model if isinstance(model, str) else None, order)
    return order._replace(purpose="start", start=_start(registry.parts, task, options, setup))


def as_tools(tools: Iterable[Tool | Toolset | Callable[..., Any]]) -> list[Tool | Toolset]:
    return [t if isinstance(t, Tool | Toolset) else tool(t) for t in listed("tools", tools)]


def listed(name: str, given: Iterable[T]) -> tuple[T, ...]:
    if isinstance(given, str) or not isinstance(given, Iterable):
        raise ConfigurationError(f"{name}= takes a list, even of one: {name}=[...]")
    return tuple(given)


def check_setting(name: str, given: object, kind: type) -> None:
    if not isinstance(given, kind):
        raise ConfigurationError(
            f"{name}= takes a {kind.__name__}, not {type(given).__name__}: "
            f"{name}=fourfold.{kind.__name__}(...)"
        )


def checked_text(name: str, text: str, *, may_be_empty: bool = False) -> str:
    if not (isinstance(text, str) and (text.strip() or may_be_empty)):
        raise ConfigurationError(f"a {name} must be text, and not empty")
    if len(text) > MAX_TASK_CHARS:
        raise ConfigurationError(f"a {name} may have at most {MAX_TASK_CHARS} characters")
    return encodable(text)


def _setup(parts: AgentParts, model: str | None, order: Order) -> Setup | None:
    if (tools := order.given.tools) is None:
        return Setup(model=model, limits=order.limits) if model or order.limits else None
    own = {_identity(each) for each in parts.declared}
    others = [each for each in tools if _identity(each) not in own]
    plain = [
        t for t in others if isinstance(t, Tool) and t.external and not (t.approval or t.effect)
    ]
    return Setup(
        model=model,
        limits=order.limits,
        tools=tuple(each.name for each in tools if _identity(each) in own),
        external=tuple(
            ToolSpec(name=t.name, description=t.description, parameters=t.parameters) for t in plain
        ),
        unchecked=tuple(t.name for t in plain if t.validator is dict),
        borrowed=tuple(each.name for each in others if each not in plain),
    )


def _identity(each: Tool | Toolset) -> object:
    """A plain function is made a tool anew each time that it is passed."""
    if isinstance(each, Toolset):
        return id(each)
    functions = [
        (id(f.__self__), id(f.__func__)) if inspect.ismethod(f) else id(f)
        for f in (each.fn, each.approval, each.verify)
    ]
    return (each.name, each.effect, each.external, each.approver, *functions)


def _start(
    parts: AgentParts, task: Task, options: RunOptions[Any], setup: Setup | None
) -> RunStarted:
    pieces = task if isinstance(task, list | tuple) else [task]
    if not all(isinstance(piece, str | Media) for piece in pieces):
        raise ConfigurationError(
            "a task is a string, or a list of strings and Media. Earlier messages go in history=."
        )
    text = "\n\n".join([piece for piece in pieces if isinstance(piece, str)])
    media = tuple(piece for piece in pieces if isinstance(piece, Media))
    conversation = options.get("conversation")
    history, parameters = options.get("history"), options.get("parameters")
    if parameters and nesting(dict(parameters)) > MAX_NESTING:
        raise ConfigurationError(f"parameters may be nested {MAX_NESTING} deep at most")
    return RunStarted(
        task=checked_text("task", text, may_be_empty=bool(media)),
        media=media,
        strategy=parts.strategy_name,
        conversation=None if conversation is None else checked_id("conversation", conversation),
        history=imported(history) if history else (),
        setup=setup,
        has_deps=options.get("deps") is not None,
        parameters=to_jsonable_python(parameters) if parameters else {},
    )
