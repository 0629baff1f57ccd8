"""The one account of a run. Live, resumed or finished, it is the fold of the journal's entries."""

from __future__ import annotations

from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass, field
from itertools import pairwise
from typing import Any

from fourfold.messages import (
    ActionEnded,
    ActionStarted,
    Approval,
    Briefing,
    Cleared,
    Decided,
    Event,
    Halted,
    Inherited,
    Meta,
    Noted,
    Observation,
    Received,
    RunEnded,
    RunEntered,
    Summary,
    Suspended,
)
from fourfold.messages.base import ancestors
from fourfold.models.base import Usage
from fourfold.state.approvals import Approvals
from fourfold.state.budget import Spending
from fourfold.state.guard import Tally
from fourfold.state.writes import Writes
from fourfold.support.values import Json


@dataclass
class RunState:
    """Only `apply` changes it, and that uses no I/O, clock or setting."""

    writes: Writes = field(default_factory=Writes)
    approvals: Approvals = field(default_factory=Approvals)
    tally: Tally = field(default_factory=Tally)
    spending: dict[str, Spending] = field(default_factory=lambda: {"": Spending()})
    """The run's under "", and each sub-agent's under its path."""
    unanswered: dict[str, ActionStarted] = field(default_factory=dict)
    """By path: the calls that reached their tool, and of which the model has not been told."""
    messages: list[str] = field(default_factory=list)
    """What the user has sent into the run."""
    slots: int = 0
    limits: Json | None = None
    """As the latest resume that was given some set them."""
    turn: int = 0
    """Rises with each reply that is no observation: the asker has had time to think."""
    seconds: float = 0
    """Working time, without the gaps in which no process had the run."""
    crashes: int = 0
    """How often it was entered since its last reply, and not left in good order."""
    forgiven: int = 0
    """How many of those a person knew of when they revived it."""
    trace: str = ""
    _format: int = 1
    _is_suspect: bool = False
    _clock: float = 0

    @staticmethod
    def of(entries: Iterable[Event]) -> RunState:
        state = RunState()
        for entry in entries:
            state.apply(entry)
        return state

    @property
    def usage(self) -> Usage:
        return self.spending[""].usage

    def tools_begun(self, path: str) -> set[str]:
        """By a request that has no reply yet. An interceptor can make it call several."""
        starts = [self.unanswered.get(path), *[action.start for action in self.writes.at(path)]]
        return {start.call.name for start in starts if start}

    def apply(self, entry: Event) -> None:
        meta = entry.meta
        if self._clock and meta.at and not isinstance(entry, RunEntered):
            self.seconds += max(0, meta.at - self._clock)
            self._clock = meta.at
        if meta.usage:
            for spending in self._payers(meta):
                spending.usage += meta.usage
        if meta.digest:
            if meta.actor:
                self.crashes, self.forgiven, self._is_suspect = 0, 0, False
                if not isinstance(entry, Observation | Noted):
                    self.turn += 1
                    if not isinstance(entry, Halted):  # Nobody has thought about anything.
                        self.writes.next_turn(meta.attempt)
            self.unanswered.pop(meta.path, None)
            if self.approvals.unreached:
                self.approvals.reach(meta.path)
        if step := _STEPS.get(type(entry)):
            step(self, entry)

    def _payers(self, meta: Meta) -> Iterator[Spending]:
        yield self.spending[""]
        for path in ancestors(meta.path) if meta.agent else ():
            if path in self.spending:
                yield self.spending[path]

    def _entered(self, entry: RunEntered) -> None:
        self._format, self._clock = entry.format, entry.meta.at
        self.trace, self.limits = entry.trace or self.trace, entry.limits or self.limits
        self.forgiven = self.crashes if entry.revived else self.forgiven
        self._is_suspect = entry.format > 1  # Format 1 does not tell a deploy from a crash.
        self.crashes += self._is_suspect
        self.approvals.pending = []
        self.writes.interrupt()

    def _briefed(self, entry: Briefing) -> None:
        self.spending.setdefault(next(ancestors(entry.meta.path), ""), Spending(self.seconds))

    def _started(self, entry: ActionStarted) -> None:
        self.unanswered[entry.meta.path] = entry
        self.approvals.begin(entry.meta.path, entry.call.name)
        if entry.effect == "read":
            return
        if self._format == 1:  # It does not record that a person said "it did not happen".
            self.writes.end(ActionEnded(key=entry.key, outcome="failed"))
        around = pairwise((entry.meta.path, *ancestors(entry.meta.path)))
        self.writes.start(entry, next((p for p, outer in around if outer in self.unanswered), ""))

    def _acted(self, entry: ActionEnded) -> None:
        self.writes.end(entry)

    def _observed(self, entry: Observation) -> None:
        if not entry.meta.digest:  # Published by a user's code, and no reply to a call.
            return
        for spending in self._payers(entry.meta):
            spending.tool_calls += 1
        if self._format == 1:
            self.writes.end_by_observation(entry)
        if self.writes.actions:
            self.writes.observe(entry)
        if entry.key:
            self.tally.record(entry, self.turn)

    def _shortened(self, entry: Cleared | Summary) -> None:
        if isinstance(entry, Cleared) or entry.text:
            self.tally.forget_reads()

    def _inherited(self, entry: Inherited) -> None:
        self.writes.inherit(entry.actions)

    def _received(self, entry: Received) -> None:
        self.messages.append(entry.text)
        self.slots = entry.slot + 1

    def _asked(self, entry: Approval) -> None:
        self.approvals.ask(entry)
        if entry.kind == "unknown_outcome":
            self.writes.mark_waiting(entry.meta.path)

    def _decided(self, entry: Decided) -> None:
        self.approvals.decided[entry.id] = entry
        if entry.arguments is not None and (question := self.approvals.asked.get(entry.id)):
            self.unanswered.pop(question.meta.path, None)  # It was begun for another call.

    def _ended(self, entry: RunEnded) -> None:
        self.spending[""].usage = entry.usage  # In format 1 it alone has what was cut short.
        self._left(entry)

    def _left(self, _: Event) -> None:
        self.crashes -= self._is_suspect
        self._is_suspect = False
        self.writes.interrupt()


_STEPS: dict[type, Callable[[RunState, Any], None]] = {
    RunEntered: RunState._entered,
    Briefing: RunState._briefed,
    ActionStarted: RunState._started,
    ActionEnded: RunState._acted,
    Observation: RunState._observed,
    Cleared: RunState._shortened,
    Summary: RunState._shortened,
    Inherited: RunState._inherited,
    Received: RunState._received,
    Approval: RunState._asked,
    Decided: RunState._decided,
    RunEnded: RunState._ended,
    Suspended: RunState._left,
}
