"""Scores and lessons each cost a request, so a search buys them only while they pay. No I/O."""

from __future__ import annotations

from dataclasses import dataclass, field

from fourfold.history import History, UserMessage
from fourfold.messages import Verdict
from fourfold.runtime.context import Context
from fourfold.runtime.turns.compaction import transcript
from fourfold.strategies.lats.tree import DEAD_END, Node
from fourfold.support.values import shorten

_HEADING = "Lessons from failed attempts:\n"
_SHOWN = 3
_FEWEST_SCORES = 3
_MOST_DEAD_ENDS = 20


@dataclass
class Scores:
    """A score pays by ruling a step out, so that the rest of that path is never sampled."""

    pay: bool
    _given: int = 0
    _let_through: int = 0

    def apply_below(self, node: Node) -> bool:
        """On a path that they have ruled out, there is nothing more for them to say."""
        return self.pay and not node.is_ruled_out

    def add(self, verdict: Verdict) -> float:
        score = float(verdict.passed) if verdict.score is None else verdict.score
        score = score if verdict.conclusive else Node.score
        self._given += 1
        self._let_through += score >= DEAD_END
        return score

    def review(self, failed: Node) -> None:
        """Give up on scores that missed a failure and rule little out, or that rule all out."""
        is_missed = self._given >= _FEWEST_SCORES and not failed.is_ruled_out
        if is_missed and self._let_through > self._given / 4:
            self.pay = False
        if self._given >= _MOST_DEAD_ENDS and not self._let_through:
            self.pay = False


@dataclass
class Lessons:
    """What failed and why is free to tell. The reflector's advice is not."""

    patience: int
    """After this many samples in a row that bring nothing new, the search is stuck."""
    _repeats: int = 0
    _problems: set[str] = field(default_factory=set)
    _failures: list[str] = field(default_factory=list)
    _advice: list[str] = field(default_factory=list)

    def count(self, *, is_repeat: bool) -> None:
        self._repeats = self._repeats + 1 if is_repeat else 0

    def note(self, failed: Node) -> None:
        self._failures.append(_about(failed, shorten(_problem(failed), 2000)))

    def worth_asking_about(self, failed: Node) -> str:
        """The problem, if it is one of the first few kinds or the search is stuck."""
        is_news = _problem(failed) not in self._problems and len(self._problems) < _SHOWN
        return _problem(failed) if is_news or self._repeats >= self.patience else ""

    def learn(self, failed: Node, advice: str) -> None:
        self._repeats = 0
        self._problems.add(_problem(failed))
        self._advice.append(_about(failed, advice))

    def shown(self) -> tuple[str, ...]:
        return tuple(dict.fromkeys([*self._failures[-_SHOWN:], *self._advice[-_SHOWN:]]))

    def added_to(self, node: Node) -> tuple[History, frozenset[str]]:
        """The node's history with the lessons that it lacks, and all that it then has."""
        new = [lesson for lesson in self.shown() if lesson not in node.advice]
        history = node.history.fork(_HEADING + "\n".join(new)) if new else node.history
        return history, node.advice.union(new)


def work_on(node: Node, ctx: Context) -> str:
    """The node's own path, as the agent saw it. A role is given the brief anyway."""
    brief = set(map(id, ctx.brief()))
    return transcript(m for m in node.history if id(m) not in brief and not _is_lessons(m))


def _is_lessons(message: object) -> bool:
    match message:
        case UserMessage(by="runtime", text=text):
            return text.startswith(_HEADING)
    return False


def _problem(failed: Node) -> str:
    plain = "This path led to no answer." if failed.answer is None else "The answer was wrong."
    return failed.problem or plain


def _about(node: Node, text: str) -> str:
    return f"- {' > '.join(shorten(step.action, 200) for step in node.path()[1:])}: {text}"
