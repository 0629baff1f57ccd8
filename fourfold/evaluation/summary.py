"""The figures of an evaluation. No I/O."""

from __future__ import annotations

import math
from array import array
from collections import Counter
from collections.abc import Sequence
from dataclasses import asdict, dataclass, field
from typing import Literal

from fourfold.messages import Event
from fourfold.models import Usage
from fourfold.state.fold import RunState
from fourfold.support.values import Json

MAX_FAILURES = 1000
"""Listed for each agent. All of them are counted."""
_Z = 1.959964  # 95%
Kind = Literal["solved", "wrong", "incomplete", "error", "skipped"]


@dataclass(frozen=True, slots=True)
class Outcome:
    """What one agent made of one task. Its texts are shortened."""

    position: int
    """From 1."""
    run_id: str
    kind: Kind
    task: str
    expected: str
    answer: str = ""
    detail: str = ""


@dataclass
class Summary:
    """One agent's figures. Errors and skipped tasks say nothing about the agent, so they are left
    out of success and latency; what they spent is counted."""

    name: str
    counts: Counter[Kind] = field(default_factory=Counter)
    reused: int = 0
    """Runs that had already finished in the store."""
    usage: Usage = field(default_factory=Usage)
    judge_usage: Usage = field(default_factory=Usage)
    stopped: str = ""
    """Why tasks were skipped."""
    failures: list[Outcome] = field(default_factory=list)
    seconds: array[float] = field(default_factory=lambda: array("d"), repr=False)

    def add(self, outcome: Outcome, events: Sequence[Event]) -> None:
        self.counts[outcome.kind] += 1
        state = RunState.of(events)
        self.usage += state.usage
        if outcome.kind in ("solved", "wrong", "incomplete"):
            self.seconds.append(state.seconds)
        if outcome.kind not in ("solved", "skipped") and len(self.failures) < MAX_FAILURES:
            self.failures.append(outcome)

    @property
    def scored(self) -> int:
        return len(self.seconds)

    @property
    def success(self) -> float | None:
        return self.counts["solved"] / self.scored if self.scored else None

    @property
    def interval(self) -> tuple[float, float] | None:
        """Wilson's, at 95%."""
        if (p := self.success) is None:
            return None
        n, spread = self.scored, _Z**2 / self.scored
        middle, half = p + spread / 2, _Z * math.sqrt((p * (1 - p) + spread / 4) / n)
        low, high = (middle - half) / (1 + spread), (middle + half) / (1 + spread)
        return 0.0 if p == 0 else low, 1.0 if p == 1 else high

    def latency(self, percent: int) -> float | None:
        """The nearest-rank percentile, in seconds."""
        rank = math.ceil(self.scored * percent / 100)
        return sorted(self.seconds)[rank - 1] if self.scored else None

    @property
    def tokens(self) -> int:
        return self.usage.input_tokens + self.usage.output_tokens

    def per_solved(self, total: float | None) -> float | None:
        solved = self.counts["solved"]
        return total / solved if solved and total is not None else None

    def to_dict(self) -> Json:
        return {
            "name": self.name,
            "success": self.success,
            "interval": self.interval,
            "scored": self.scored,
            "solved": self.counts["solved"],
            "wrong": self.counts["wrong"],
            "incomplete": self.counts["incomplete"],
            "errors": self.counts["error"],
            "skipped": self.counts["skipped"],
            "reused": self.reused,
            "stopped": self.stopped or None,
            "latency": {f"p{percent}": self.latency(percent) for percent in (50, 95, 99)},
            "model_calls": self.usage.requests,
            "tokens": self.tokens,
            "cost": self.usage.cost,
            "judge_cost": self.judge_usage.cost,
            "model_calls_per_solved": self.per_solved(self.usage.requests),
            "tokens_per_solved": self.per_solved(self.tokens),
            "cost_per_solved": self.per_solved(self.usage.cost),
            "failures": [asdict(failure) for failure in self.failures],
        }


@dataclass
class Report:
    tasks: int
    scorer: str
    results: list[Summary]

    @property
    def cost(self) -> float | None:
        """Of every run and verdict, the reused ones too. None if any price is unknown."""
        return sum((found.usage + found.judge_usage for found in self.results), Usage()).cost

    @property
    def complete(self) -> bool:
        """Every agent was scored on every task."""
        return all(found.scored == self.tasks for found in self.results)

    def to_dict(self) -> Json:
        head = {name: getattr(self, name) for name in ("tasks", "scorer", "complete", "cost")}
        return head | {"results": [found.to_dict() for found in self.results]}
