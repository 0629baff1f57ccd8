"""What a model is told in place of a write that is not made again."""

from __future__ import annotations

from fourfold.history import ToolCall
from fourfold.messages import Observation
from fourfold.state.writes import Action
from fourfold.support.values import shorten


def result_of(call: ToolCall, earlier: Action) -> Observation:
    """As far as the run still has it."""
    told = earlier.told
    lost = "The call was applied, but it was interrupted and its result is lost."
    return Observation(
        call=call,
        text=told.text if told else lost,
        is_json=bool(told and told.is_json),
        verification=earlier.verification,
    )


def in_doubt(call: ToolCall) -> Observation:
    text = (
        "Not run: an identical call was interrupted and may have been applied. "
        "Read the current state, or report that a person must check."
    )
    return Observation(call=call, status="refused", text=text)


def held(call: ToolCall, earlier: Action) -> Observation:
    why = "already succeeded in an earlier attempt"
    if earlier.verification == "failed":
        why = "already ran, although its check failed"
    result = f" Its old result: {shorten(earlier.told.text, 2000)}" if earlier.told else ""
    text = (
        f"Not run: this exact call {why}.{result}\n"
        "If it really must run again, ask for it once more and it will."
    )
    return Observation(call=call, status="held", text=text, earlier=result_of(call, earlier))
