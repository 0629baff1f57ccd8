"""Tools: what a model may call, and what calling it does to the world."""

from __future__ import annotations

import inspect
from collections.abc import Callable, Sequence
from dataclasses import KW_ONLY, dataclass, field, replace
from functools import partial
from typing import Any, Literal, TypedDict, Unpack, get_args, overload

from fourfold.errors import ConfigurationError
from fourfold.lifecycle import Resource
from fourfold.tools.callback import Callback
from fourfold.tools.schema import Validator, from_schema, from_signature
from fourfold.values import Json

Effect = Literal["read", "idempotent", "write"]


class ToolError(Exception):
    """Raise this in a tool to fail with exactly this message."""


class OutcomeUnknownError(ToolError):
    """Raise this in a tool that cannot tell whether its change was applied."""


@dataclass(frozen=True, eq=False)
class Tool:
    """A function and its JSON Schema. `tool` makes one from the function alone."""

    _: KW_ONLY
    name: str
    fn: Callable[..., Any]
    """Takes the arguments as keywords."""
    description: str = ""
    parameters: Json = field(default_factory=lambda: {"type": "object", "properties": {}})
    effect: Effect | None = None
    """None is treated as "write", but is not listed among a result's writes."""
    approval: bool | Callable[..., Any] = False
    """Whether a person must agree first, or a function of the arguments that says so."""
    verify: Callable[..., Any] | None = None
    """A function of the arguments that reads back whether the call was applied."""
    timeout: float | None = 300
    poll: bool = False
    """The same result again and again is normal, so the guard lets it be."""
    resource: Resource | None = None
    """Kept open for as long as the agent is."""
    delegates: bool = False
    """It acts only by asking the context, as a sub-agent does, so it is safe to enter again."""
    validator: Validator | None = field(default=None, repr=False)
    """Checks arguments in place of `parameters`."""

    validate: Validator = field(init=False, repr=False)
    call: Callback = field(init=False, repr=False)
    check: Callback | None = field(init=False, repr=False)
    needs_approval: Callback | None = field(init=False, repr=False)

    def __post_init__(self) -> None:
        if not self.name:
            raise ConfigurationError("a tool needs a name")
        if self.effect not in (None, *get_args(Effect)):
            raise ConfigurationError(
                f"tool {self.name!r}: effect is 'read', 'idempotent' or 'write', "
                f"not {self.effect!r}"
            )
        if self.timeout is not None and self.timeout <= 0:
            raise ConfigurationError(f"tool {self.name!r}: timeout is above 0 seconds, or None")
        if inspect.isgeneratorfunction(self.fn) or inspect.isasyncgenfunction(self.fn):
            raise ConfigurationError(f"tool {self.name!r} must return its result, not yield it")
        derive = partial(object.__setattr__, self)
        derive("validate", self.validator or from_schema(self.name, self.parameters))
        derive("call", Callback(self.fn))
        derive("check", self._over_arguments("verify", self.verify))
        derive("needs_approval", self._over_arguments("approval", self.approval))

    def _over_arguments(self, option: str, fn: object) -> Callback | None:
        if not callable(fn):
            return None
        callback = Callback(fn)
        known = {*self.parameters.get("properties", ()), *self.call.parameters}
        for name, parameter in callback.parameters.items():
            if known and name not in known and parameter.default is parameter.empty:
                raise ConfigurationError(
                    f"tool {self.name!r}: {option} takes the tool's arguments as keywords "
                    f"({', '.join(sorted(known))}), and {name!r} is not one of them"
                )
        return callback

    def __call__(self, *args: Any, **kwargs: Any) -> Any:
        """Call the function itself, as a unit test would."""
        return self.fn(*args, **kwargs)

    def __get__(self, instance: object, owner: type | None = None) -> Tool:
        """Bind a decorated method to its object."""
        if instance is None or "self" not in self.call.parameters:
            return self

        def bound(fn: Any) -> Any:
            is_method = callable(fn) and "self" in inspect.signature(fn).parameters
            return fn.__get__(instance) if is_method else fn

        return replace(
            self, fn=bound(self.fn), verify=bound(self.verify), approval=bound(self.approval)
        )


class Toolset(Resource):
    """Tools that are known only once a connection is open, such as an MCP server's."""

    name: str = "tools"
    """Prefixes a tool's name when another tool already has it."""

    async def tools(self) -> Sequence[Tool]:
        raise NotImplementedError


class ToolOptions(TypedDict, total=False):
    name: str
    description: str
    effect: Effect
    approval: bool | Callable[..., Any]
    verify: Callable[..., Any]
    timeout: float | None
    poll: bool
    resource: Resource
    delegates: bool


@overload
def tool(fn: Callable[..., Any], /, **options: Unpack[ToolOptions]) -> Tool: ...
@overload
def tool(**options: Unpack[ToolOptions]) -> Callable[[Callable[..., Any]], Tool]: ...
def tool(fn: Callable[..., Any] | None = None, /, **options: Unpack[ToolOptions]) -> Any:
    """Make a tool of a typed function, with the schema from its signature and docstring."""
    if fn is None:
        return partial(tool, **options)
    if isinstance(fn, Tool):
        return replace(fn, **options)
    if not callable(fn):
        raise ConfigurationError(f"a tool is a function, a Tool or a Toolset, not {fn!r}")
    named = fn.func if isinstance(fn, partial) else fn
    name = options.pop("name", None) or getattr(named, "__name__", type(named).__name__)
    description, notes = _documentation(inspect.getdoc(named) or "")
    options.setdefault("description", description)
    signature = Callback(fn)
    # What a method is bound to, or a partial has fixed, is not for the model to choose.
    for fixed in ("self", *(fn.keywords if isinstance(fn, partial) else ())):
        signature.parameters.pop(fixed, None)
        signature.takes_any &= fixed == "self"
    parameters, validate = from_signature(name, signature, notes)
    settings: dict[str, Any] = {**options}
    return Tool(name=name, fn=fn, parameters=parameters, validator=validate, **settings)


def _documentation(docstring: str) -> tuple[str, dict[str, str]]:
    """The description, and the note on each parameter."""
    if "\n" not in docstring:
        return docstring, {}
    import docstring_parser

    parsed = docstring_parser.parse(docstring)
    description = (parsed.description or "").strip()
    if parsed.returns and parsed.returns.description:
        description += f"\nReturns: {parsed.returns.description}"
    return description, {p.arg_name: p.description for p in parsed.params if p.description}
