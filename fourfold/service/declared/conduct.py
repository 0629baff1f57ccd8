"""How each type of agent runs: our strategies, given a definition's limits, prompts and memory."""

from __future__ import annotations

import re
from collections.abc import Mapping
from functools import partial
from typing import Annotated, Any

from pydantic import BeforeValidator, Field

from fourfold.errors import ConfigurationError
from fourfold.history import History, UserMessage
from fourfold.runtime.boundary.stops import Stop
from fourfold.runtime.context import Context
from fourfold.service.declared.binding import Binding
from fourfold.service.declared.definition import Definition
from fourfold.service.declared.parameters import exchanges, from_caller, lookup, transcript
from fourfold.service.reading import Count, Section
from fourfold.strategies.flow import Call, Flow
from fourfold.strategies.plan_execute import PlanExecute
from fourfold.strategies.react import ReAct
from fourfold.support.values import Json, encodable
from fourfold.templates import as_value, fill_text
from fourfold.tools import Tool

Turns = Annotated[Count, Field(ge=1)]
_LIMITS = ("max_iteration", "max_steps", "executor_max_iterations", "message_history_limit")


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


class Conduct:
    """The strategy of a declared agent."""

    def __init__(self, definition: Definition) -> None:
        self.name = definition.type
        self._definition = definition
        given = {k: v for k, v in definition.settings.items() if k in Settings.model_fields}
        if definition.memory and definition.memory.window_size is not None:
            given.setdefault("message_history_limit", definition.memory.window_size)
        if "max_iteration" in given:
            given.setdefault("executor_max_iterations", given["max_iteration"])
        self.settings = Settings.parse(given)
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
                values[f"{spec.label}.output"] = spec.label
        except ValueError as error:
            raise ConfigurationError(f"{error}; check the request's parameters") from None

    async def __call__(self, ctx: Context) -> str:
        parameters = {"question": ctx.task, **ctx.parameters}
        try:
            self.check(parameters)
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

    def _prompts(self, values: Json) -> list[str]:
        templates = (self.settings.system_prompt, self.settings.prompt)
        return [encodable(fill_text(template, lookup(values))) for template in templates]

    def _lowered(self, parameters: Mapping[str, Any]) -> Settings:
        """A caller may lower a limit, but not raise it."""
        if not (given := {name: parameters[name] for name in _LIMITS if name in parameters}):
            return self.settings
        asked = Settings.parse(given)
        names = asked.model_fields_set
        return self.settings.model_copy(
            update={name: min(getattr(asked, name), getattr(self.settings, name)) for name in names}
        )

    def _merged(self, parameters: Mapping[str, Any]) -> Json:
        own, given = self._definition.settings, from_caller(parameters)
        return given | own if self.name == "plan_execute_and_reflect" else own | given

    def _values(self, ctx: Context) -> Json:
        parameters = {"question": ctx.task, **ctx.parameters}
        last = self._lowered(parameters).message_history_limit if self._flow else 0
        return self._merged(parameters) | {"chat_history": transcript(exchanges(ctx, last))}

    def _arguments(self, label: str, ctx: Context, outputs: Mapping[str, Any]) -> Json:
        values = self._values(ctx) | {f"{name}.output": value for name, value in outputs.items()}
        return self._bindings[label].flow_arguments(values)
