"""What no client sees of any run: the system prompt, the server's records, and the text of
exceptions, which names addresses and worse. The journal keeps all of it."""

from __future__ import annotations

from dataclasses import replace
from typing import Any

from fourfold.messages import (
    ActionStarted,
    Approval,
    Briefing,
    Cleared,
    Decided,
    Event,
    Halted,
    Inherited,
    Noted,
    Observation,
    RunEnded,
    RunStarted,
    SearchTree,
    StepChanged,
    TextDelta,
    Thought,
    Verdict,
)
from fourfold.runtime.runs.crashes import SET_ASIDE
from fourfold.service.refusals import HttpError
from fourfold.state.result import EventT, Result
from fourfold.state.wording import is_report, masked, without_prompts
from fourfold.support.values import Json

_MODELS_MISTAKES = ("", "unknown_tool", "invalid_arguments")
_UNSEEN = "system_prompt"
_FAILURES = {
    "error": "The run failed.",
    "tool_failed": "A tool failed.",
    "plan_failed": "The plan failed.",
    "verification": "The answer did not pass its check.",
}


def for_client(event: EventT) -> EventT:
    changes = _changes(event)
    return event.model_copy(update=changes) if changes else event


def result_for_client(result: Result[Any]) -> Result[Any]:
    events = [for_client(event) for event in result.events]
    return replace(result, events=events, **_ending(result))


def with_unseen(edit: Json, approval: Approval) -> Json:
    """A client's arguments for a call, with those that it was not shown as they were."""
    shown = masked(approval.arguments, _UNSEEN)
    unseen = {name: value for name, value in approval.arguments.items() if shown[name] != value}
    if changed := [name for name in unseen if edit.get(name, shown[name]) != shown[name]]:
        raise HttpError(400, f"{changed[0]} is not shown, so it cannot be changed.")
    return edit | unseen


def _changes(event: Event) -> dict[str, Any]:
    match event:
        case Briefing():
            return {"system": "", "limits": None}
        case ActionStarted():
            return {
                "meaning": "",
                "call": without_prompts(event.call),
                "asked": event.asked and without_prompts(event.asked),
            }
        case Approval() | Decided():
            return {"arguments": event.arguments and masked(event.arguments, _UNSEEN)}
        case Cleared():
            return {"earlier": ()}
        case Inherited():
            return {"actions": ()}
        case RunStarted():
            return {"history": (), "parameters": {}, "media": (), "setup": None}
        case TextDelta(is_report=True):
            return {"text": ""}
        case Thought():
            return {"origin": "", "native": None}
        case Observation():
            text = event.text
            if event.error_type not in _MODELS_MISTAKES:
                text = f"The call failed with {event.error_type}."
            return {"call": without_prompts(event.call), "text": text, "notes": (), "earlier": None}
        case Verdict(conclusive=False):
            return {"reason": "The check could not be made."}
        case StepChanged(status="failed"):
            return {"output": ""}
        case SearchTree():
            return {"nodes": tuple(n.model_copy(update={"observation": ""}) for n in event.nodes)}
        case Noted():
            return {"value": None}
        case Halted() | RunEnded():
            return _ending(event)
    return {}


def _ending(end: Halted | RunEnded | Result[Any]) -> dict[str, Any]:
    if end.status == "completed" or end.detail == SET_ASIDE:
        return {}
    detail = _FAILURES.get(end.reason, end.detail)
    quotes_calls = is_report(end.reason, end.detail, end.output)
    return {"detail": detail, "output": detail if quotes_calls else end.output}
