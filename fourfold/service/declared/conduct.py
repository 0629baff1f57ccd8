"""How each type of agent runs: our strategies, given a definition's limits, prompts and memory."""

from __future__ import annotations

import re
from collections.abc import Collection, Mapping
from contextlib import suppress
from functools import partial
from typing import Annotated, Any

from pydantic import BeforeValidator, Field

from fourfold.errors import ConfigurationError
from fourfold.history import History, UserMessage
from fourfold.messages import ActionStarted, Approval, Thought
from fourfold.runtime.boundary.stops import Stop
from fourfold.runtime.context import Context
from fourfold.service.declared.binding import Binding
from fourfold.service.declared.definition import Definition
from fourfold.service.declared.parameters import (
    CALLERS,
    Values,
    exchanges,
    from_caller,
    lookup,
    names_in,
    reached,
    transcript,
)
from fourfold.service.reading import Count, Section
from fourfold.service.refusals import RefusedParameterError
from fourfold.strategies.flow import Call, Flow
from fourfold.strategies.plan_execute import PlanExecute
from fourfold.strategies.react import ReAct
from fourfold.support.values import Json, encodable, shorten
from fourfold.templates import as_value, fill_text
from fourfold.tools import Tool

Turns = Annotated[Count, Field(ge=1)]
ALL_LIMITS = ("message_history_limit", "max_iteration", "max_steps", "executor_max_iterations")
LIMITS = {
    "flow": (),
    "conversational_flow": ("message_history_limit",),
    "conversational": ("message_history_limit", "max_iteration"),
    "plan_execute_and_reflect": ALL_LIMITS,
}
"""Those that each type of agent has."""


class Connector(Section):
    mcp_connector_id: str
    tool_filters: list[re.Pattern[str]] = Field(default_factory=list)


class Settings(Section):
    """Those of an agent's `parameters` and `llm.parameters` that mean something here."""

    max_iteration: Turns = 10
    max_steps: Turns = 20
    executor_max_iterations: Turns = 20
    message_history_limit: Count = 10
    system_prompt: str = ""
    prompt: str = "${parameters.question}"
    mcp_connectors: Annotated[list[Connector], BeforeValidator(as_value)] = Field(
        default_factory=list
    )


def _settings(given: Json) -> Settings:
    steps = {"executor_max_iterations": given["max_iteration"]} if "max_iteration" in given else {}
    return Settings.parse(steps | given)


def refuse(names: Collection[str], why: str = "this agent does not take") -> None:
    if names:
        listed = ", ".join(repr(shorten(name, 100)) for name in sorted(names)[:20])
        raise RefusedParameterError(f"{why} the parameter {listed}, so nothing was done")


class Conduct:
    """The strategy of a declared agent."""

    def __init__(self, definition: Definition) -> None:
        self.name = definition.type
        self._definition = definition
        given = {k: v for k, v in definition.settings.items() if k in Settings.model_fields}
        if definition.memory and definition.memory.window_size is not None:
            given.setdefault("message_history_limit", definition.memory.window_size)
        self.settings = _settings(given)
        self._bindings: dict[str, Binding] = {}
        self._flow = None
        if definition.is_flow:
            labels = [spec.label for spec in definition.tools]
            self._flow = Flow(*[Call(label, partial(self._arguments, label)) for label in labels])

    def offer(self, binding: Binding) -> Tool:
        self._bindings[binding.spec.label] = binding
        return binding.for_flow() if self._flow else binding.for_model(self._values)

    def check(self, parameters: Mapping[str, Any]) -> None:
        """Refuse a request that could not finish, before any tool has run."""
        values = self._merged(parameters) | {"chat_history": ""}
        self._lowered(parameters)
        try:
            if not self._flow:
                self._prompts(values)
            for spec in self._definition.tools if self._flow else ():
                if binding := self._bindings.get(spec.label):
                    binding.check(values)
                values |= {f"{spec.label}.output": spec.label}
        except ValueError as error:
            raise ConfigurationError(f"{error}; check the request's parameters") from None

    def refuse_at_once(self, given: Json) -> None:
        """Refuse what would be dropped, as far as that is known without opening anything."""
        asked = self._asked(given)
        raised = [n for n in asked if n in given and asked[n] > getattr(self.settings, n)]
        refuse(raised, "a request may only lower")
        bindings = [self._bindings.get(spec.label) for spec in self._definition.tools]
        if all(binding and not binding.passes_on for binding in bindings):
            refuse(self._unread_here(given))

    async def unread(self, given: Json, seen: set[str]) -> set[str]:
        """The parameters that neither this agent, which is open, nor one that it asks would read.
        `seen` collects the ids of those agents."""
        left = self._unread_here(given)
        for binding in self._bindings.values():
            if binding.passes_on and (rest := {k: v for k, v in given.items() if k in left}):
                left -= await binding.passes_on(rest, seen)
        return left

    def unseen_in_call(self, tool: str, given: Json) -> Json:
        """The caller's parameters that fill the tool's placeholders after a model has called it."""
        if self._flow or not (binding := self._bindings.get(tool)):
            return {}
        names = reached(binding.names_read(None), self._merged(given).own)
        return {name: value for name, value in given.items() if name in names}

    def _unread_here(self, given: Json) -> set[str]:
        values = self._merged(given)
        names = (
            set() if self._flow else names_in([self.settings.system_prompt, self.settings.prompt])
        )
        for binding in self._bindings.values():
            with suppress(ValueError):  # `check` says what is wrong.
                names |= binding.names_read(values if self._flow else None)
        names = reached(names, values.own)
        sent = set(given)
        if "input" in sent - values.own.keys() and any(n.startswith("input.") for n in names):
            parts = as_value(given["input"])
            if isinstance(parts, dict):
                sent = sent - {"input"} | {f"input.{name}" for name in parts}
        # The question is the run's task, which is kept even where no tool wants it.
        return sent - names - {"question", *LIMITS[self.name]}

    async def __call__(self, ctx: Context) -> str:
        parameters = {"question": ctx.task, **ctx.parameters}
        try:
            self.check(parameters)
            # A run that has begun goes on, and an agent that is asked gets others' parameters too.
            has_begun = any(isinstance(e, Thought | ActionStarted | Approval) for e in ctx.events)
            if not (has_begun or CALLERS in parameters):
                refuse(await self.unread(from_caller(parameters), set()) - {"verbose"})
        except ConfigurationError as error:
            raise Stop("tool_failed", str(error), status="failed") from None
        if self._flow:
            return await self._flow(ctx)
        limits = self._lowered(parameters)
        system, prompt = self._prompts(self._values(ctx))
        # On a history of its own, so that the conversation keeps only questions and answers.
        worker = ctx.branch()
        system = "\n\n".join(filter(None, (system, ctx.history.system)))
        worker.history = History(system=system, tools=ctx.history.tools)
        task = UserMessage(text=prompt, media=ctx.pinned[0].media)
        worker.pose(task, exchanges(ctx, limits.message_history_limit))
        try:
            if self.name == "conversational":
                return await ReAct(max_turns=limits.max_iteration)(worker)
            return await PlanExecute(
                reflect_each_step=True,
                max_steps=limits.max_steps,
                step_turns=limits.executor_max_iterations,
            )(worker)
        except Stop as stop:
            if stop.reason != "out_of_turns":
                raise
        if self.name == "conversational":
            return (
                f"Agent reached maximum iterations ({limits.max_iteration}) "
                "without completing the task."
            )
        return f"Max Steps Limit ({limits.max_steps}) Reached. The task is not complete."

    def _prompts(self, values: Values) -> list[str]:
        templates = (self.settings.system_prompt, self.settings.prompt)
        return [encodable(fill_text(template, lookup(values))) for template in templates]

    def _lowered(self, parameters: Mapping[str, Any]) -> Settings:
        """A caller may lower a limit, but not raise it."""
        asked = self._asked(parameters).items()
        lowered = {name: min(value, getattr(self.settings, name)) for name, value in asked}
        return self.settings.model_copy(update=lowered) if lowered else self.settings

    def _asked(self, parameters: Mapping[str, Any]) -> dict[str, int]:
        given = {name: parameters[name] for name in LIMITS[self.name] if name in parameters}
        return _settings(given).model_dump(exclude_unset=True) if given else {}

    def _merged(self, parameters: Mapping[str, Any]) -> Values:
        own, given = self._definition.settings, from_caller(parameters)
        return (
            Values(own, given)
            if self.name == "plan_execute_and_reflect"
            else Values(own, {}) | given
        )

    def _values(self, ctx: Context) -> Values:
        parameters = {"question": ctx.task, **ctx.parameters}
        last = self._lowered(parameters).message_history_limit if self._flow else 0
        return self._merged(parameters) | {"chat_history": transcript(exchanges(ctx, last))}

    def _arguments(self, label: str, ctx: Context, outputs: Mapping[str, Any]) -> Json:
        values = self._values(ctx) | {f"{name}.output": value for name, value in outputs.items()}
        return self._bindings[label].flow_arguments(values)
