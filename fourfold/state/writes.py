"""What a run has changed, or may have changed."""

from __future__ import annotations

from bisect import insort
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field
from itertools import takewhile
from operator import attrgetter
from typing import Literal, NamedTuple

from fourfold.messages import ActionEnded, ActionStarted, Observation, Outcome, Verification
from fourfold.messages.base import ancestors, is_within
from fourfold.support.values import Json, digest


@dataclass(frozen=True)
class Write:
    """A call of a tool that declares a change."""

    tool: str
    arguments: Json
    outcome: Literal["ok", "failed", "unknown"]
    verification: Verification


class Told(NamedTuple):
    """A result that a model was given. A run keeps one for each write, so it is kept small."""

    text: str
    is_json: bool
    notes: tuple[str, ...]


@dataclass(slots=True)
class Action:
    """One start of a call that may change something."""

    start: ActionStarted
    outcome: Outcome | Literal["running"] = "running"
    verification: Verification | None = None
    told: Told | None = None
    """None unless the model was told that it succeeded."""
    is_inherited: bool = False
    """An earlier turn of the conversation made it."""
    scope: str = ""
    """The path of the work that another call began and that made this one: a sub-agent's, say."""
    round: int = 0
    """How many identical calls had succeeded before it. One round has one idempotency key."""
    held: dict[str, int] = field(default_factory=dict)
    """By attempt: the turn in which a request to repeat it was last held."""

    @property
    def may_have_happened(self) -> bool:
        return self.outcome not in ("failed", "not_run")


@dataclass
class Writes:
    actions: list[Action] = field(default_factory=list)
    """In order. It only grows."""
    _by_key: dict[str, list[Action]] = field(default_factory=dict)
    _by_path: dict[str, list[Action]] = field(default_factory=dict)
    _running: dict[str, Action] = field(default_factory=dict)
    _successes: dict[str, int] = field(default_factory=dict)
    _latest: dict[tuple[str, bool], str] = field(default_factory=dict)
    """The latest write of each attempt: of any tool, and of one that declares its effect."""
    _changed: dict[str, int] = field(default_factory=dict)
    """The number of the latest new change by each attempt, or by one inside it."""
    _turns: dict[str, int] = field(default_factory=dict)
    _waited: set[str] = field(default_factory=set)

    def next_turn(self, attempt: str) -> None:
        """The attempt has had time to think about what it was told."""
        self._turns[attempt] = self._turns.get(attempt, 0) + 1

    def mark_waiting(self, path: str) -> None:
        """A request waits to hear how a write ended, so it was made without knowing."""
        self._waited.add(path)

    def _hold(self, action: Action, attempt: str) -> None:
        action.held[attempt] = self._turns.get(attempt, 0)

    def start(self, start: ActionStarted, scope: str) -> None:
        action = Action(start, scope=scope, round=self._successes.get(start.key, 0))
        for own in self.at(start.meta.path):
            if own.start.key == start.key and own.outcome == "unknown":
                action.round = own.round  # Also if another branch's call has succeeded since.
        self._add(action)
        self._by_path.setdefault(start.meta.path, []).append(action)
        self._running[start.key] = action

    def inherit(self, starts: Sequence[ActionStarted]) -> None:
        for start in starts:
            self._add(Action(start, "unknown", is_inherited=True))

    def _add(self, action: Action) -> None:
        self.actions.append(action)
        insort(self._by_key.setdefault(action.start.key, []), action, key=attrgetter("round"))

    def end(self, end: ActionEnded) -> None:
        key, attempt = end.key, end.meta.attempt
        if (action := self._running.pop(key, None) or self.doubt(key)) is None:
            return
        action.outcome, action.verification = end.outcome, end.verification
        if end.outcome != "ok":
            return
        if end.verification != "failed":
            self._successes[key] = max(self._successes.get(key, 0), action.round + 1)
        if action.start.declared and not (action.is_inherited or action.round):
            for outer in (attempt, *ancestors(attempt), ""):
                self._changed[outer] = action.start.seq
        if action.is_inherited:  # The model hears of it now, as it would of a held write.
            self._hold(action, attempt)
        elif action.start.effect == "write":
            self._latest[attempt, False] = self._latest[attempt, action.start.declared] = key

    def end_by_observation(self, seen: Observation) -> None:
        """In format 1 an observation is the only word of how a call ended."""
        started = self.at(seen.meta.path)
        key = started[-1].start.key if started else seen.key
        outcome: Outcome = "ok" if seen.status == "ok" else "unknown"
        if seen.status == "failed":
            outcome = "not_run" if seen.error_type == "invalid_arguments" else "failed"
        if not started and outcome == "ok" and seen.effect == "write":  # An earlier turn's.
            self.inherit([ActionStarted(call=seen.call, key=key, effect="write")])
        elif not started:
            return
        ended = ActionEnded(key=key, outcome=outcome, verification=seen.verification)
        self.end(ended.but(meta=seen.meta))

    def observe(self, seen: Observation) -> None:
        for action in self.at(seen.meta.path):
            action.told = Told(seen.text, seen.is_json, seen.notes) if seen.status == "ok" else None
        if seen.status == "held" and (applied := self.applied(seen.key)):
            self._hold(applied, seen.meta.attempt)

    def interrupt(self) -> None:
        """The run ended or was entered again, so nothing that it had started will report."""
        while self._running:
            self._running.popitem()[1].outcome = "unknown"

    def at(self, path: str) -> Sequence[Action]:
        return self._by_path.get(path, ())

    def of(self, key: str) -> Sequence[Action]:
        return self._by_key.get(key, ())

    def within(self, path: str) -> Iterator[Action]:
        """This run's own actions at or below a path that may have changed something."""
        for action in self._counted():
            if action.may_have_happened and is_within(action.start.meta.path, path):
                yield action

    def _counted(self) -> Iterator[Action]:
        """A call that was started again in its place, without having succeeded, counts once."""
        for action in self.actions:
            if action.is_inherited or action.outcome == "not_run":
                continue
            here = self.at(action.start.meta.path)
            place = next(index for index, other in enumerate(here) if other is action)
            later = [a for a in here[place + 1 :] if a.start.call == action.start.call]
            if action.may_have_happened:
                later = [a for a in later if a.may_have_happened]
            if action.outcome == "ok" or not later:
                yield action

    def declared(self) -> list[Write]:
        return [
            Write(
                action.start.call.name,
                action.start.call.arguments,
                action.outcome if action.outcome in ("ok", "failed") else "unknown",
                action.verification or "unverified",
            )
            for action in self._counted()
            if action.start.declared
        ]

    def _latest_first(self, key: str) -> Iterator[Action]:
        """The starts that may have changed something. That leaves out a retry whose idempotency
        key has succeeded in another request."""
        successes = self._successes.get(key, 0)
        for action in reversed(self.of(key)):
            if action.outcome == "ok" or (action.may_have_happened and action.round >= successes):
                yield action

    def doubt(self, key: str) -> Action | None:
        """The start of this call whose outcome is not known, unless a later one succeeded."""
        action = next(self._latest_first(key), None)
        return action if action and action.outcome != "ok" else None

    def open(self, key: str) -> list[Action]:
        """All such starts, in order: one for each meaning that the call has had."""
        found: dict[str, Action] = {}
        for action in takewhile(lambda action: action.outcome != "ok", self._latest_first(key)):
            found.setdefault(action.start.meaning, action)
        return list(reversed(found.values()))

    def doubts(self) -> list[Action]:
        return [action for key in self._by_key for action in self.open(key)]

    def applied(self, key: str) -> Action | None:
        action = next(self._latest_first(key), None)
        return action if action and action.outcome == "ok" else None

    def to_hold(self, key: str, path: str, attempt: str) -> Action | None:
        """The applied write that this call would repeat, unless the asker knows of it."""
        earlier = self.applied(key)
        if earlier is None or earlier.start.effect != "write" or earlier in self.at(path):
            return None
        for awaited in self.of(key) if path in self._waited else ():
            if awaited.is_inherited and awaited.outcome == "ok":
                return awaited
        if attempt in earlier.held and earlier.held[attempt] < self._turns.get(attempt, 0):
            return None
        if earlier.verification == "failed" or not earlier.told:
            return earlier
        # Only the asker's own writes count: charge, then email, must not free the charge. Nor may
        # an undeclared function, which is often a mere lookup, free a declared write.
        overtaken = self._latest.get((attempt, earlier.start.declared), key) != key
        if not (earlier.start.declared or is_within(earlier.start.meta.attempt, attempt)):
            overtaken |= (
                self._changed.get(attempt, 0) > earlier.start.seq
            )  # As tests after an edit.
        return None if overtaken or earlier.start.meta.attempt == attempt else earlier

    def idempotency_key(self, salt: str, key: str, of: Action | None = None) -> str:
        """Of one start, by default the one that is running. It is the same until the call
        succeeds, also from one turn to the next."""
        action, actions = of or self._running.get(key), self.of(key)
        successes = action.round if action else self._successes.get(key, 0)
        inherited = actions[0].start.idempotency_key if actions and not successes else ""
        return inherited or digest(salt, key, str(successes))
