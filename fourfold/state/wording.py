"""A run's calls, in words for a model or a person."""

from __future__ import annotations

from collections.abc import Sequence

from fourfold.history import ToolCall
from fourfold.messages import ActionStarted, Event, Observation, Reason
from fourfold.state.writes import Action, Writes
from fourfold.support.values import Json, canonical, shorten


def without_prompts(call: ToolCall) -> ToolCall:
    """A call without an id is a flow's and not a model's, so its prompts are the operator's."""
    return call if call.id else call.but(arguments=masked(call.arguments, "prompt"))


def masked(arguments: Json, ending: str) -> Json:
    return {k: "(not shown)" if k.endswith(ending) else v for k, v in arguments.items()}


def describe_call(call: ToolCall, limit: int = 300) -> str:
    return f"{call.name}({shorten(canonical(without_prompts(call).arguments), limit)})"


def is_report(reason: Reason, detail: str, output: str) -> bool:
    """Where a run has no partial answer, its output is a report that quotes failed calls."""
    return reason in ("tool_failed", "plan_failed") or bool(detail and output.startswith(detail))


def work_so_far(events: Sequence[Event], last: int = 20) -> str:
    """The latest calls and what came of them, a line each."""
    results = {event.meta.path: event for event in events if isinstance(event, Observation)}
    calls = {event.meta.path: event.call for event in events if isinstance(event, ActionStarted)}
    lines = [f"({len(calls) - last} earlier calls)"] if len(calls) > last else []
    for path, call in list(calls.items())[-last:]:
        outcome = "interrupted, outcome unknown"
        if seen := results.get(path):
            outcome = "failed: " * seen.is_error + shorten(" ".join(seen.text.split()), 300)
        lines.append(f"- {describe_call(call)} -> {outcome}")
    return "\n".join(lines)


def changes_made(writes: Writes, within: str = "", last: int = 100) -> str:
    """The writes at or below a path, worded for a model that must not make them again."""
    lines = [
        f"- {describe_call(action.start.asked or action.start.call)} -> {_outcome(action)}"
        for action in list(writes.within(within))[-last:]
    ]
    head = "These calls have already been made. Do not make the same change again:"
    return "\n".join([head, *lines]) if lines else ""


def _outcome(action: Action) -> str:
    if action.outcome != "ok":
        return "outcome unknown"
    told = action.told
    return shorten("\n\n".join((told.text, *told.notes)), 200) if told else "applied"
