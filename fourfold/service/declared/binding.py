"""A tool together with what its definition fixes. Others fill in only what is left open."""

from __future__ import annotations

import re
from collections.abc import Awaitable, Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import Any

from fourfold.errors import ConfigurationError
from fourfold.plans import output_at
from fourfold.runtime.context import Context
from fourfold.service.declared.definition import ToolDefinition
from fourfold.service.declared.parameters import (
    Values,
    fill_setting,
    is_json_shaped,
    is_reserved,
    lookup,
    names_in,
    reached,
    stray_placeholder,
)
from fourfold.support.values import Json
from fourfold.templates import as_text, as_value, fill, lone_placeholder
from fourfold.tools import Tool, ToolError, Toolset

_PATH = re.compile(r"\$(\.[\w-]+|\[\d+\])*")
_ASKED = {"input", "question"}
"""Where a model calls the tool, its own `input` fills these placeholders."""


@dataclass(frozen=True)
class Binding:
    spec: ToolDefinition
    base: Tool
    static: frozenset[str] = frozenset()
    """The settings that went into making `base`, and arguments that nobody may give."""
    optional: frozenset[str] = frozenset()
    """The optional arguments that a flow's caller may give. The others keep their defaults."""
    passes_on: Callable[[Json, set[str]], Awaitable[set[str]]] | None = None
    """Where parameters go on to another agent: which of these it reads. See `Conduct.unread`."""

    def __post_init__(self) -> None:
        settings = self.spec.settings
        known = {"input", "description", "output_filter", *self.static, *names_in(settings)}
        if unknown := settings.keys() - known - {*self._fixed}:
            takes = ", ".join(sorted({*self._properties, *self.static})) or "none"
            raise ValueError(f"unsupported parameter {min(unknown)!r}; it takes: {takes}")
        if unknown := self.spec.attributes.keys() - {"strict"}:
            raise ValueError(f"attributes.{min(unknown)} is not supported")
        if not _PATH.fullmatch(as_text(settings.get("output_filter", "$"))):
            raise ValueError("output_filter takes only a plain path, such as $.items[0].name")
        if varying := [name for name in sorted(self.static) if names_in(settings.get(name))]:
            raise ValueError(f"{varying[0]} takes no placeholder")
        if (unknown := self._taken - self._properties.keys()) and not self._takes_any:
            raise ValueError(f"input has {min(unknown)!r}, which the tool does not take")

    @cached_property
    def _properties(self) -> Json:
        return dict(
            self.base.parameters.get("properties") or self.base.shown_parameters["properties"]
        )

    @property
    def _required(self) -> list[str]:
        return list(self.base.shown_parameters.get("required", ()))

    @property
    def _takes_any(self) -> bool:
        return bool(self.base.parameters.get("additionalProperties"))

    @cached_property
    def _fixed(self) -> list[str]:
        """The settings that are arguments."""
        return [
            name
            for name in self.spec.settings
            if name not in {"input", "output_filter", *self.static}
            and (name in self._properties or (self._takes_any and name != "description"))
        ]

    @cached_property
    def _taken(self) -> set[str]:
        """The arguments that the definition gives, whatever fills its placeholders."""
        names = {name: name for name in names_in(self.spec.settings)}
        return set(self._fixed_arguments(names, exact=False))

    @property
    def open_names(self) -> set[str]:
        """The parameters that a flow may take from its caller."""
        return {
            *self._required,
            *self.optional,
            *{"input"} - self.spec.settings.keys(),
        } - self._taken

    def names_read(self, values: Mapping[str, Any] | None) -> set[str]:
        """The parameters that reach the tool: in a flow with these values, or else from a model."""
        settings = self.spec.settings
        names = reached([*self._fixed, *{"input"} & settings.keys()], settings)
        if values is None:
            return names - _ASKED
        sources = self._open_arguments(values).items()
        return names | {source for name, (source, _) in sources if name not in self.static}

    def _open_arguments(self, values: Mapping[str, Any]) -> dict[str, tuple[str, Any]]:
        """For each, the parameter that gives it (`input.x` for a part of `input`) and its value."""
        names, found = self.open_names, {}
        if "input" in names and "input" in values:
            spread, parsed = self._spread(as_text(values["input"])), as_value(values["input"])
            found = {name: ("input", value) for name, value in spread.items()}
            if (
                isinstance(parsed, dict)
                and "input" not in self._properties
                and (
                    spread == parsed
                    or any(k in parsed and self._kind(k) == "string" for k in spread)
                )
            ):
                found = {name: (f"input.{name}", value) for name, value in parsed.items()}
        found |= {name: (name, values[name]) for name in sorted(names) if name in values}
        if "input" in names and "input" in self._required and "question" in values:
            found.setdefault("input", ("question", values["question"]))
        return {k: v for k, v in found.items() if k in names and k in self._properties}

    def _spread(self, given: Any, *, exact: bool = True) -> Json:
        """An `input` as arguments: an object's own, or else the one argument that it can mean."""
        if isinstance(given, dict):
            return given
        left = [name for name in self._required if name not in self._fixed]
        if "input" in self._properties:
            return {"input": given}
        # Text for a lone text argument stays text, even if it looks like JSON.
        if len(left) == 1 and self._kind(left[0]) == "string":
            return {left[0]: given}
        if isinstance(parsed := as_value(given), dict):
            return parsed if left != ["query"] or "index" in parsed else {"query": parsed}
        if len(left) == 1:
            return {left[0]: given}
        if left and exact:
            raise ValueError(f"input must be a JSON object with {', '.join(left)}")
        return dict.fromkeys(left)

    def _fixed_arguments(self, values: Mapping[str, Any], *, exact: bool = True) -> Json:
        settings, arguments = self.spec.settings, {}

        def filled(name: str, *, is_text: bool) -> Any:
            find = lookup(values, {key: value for key, value in settings.items() if key != name})
            try:
                return (fill if is_text else fill_setting)(settings[name], find)
            except ValueError as error:
                raise ValueError(f"{name}: {error}") from None

        if "input" in settings:
            given = filled("input", is_text=False)
            is_object = isinstance(settings["input"], dict) or is_json_shaped(settings["input"])
            arguments = self._spread(given if is_object else as_text(given), exact=exact)
        fixed = {name: filled(name, is_text=self._kind(name) == "string") for name in self._fixed}
        return self._typed(arguments | fixed)

    def _kind(self, name: str) -> Any:
        """An argument's JSON type, if it has only one besides null."""
        schema = self._properties.get(name)
        choices = schema.get("anyOf", [schema]) if isinstance(schema, dict) else []
        kinds = [isinstance(c, dict) and c.get("type") for c in choices if c != {"type": "null"}]
        return kinds[0] if len(kinds) == 1 else None

    def flow_arguments(self, values: Mapping[str, Any], *, exact: bool = True) -> Json:
        given = {name: value for name, (_, value) in self._open_arguments(values).items()}
        arguments = self._typed(given) | self._fixed_arguments(values, exact=exact)
        if missing := [name for name in self._required if name not in arguments]:
            raise ValueError(f"the parameter {missing[0]!r} has no value")
        return arguments

    def check(self, values: Mapping[str, Any]) -> None:
        """Raise if the caller left something out or gave what the tool refuses. What earlier tools
        will give is not known yet."""
        is_known = not any(map(is_reserved, names_in(self.spec.settings)))
        try:
            arguments = self.flow_arguments(values, exact=is_known)
            if is_known:
                self.base.validate(arguments)
        except ValueError as error:
            raise ValueError(f"tool {self.spec.label!r}: {error}") from None

    def _typed(self, arguments: Json) -> Json:
        """OpenSearch's clients send every value as text, and a number may fill a text."""
        typed = dict(arguments)
        for name, value in arguments.items():
            kind = self._kind(name)
            if kind == "string":
                typed[name] = as_text(value)
            elif kind in ("object", "array", "integer", "number", "boolean"):
                typed[name] = as_value(value)
        return typed

    def _is_callers(self, name: str) -> bool:
        """Whether a setting only passes on one parameter of the request."""
        settings = self.spec.settings
        sources = names_in(settings[name]) if lone_placeholder(settings[name]) else set()
        others = settings.keys() - {name}
        return bool(sources) and not any(is_reserved(each) or each in others for each in sources)

    def for_flow(self) -> Tool:
        """It is called with `flow_arguments`."""
        callers = self.open_names | {name for name in self._fixed if self._is_callers(name)}
        editable = callers & self._properties.keys() - self.static
        return self._wrapped(self.base.parameters, editable, dict, lambda ctx, given: given)

    def for_model(self, values: Callable[[Context], Values]) -> Tool:
        """It shows, and accepts, only the arguments that are open."""
        if stray := stray_placeholder(self._description, is_filled=False):
            raise ConfigurationError(
                f"tool {self.spec.label!r}: a description takes no placeholder, but has {stray!r}"
            )
        shown, taken = self.base.shown_parameters, self._taken | self.static
        properties = {k: v for k, v in shown["properties"].items() if k not in taken}
        required = [name for name in self._required if name in properties]
        is_asked = bool(_ASKED & names_in(self.spec.settings))
        if is_asked:
            properties["input"] = {"type": "string", "description": "What to ask or look for."}
            required = list(dict.fromkeys([*required, "input"]))

        def validate(arguments: Json) -> Json:
            if unknown := arguments.keys() - properties.keys():
                raise ValueError(f"{min(unknown)[:100]}: no such parameter")
            if missing := [name for name in required if name not in arguments]:
                raise ValueError(f"{missing[0]}: required")
            return arguments

        def whole(ctx: Context, arguments: Json) -> Json:
            asked = dict.fromkeys(_ASKED, arguments["input"]) if is_asked else {}
            own = {k: v for k, v in arguments.items() if k in shown["properties"]}
            return self._typed(own) | self._fixed_arguments(values(ctx) | asked)

        schema = {"properties": properties, "required": required, "additionalProperties": False}
        return self._wrapped(shown | schema, properties, validate, whole)

    @property
    def _description(self) -> str:
        own = None if "description" in self._fixed else self.spec.settings.get("description")
        return self.spec.description or as_text(own or "")

    def _wrapped(
        self,
        schema: Json,
        editable: Iterable[str],
        validate: Callable[[Json], Json],
        whole: Callable[[Context, Json], Json],
    ) -> Tool:
        base, settings = self.base, self.spec.settings

        def keywords(ctx: Context, arguments: Json) -> Json:
            try:
                return base.validate(whole(ctx, arguments))
            except ValueError as error:
                raise ToolError(f"Invalid arguments: {error}") from None

        def passed_to(callback: Any) -> Any:
            async def call(_ctx: Context, **arguments: Any) -> Any:
                return await callback(_ctx, keywords(_ctx, arguments))

            return callback and call

        async def filtered(ctx: Context, arguments: Json) -> Any:
            value = await base.call(ctx, arguments)
            if path := re.findall(r"[\w-]+", settings.get("output_filter", "")):
                try:
                    return output_at(as_value(as_text(value)), path)
                except ValueError as error:
                    raise ToolError(f"The call ran, but {error}.") from None
            return value

        return Tool(
            name=self.spec.label,
            description=self._description or base.description,
            parameters=schema,
            validator=validate,
            fn=passed_to(filtered),
            approval=passed_to(base.needs_approval) or base.approval,
            approver=base.approver,
            editable=tuple(sorted(editable)),
            external=base.external,
            verify=passed_to(base.check),
            effect=base.effect,
            timeout=base.timeout,
            poll=base.poll,
            resource=base.resource,
            delegates=base.delegates,
        )


class ServerTools(Toolset):
    """The tools of a definition's MCP connectors, which are known only once they are open."""

    name = "mcp"

    per_loop = True

    def __init__(
        self,
        servers: Sequence[tuple[Toolset, Sequence[re.Pattern[str]]]],
        specs: Iterable[ToolDefinition],
        offer: Callable[[Binding], Tool],
        *,
        offers_rest: bool,
    ) -> None:
        self._servers, self._specs = servers, list(specs)
        self._offer, self._offers_rest = offer, offers_rest

    async def open(self) -> None:
        await self.keep(*[server for server, _ in self._servers])

    async def tools(self) -> Sequence[Tool]:
        listed = [
            tool
            for server, filters in self._servers
            for tool in await server.tools()
            if not filters or any(pattern.fullmatch(tool.name) for pattern in filters)
        ]
        tools = []
        for spec in self._specs:
            found = [tool for tool in listed if tool.name == spec.label]
            try:
                if len(found) != 1:
                    names = ", ".join(tool.name for tool in listed)
                    raise ValueError(f"exactly one MCP connector must have it; they have: {names}")
                tools.append(self._offer(Binding(spec, found[0])))
            except ValueError as error:
                raise ConfigurationError(f"tool {spec.label!r}: {error}") from None
        bound = {spec.label for spec in self._specs}
        return tools + [tool for tool in listed if self._offers_rest and tool.name not in bound]
