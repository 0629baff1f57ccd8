"""A flow: a fixed sequence of tools and prompts, each able to use the outputs before it."""

from __future__ import annotations

from collections.abc import Callable, Mapping, Sequence
from dataclasses import KW_ONLY, dataclass, field
from functools import partial
from typing import Any

from fourfold.errors import ConfigurationError
from fourfold.history import ToolCall
from fourfold.messages import Act
from fourfold.models import Model, resolve_model
from fourfold.plans import output_at, output_reference
from fourfold.runtime.boundary.stops import Stop
from fourfold.runtime.context import Context
from fourfold.runtime.turns.think_act import think
from fourfold.support.values import Json
from fourfold.templates import LITERAL, as_text, fill, lone_placeholder, placeholders

Arguments = Callable[[Context, Mapping[str, Any]], Mapping[str, Any]]
"""Works out a call's arguments from the outputs so far, by step. It may raise `ValueError`."""


@dataclass(frozen=True)
class Call:
    """A step that calls one of the agent's tools."""

    tool: str
    arguments: Mapping[str, Any] | Arguments = field(default_factory=dict)
    _: KW_ONLY
    name: str = ""
    """Defaults to the tool's."""


@dataclass(frozen=True)
class Prompt:
    """A step that asks a model."""

    text: str
    _: KW_ONLY
    name: str = ""
    model: Model | str | None = None


def _template(step: Call | Prompt) -> Any:
    if isinstance(step, Prompt):
        return step.text
    return {} if callable(step.arguments) else dict(step.arguments)


def _is_callers(value: Any) -> bool:
    return (name := lone_placeholder(value)) == "task" or name.startswith("parameters.")


class Flow:
    """Steps may hold ${task}, ${parameters.<name>} and ${steps.<name>.output}. The answer is the
    last step's output."""

    name = "flow"

    def __init__(self, *steps: Call | Prompt) -> None:
        self._steps: dict[str, Call | Prompt] = {}
        self._models: dict[str, Model] = {}
        for number, step in enumerate(steps, 1):
            if not isinstance(step, Call | Prompt):
                raise ConfigurationError(f"a flow's steps are Call and Prompt, not {step!r}")
            name = step.name or (step.tool if isinstance(step, Call) else f"prompt{number}")
            if name in self._steps:
                raise ConfigurationError(f"two steps are named {name!r}; give one a name=")
            for used in placeholders(_template(step)):
                reference = output_reference(used)
                if used.startswith("steps.") and not (reference and reference[0] in self._steps):
                    raise ConfigurationError(
                        f"step {name!r} uses ${{{used}}}, which is no earlier step's output"
                    )
            self._steps[name] = step
            if isinstance(step, Prompt) and step.model:
                self._models[name] = resolve_model(step.model)
        if not steps:
            raise ConfigurationError("a flow needs a step")
        self.resources: Sequence[Model] = tuple(self._models.values())

    def open_arguments(self, tool: str) -> tuple[str, ...]:
        """Those that every step which calls the tool leaves wholly to the flow's caller."""
        steps = [s for s in self._steps.values() if isinstance(s, Call) and s.tool == tool]
        names = [{k for k, v in _template(step).items() if _is_callers(v)} for step in steps]
        return tuple(sorted(set.intersection(*names))) if names else ()

    async def __call__(self, ctx: Context) -> str:
        self._check(ctx)
        outputs: dict[str, Any] = {}
        for name, step in self._steps.items():
            with ctx.branch(f"step {name}") as scope:
                outputs[name] = await self._output(scope, name, step, outputs)
        return as_text(outputs[name])

    async def _output(self, ctx: Context, name: str, step: Call | Prompt, outputs: Json) -> Any:
        try:
            filled = fill(_template(step), partial(_lookup, ctx, outputs))
            if isinstance(step, Call) and callable(step.arguments):
                filled = dict(step.arguments(ctx, outputs))
        except ValueError as error:
            raise Stop("tool_failed", f"Step {name}: {error}", status="failed") from None
        if isinstance(step, Call):
            return await _value(ctx, ToolCall(name=step.tool, arguments=filled))
        is_last = len(outputs) == len(self._steps) - 1
        with ctx.subtask(as_text(filled), in_conversation=True, final=is_last) as asker:
            thought = await think(
                asker, asker.history, use_tools=False, model=self._models.get(name)
            )
        return thought.text

    def _check(self, ctx: Context) -> None:
        """Before the first step, so that a flow which cannot finish changes nothing."""
        for name, step in self._steps.items():
            try:
                if isinstance(step, Call) and step.tool not in ctx.tools:
                    raise ValueError(f"the agent lacks the tool {step.tool!r}")
                fill(_template(step), partial(_lookup, ctx, None))
            except ValueError as error:
                raise ConfigurationError(f"step {name!r}: {error}") from None


def _lookup(ctx: Context, outputs: Json | None, name: str) -> Any:
    if outputs is not None and (reference := output_reference(name)):
        return output_at(outputs[reference[0]], reference[1])
    if name.startswith("parameters."):
        return ctx.parameters[name.removeprefix("parameters.")]
    return ctx.task if name == "task" else LITERAL


async def _value(ctx: Context, call: ToolCall) -> Any:
    """A call's value, where the work cannot go on without it. A held write gives its old one."""
    seen = await ctx.ask(Act(call=call))
    if seen.status == "held" and seen.earlier and not seen.earlier.is_error:
        return seen.earlier.value
    if seen.is_error:
        reason: Any = "refused" if seen.status in ("denied", "refused") else "tool_failed"
        raise Stop(reason, f"{call.name} did not succeed: {seen.content}", status="failed")
    return seen.value
