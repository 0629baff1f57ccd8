"""Tools: what a model may call, and what calling it does to the world."""

from __future__ import annotations

import inspect
from collections.abc import Callable, Iterable, Sequence
from contextlib import suppress
from dataclasses import KW_ONLY, dataclass, field, replace
from functools import cached_property, partial
from typing import Any, Literal, TypedDict, Unpack, get_args, overload

from pydantic_core import from_json

from fourfold.errors import ConfigurationError
from fourfold.support.lifecycle import Resource
from fourfold.support.values import Json, canonical, digest, shorten
from fourfold.tools.callback import Callback, fixed_keywords
from fourfold.tools.docstrings import documentation
from fourfold.tools.meaning import bare, meaning, of_fields, steady
from fourfold.tools.portable import portable_schema
from fourfold.tools.returns import outline, return_schema
from fourfold.tools.schema import Validator, from_schema, from_signature
from fourfold.tools.spellings import Shape

Effect = Literal["read", "idempotent", "write"]
Approver = Literal["approver", "owner"]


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
    approver: Approver = "approver"
    """In the service, "owner" also lets a user approve this call in their own run."""
    editable: tuple[str, ...] | None = field(default=None, repr=False)
    """The arguments that a person may change as they approve, if not all."""
    external: bool = False
    """The function never runs. The run waits until `agent.answer` gives the call's result."""
    verify: Callable[..., Any] | None = None
    """A function of the arguments that reads back whether the call was applied."""
    timeout: float | None = 300
    poll: bool = False
    """The same result again and again is normal, so the guard lets it be."""
    resource: Resource | None = None
    """Kept open for as long as the agent is."""
    delegates: bool = False
    """It acts only by asking the context, as a sub-agent does, so it is safe to enter again."""
    returns: Json | None = field(default=None, repr=False)
    """The JSON Schema of its result, for a planner. By default it comes from the annotation."""
    hands_to: str = ""
    """For a hand-off, the name of the agent that takes the conversation."""
    validator: Validator | None = field(default=None, repr=False)
    """Checks arguments in place of `parameters`."""

    shown_parameters: Json = field(init=False, repr=False)
    """`parameters` as providers accept them."""
    _renamed: dict[str, str] = field(init=False, repr=False)
    _validator: Validator = field(init=False, repr=False)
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
        if self.approver not in get_args(Approver):
            raise ConfigurationError(f"tool {self.name!r}: approver is 'approver' or 'owner'")
        if self.timeout is not None and not self.timeout > 0:
            raise ConfigurationError(f"tool {self.name!r}: timeout is above 0 seconds, or None")
        if not callable(self.fn) or not (self.verify is None or callable(self.verify)):
            raise ConfigurationError(f"tool {self.name!r}: fn and verify are functions")
        if inspect.isgeneratorfunction(self.fn) or inspect.isasyncgenfunction(self.fn):
            raise ConfigurationError(f"tool {self.name!r} must return its result, not yield it")
        derive = partial(object.__setattr__, self)
        derive("call", Callback(self.fn))
        schema, validator = self.parameters, self.validator
        if validator is None:
            schema, validator = from_schema(self.name, schema)
        shown, renamed = portable_schema(schema)
        derive("shown_parameters", shown)
        derive("_renamed", renamed)
        derive("_validator", validator if self.validator else self._fitted(validator))
        derive("check", self._over_arguments("verify", self.verify))
        derive("needs_approval", self._over_arguments("approval", self.approval))

    def validate(self, arguments: Json) -> Json:
        """The function's keywords for a call's arguments. Raises `ValueError` for bad ones."""
        try:
            return self._validate_as_written(arguments)
        except ValueError:
            if (read := self._read_leniently(arguments)) is arguments:
                raise
        return self._validate_as_written(read)

    def plain(self, arguments: Json) -> Json:
        """The same call in the spelling that the schema asks for, which is what whoever decides on
        it must see. Arguments that are so already are returned themselves."""
        read = arguments
        if not arguments.keys().isdisjoint(self._renamed.values()):
            shown = {real: name for name, real in self._renamed.items()}
            read = {shown.get(key, key): value for key, value in arguments.items()}
        read = self._shape.plain(read, scalars=True)
        if read is arguments or self.meaning(read) == self.meaning(arguments):
            return read
        try:  # A validator of the user's tells the two apart, or the call is bad.
            self._validate_as_written(arguments)
        except ValueError:
            return self._read_leniently(arguments)
        return arguments

    def _read_leniently(self, arguments: Json) -> Json:
        # Pydantic reads "5" as a number itself, unless the type is strict.
        return self._shape.plain(arguments, scalars=self.validator is None)

    @cached_property
    def _shape(self) -> Shape:
        return Shape.of(self.shown_parameters)

    def _validate_as_written(self, arguments: Json) -> Json:
        if self._renamed:
            arguments = {self._renamed.get(key, key): value for key, value in arguments.items()}
        try:
            return self._validator(arguments)
        except ValueError:
            raise
        except Exception as error:  # A user's validator, or a schema that only refers to itself.
            raise ValueError(f"{type(error).__name__}: {error}") from error

    def accepts(self, arguments: Json) -> bool:
        try:
            self.validate(arguments)
        except ValueError:
            return False
        return True

    def meaning(self, arguments: Json) -> str:
        """A digest that is equal for calls whose validated arguments are equal."""
        return self.meanings(arguments)[0]

    def meanings(self, arguments: Json) -> tuple[str, ...]:
        """If default factories filled something in, also of the call that gives those values."""
        try:
            forms = self._forms(arguments)
        except ValueError:
            return (digest(self.name, "invalid", canonical(arguments)),)
        return tuple(dict.fromkeys([digest(self.name, canonical(form)) for form in forms]))

    def _forms(self, arguments: Json) -> list[Any]:
        values = self.validate(arguments)
        if not self.validator:
            return [meaning(self._defaults | values)]
        with suppress(Exception):  # An array's `==` gives no answer.
            if values == self._defaults | arguments:
                return [meaning(values)]
        made_up = self._without_default - {self._renamed.get(key, key) for key in arguments}
        one, other = (of_fields(v.items(), made_up) for v in (values, self.validate(arguments)))
        whole = steady(one, other, arguments)
        return [bare(whole), whole]

    @cached_property
    def result_outline(self) -> str:
        return outline(self.returns or return_schema(self.fn))

    @cached_property
    def _defaults(self) -> Json:
        properties = self.shown_parameters["properties"].items()
        return {
            self._renamed.get(name, name): schema["default"]
            for name, schema in properties
            if isinstance(schema, dict) and "default" in schema
        }

    @cached_property
    def _without_default(self) -> set[str]:
        return self._properties - self._defaults.keys()

    def spelling(self, arguments: Json) -> Json:
        """The arguments with plain numbers, and without those that repeat a default."""
        properties, plain = self.shown_parameters["properties"], {}
        for name, value in arguments.items():
            schema = properties.get(name)
            if isinstance(schema, dict):
                value = _as_number(value) if schema.get("type") in ("integer", "number") else value
                if "default" in schema and schema["default"] == value:
                    continue
            plain[name] = value
        return plain

    @property
    def _properties(self) -> set[str]:
        return {self._renamed.get(name, name) for name in self.shown_parameters["properties"]}

    def _fitted(self, validator: Validator) -> Validator:
        """A schema allows keys that it does not list. They must neither get lost, nor reach a
        parameter that the function keeps to itself."""
        call, listed = self.call, self._properties
        optional = {p.name for p in call.parameters.values() if p.default is not p.empty}
        private = {call.context, *fixed_keywords(self.fn), *(optional - listed)}

        def misfits(names: Iterable[str]) -> str:
            found = [n for n in names if n in private or not (call.rest or n in call.parameters)]
            return shorten(", ".join(sorted(found)), 300)

        if names := misfits(listed):
            raise ConfigurationError(f"tool {self.name!r}: fn takes no argument named {names}")

        def validate(arguments: Json) -> Json:
            if names := misfits(arguments):
                raise ValueError(f"{names}: no such parameter")
            return validator(arguments)

        return validate

    def _over_arguments(self, option: str, fn: object) -> Callback | None:
        if not callable(fn):
            return None
        callback = Callback(fn)
        known = {*self._properties, *self.call.parameters}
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


def _as_number(value: Any) -> Any:
    if isinstance(value, str):
        with suppress(ValueError):
            value = from_json(value)
    return int(value) if isinstance(value, float) and value.is_integer() else value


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
    approver: Approver
    external: bool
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
        raise ConfigurationError(
            f"a tool is a function, a Tool or a Toolset, not {fn!r}. Give the function itself, "
            "without calling it, or for an agent, agent.as_tool()."
        )
    named = fn.func if isinstance(fn, partial) else fn
    if isinstance(named, Tool):
        raise ConfigurationError(f"make a partial of the function, {named.name}.fn, not the tool")
    name = options.pop("name", None) or getattr(named, "__name__", type(named).__name__)
    is_object = not (inspect.isroutine(named) or inspect.isclass(named))
    if is_object and inspect.isfunction(method := type(named).__call__) and method.__doc__:
        named = named if hasattr(named, "__wrapped__") else method
    description, notes = documentation(inspect.getdoc(named) or "")
    options.setdefault("description", description)
    signature = Callback(fn)
    if fixed_keywords(fn):  # Or else the model could choose them after all.
        signature.rest = None
    parameters, validate = from_signature(name, signature, notes)
    settings: dict[str, Any] = {**options}
    return Tool(name=name, fn=fn, parameters=parameters, validator=validate, **settings)
