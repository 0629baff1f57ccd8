"""Reflexion (Shinn et al., 2023): attempt, verify, reflect, and try again with the lessons."""

from __future__ import annotations

from dataclasses import dataclass, field
from typing import Any, ClassVar

from fourfold.errors import ConfigurationError
from fourfold.messages import Reflect, Verdict, Verify
from fourfold.runtime.boundary.stops import Stop
from fourfold.runtime.context import Context
from fourfold.runtime.turns.answering import Strategy
from fourfold.runtime.turns.record import record
from fourfold.strategies.react import ReAct
from fourfold.strategies.settings import at_least
from fourfold.support.values import shorten
from fourfold.templates import as_text


@dataclass(frozen=True)
class Reflexion:
    name: ClassVar[str] = "reflexion"
    verifies: ClassVar[bool] = True
    inner: Strategy = field(default_factory=ReAct)
    """Makes each attempt."""
    trials: int = 3
    memory: int = 3
    """How many of the latest lessons an attempt is shown."""

    def __post_init__(self) -> None:
        at_least(self, trials=1, memory=1)
        if not callable(self.inner):
            raise ConfigurationError("Reflexion takes a strategy object, such as PlanExecute()")

    def __getattr__(self, name: str) -> Any:
        """What the inner strategy needs of the agent, this one needs too."""
        if name in ("asks", "actors", "resources", "check_tools", "restore", "goes_on"):
            return getattr(self.inner, name)
        raise AttributeError(name)

    async def __call__(self, ctx: Context) -> str:
        lessons: list[str] = []
        attempts: list[tuple[float, str]] = []
        advice = ""
        try:
            for number in range(1, self.trials + 1):
                with await ctx.attempt(f"trial {number}", advice) as trial:
                    answer, verdict = await self._try(trial, attempts)
                    if verdict.passed:
                        return answer
                    if number == self.trials:
                        break
                    work = (await record(trial, only_here=True)).text
                    problem = verdict.reason or "The answer did not pass the check."
                    lesson = await trial.ask(
                        Reflect(task=ctx.task, trajectory=work, problem=problem)
                    )
                lessons.append(lesson.text)
                advice = _advice(lessons[-self.memory :], answer)
        except Stop as stop:
            stop.output = _best(attempts) or stop.output
            raise
        detail = f"None of {self.trials} trials passed verification. {verdict.reason}".strip()
        raise Stop("verification", detail, output=_best(attempts), status="failed")

    async def _try(self, trial: Context, attempts: list[tuple[float, str]]) -> tuple[str, Verdict]:
        try:
            answer = as_text(await self.inner(trial))
        except Stop as stop:
            if stop.final:
                raise
            attempts.append((-1, stop.output))
            return stop.output, Verdict(passed=False, reason=stop.detail)
        attempts.append((0, answer))  # It counts even if no budget is left to judge it.
        work = (await record(trial, only_here=True)).text
        verdict = await trial.ask(Verify(task=trial.task, answer=answer, trajectory=work))
        attempts[-1] = (verdict.score or 0, answer)
        return answer, verdict


def _advice(lessons: list[str], answer: str) -> str:
    last = f"Your last answer was not accepted:\n{shorten(answer, 8000)}\n\n" if answer else ""
    return f"{last}Try again. Lessons from earlier attempts:\n" + "\n".join(
        f"- {x}" for x in lessons
    )


def _best(attempts: list[tuple[float, str]]) -> str:
    """The highest score, and of equals the latest."""
    return max(reversed(attempts), key=lambda attempt: attempt[0], default=(0, ""))[1]
