"""The work that a plan's revisions have finished."""

from __future__ import annotations

from collections.abc import Iterable
from typing import Any

from fourfold.history import Media, ToolCall
from fourfold.messages import Observation, PlanStep
from fourfold.plans import output_at, output_reference
from fourfold.runtime.turns.paging import shown
from fourfold.state.wording import describe_call
from fourfold.templates import LITERAL


class Board:
    def __init__(self, result_chars: int | None) -> None:
        self._result_chars = result_chars
        self.finished: dict[str, PlanStep] = {}
        self.outcomes: dict[str, Observation] = {}
        self.started = 0
        self._held: list[ToolCall] = []

    def close(self, steps: Iterable[PlanStep]) -> None:
        """End a revision. Its steps are kept in the order written, whichever finished first."""
        self._held = []
        for step in steps:
            if (seen := self.outcomes.get(step.step_id)) and not seen.is_error:
                self.finished[step.step_id] = step
            elif self.outcomes.pop(step.step_id, None) and seen and seen.status == "held":
                self._held.append(seen.call)

    def was_held(self, call: ToolCall) -> bool:
        """The planner was told that this write is old, and has planned it again all the same."""
        return any((h.name, h.arguments) == (call.name, call.arguments) for h in self._held)

    def lookup(self, name: str) -> Any:
        if (reference := output_reference(name)) is None:
            return LITERAL
        return output_at(self.outcomes[reference[0]].value, reference[1])

    def results(self, names: Iterable[str]) -> tuple[str, tuple[Media, ...]]:
        """The results of these steps, as a model is shown them."""
        outcomes = {name: self.outcomes[name] for name in names}
        texts = shown(list(outcomes.values()), self._result_chars)
        lines = [
            f"[{name}] {describe_call(seen.call) if seen.effect else seen.call.name}\n{text}"
            for (name, seen), text in zip(outcomes.items(), texts, strict=True)
        ]
        return "\n\n".join(lines), tuple(m for seen in outcomes.values() for m in seen.media)
