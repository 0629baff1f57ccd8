"""Runs every task with every agent, and reuses what the store already has."""

from __future__ import annotations

import asyncio
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from contextlib import AsyncExitStack
from dataclasses import dataclass, field
from typing import Any

from fourfold.agent import Agent
from fourfold.errors import ConfigurationError, FourfoldError, ModelError, StoreError
from fourfold.evaluation.identity import fingerprint
from fourfold.evaluation.numbers import as_number
from fourfold.evaluation.scorers import NAMED, Grade, Judge, Scorer, numeric
from fourfold.evaluation.spending import Spending, UnknownPriceError
from fourfold.evaluation.summary import Kind, Outcome, Report, Summary
from fourfold.evaluation.tasks import Case, TaskFile
from fourfold.messages import Event, RunEnded
from fourfold.models import Usage
from fourfold.runtime.boundary.journal import read_events
from fourfold.state.fold import RunState
from fourfold.stores import RunKey
from fourfold.support.lifecycle import awaited
from fourfold.support.values import digest, encodable, shorten

MAX_CONCURRENCY = 1000
MAX_ERRORS_IN_A_ROW = 5
_SHOWN_CHARS = 300
_LASTING_STATUSES = (401, 402, 403, 404)  # A bad key, no credit or no such model.


async def evaluate(
    agents: Mapping[str, Agent[Any, Any]],
    tasks: TaskFile | Sequence[tuple[str, str]],
    *,
    scorer: str | Scorer | Judge = "auto",
    concurrency: int = 4,
    max_total_cost: float | None = None,
    fresh: bool = False,
    deps: Any = None,
    version: str = "",
    progress: Callable[[int, int], object] = lambda done, total: None,
) -> Report:
    """Give each task to each of the named agents, and score the answers.

    Args:
        scorer: "auto" looks for the expected number or text in the answer's conclusion.
        max_total_cost: In US dollars, for all runs and verdicts, the stored ones included.
        fresh: Delete these agents' stored runs of these tasks first.
        version: Part of each run's id, for changes that the agents' settings do not show.
        progress: Called with the number of runs done, and of all runs.
    """
    if not agents:
        raise ConfigurationError("give at least one agent")
    if not 1 <= concurrency <= MAX_CONCURRENCY:
        raise ConfigurationError(f"concurrency is between 1 and {MAX_CONCURRENCY}")
    count, chosen = _check(tasks, scorer)
    spending = Spending(max_total_cost)
    async with AsyncExitStack() as stack:
        entrants = []
        for name, agent in agents.items():
            entrant = _Entrant(agent, chosen, deps, spending, Summary(name))
            await entrant.open(stack, version)
            entrants.append(entrant)

        def jobs() -> Iterator[tuple[_Entrant, int, Case]]:
            # Task by task, so that an evaluation that stops early still compares like with like.
            for position, case in enumerate(tasks, 1):
                yield from ((entrant, position, Case(*case)) for entrant in entrants)

        for entrant, position, case in jobs() if fresh or max_total_cost else ():
            await (entrant.forget if fresh else entrant.count_stored)(position, case)
        queue, done, total = jobs(), 0, count * len(entrants)

        async def work() -> None:
            nonlocal done
            for entrant, position, case in queue:
                await entrant.attempt(position, case)
                done += 1
                progress(done, total)

        progress(0, total)
        try:
            async with asyncio.TaskGroup() as workers:
                for _ in range(concurrency):
                    workers.create_task(work())
        except ExceptionGroup as errors:
            raise errors.exceptions[0] from None
    for entrant in entrants:
        entrant.summary.failures.sort(key=lambda failure: failure.position)
    name = "judge" if isinstance(chosen, Judge) else getattr(chosen, "__name__", "custom")
    return Report(count, name, [entrant.summary for entrant in entrants])


def _check(
    tasks: TaskFile | Sequence[tuple[str, str]], scorer: str | Scorer | Judge
) -> tuple[int, Scorer | Judge]:
    """Read every task before anything is spent. Gives their number, and the scorer."""
    if isinstance(scorer, str) and scorer not in NAMED:
        raise ConfigurationError(f"no scorer is named {scorer!r}; there are: {', '.join(NAMED)}")
    chosen = NAMED[scorer] if isinstance(scorer, str) else scorer
    placed: Iterable[tuple[str, tuple[str, str]]]
    if isinstance(tasks, TaskFile):
        placed = tasks.placed()
    elif isinstance(tasks, Sequence) and not isinstance(tasks, str):
        placed = ((f"task {position}", case) for position, case in enumerate(tasks, 1))
    else:
        raise ConfigurationError("tasks are a TaskFile, or a list of (task, expected) pairs")
    count = 0
    for place, case in placed:
        count += 1
        is_pair = isinstance(case, tuple | list) and len(case) == 2
        if not (is_pair and all(isinstance(text, str) and text.strip() for text in case)):
            raise ConfigurationError(f"{place} is not a pair of texts: task and expected answer")
        if chosen is numeric and as_number(case[1]) is None:
            raise ConfigurationError(
                f"{place}: the numeric scorer expects a number such as 1,234.5, "
                f"not {shorten(case[1], 80)!r}"
            )
    if not count:
        raise ConfigurationError("there are no tasks")
    return count, chosen


class _Skipped(Exception):
    """Nothing more may be spent on this task."""


@dataclass
class _Entrant:
    """One agent in an evaluation."""

    agent: Agent[Any, Any]
    scorer: Scorer | Judge
    deps: Any
    spending: Spending
    summary: Summary
    _errors_in_a_row: int = 0
    _judge: Agent[Any, Any] | None = None
    _judge_id: str = ""
    _id: str = field(init=False)

    async def open(self, stack: AsyncExitStack, version: str) -> None:
        # Opened first, because only then does a local model know which weights it has.
        self.spending.check_price(self.agent)
        await stack.enter_async_context(self.agent)
        # The name keeps apart agents that share a store and differ where no digest can see.
        self._id = fingerprint(self.summary.name, self.agent, self.deps, version)
        if isinstance(self.scorer, Judge):
            self._judge = self.scorer.agent.replace(store=self.agent.store)
            self.spending.check_price(self._judge)
            await stack.enter_async_context(self._judge)
            self._judge_id = fingerprint(self._judge)

    def _run_id(self, position: int, case: Case) -> str:
        return f"eval-{position}-{digest(self._id, case.task)}"

    def _verdict_id(self, case: Case, events: Sequence[Event]) -> str:
        """The time tells this run from an earlier one that had its id."""
        start = events[0].meta
        return f"judge-{digest(self._judge_id, start.run_id, repr(start.at), case.expected)}"

    async def forget(self, position: int, case: Case) -> None:
        run_id = self._run_id(position, case)
        if self._judge and (events := await _stored(self.agent, run_id)):
            await self._judge.store.delete(_key(self._judge, self._verdict_id(case, events)))
        await self.agent.store.delete(_key(self.agent, run_id))

    async def count_stored(self, position: int, case: Case) -> None:
        events = await _stored(self.agent, self._run_id(position, case))
        self.spending.add(_usage(events))
        if events and self._judge:
            self.spending.add(_usage(await _stored(self._judge, self._verdict_id(case, events))))

    async def attempt(self, position: int, case: Case) -> None:
        run_id, answer, detail = self._run_id(position, case), "", ""
        events = await _stored(self.agent, run_id)
        self.summary.reused += _final(events) is not None
        kind: Kind
        try:
            end = await self._finish(self.agent, case.task, run_id, events)
            answer = end.output
            if end.status == "completed":
                is_right, detail = await self._score(case, answer, events)
                kind = "solved" if is_right else "wrong"
            else:
                kind, detail = "incomplete", end.detail
            self._errors_in_a_row = 0
        except _Skipped:
            kind = "skipped"
        except (StoreError, UnknownPriceError):
            raise
        except FourfoldError as error:
            kind, detail = "error", str(error)
            self._errors_in_a_row += 1
            lasts = isinstance(error, ModelError) and error.status in _LASTING_STATUSES
            if lasts or self._errors_in_a_row >= MAX_ERRORS_IN_A_ROW:
                self.summary.stopped = shorten(f"Stopped after errors: {error}", _SHOWN_CHARS)
        texts = [shorten(encodable(text), _SHOWN_CHARS) for text in (*case, answer, detail)]
        self.summary.add(Outcome(position, run_id, kind, *texts), events)

    async def _finish(
        self, agent: Agent[Any, Any], task: str, run_id: str, events: list[Event]
    ) -> RunEnded:
        """Take a run from its stored `events` to its end, and add the new ones to them."""
        if end := _final(events):
            return end
        self._check_limit()
        if self.summary.stopped:
            raise _Skipped
        run = agent.stream(None if events else task, run_id=run_id, deps=self.deps, revive=True)
        try:
            async with run:
                async for event in run:
                    if event.seq > len(events):
                        events.append(event)
                        if event.meta.usage:
                            self.spending.add(event.meta.usage)
                            # Just after a reply, so that it is not lost.
                            self._check_limit()
        except _Skipped:
            # Leaving has cancelled the run, unless it ended first.
            for event in (await _stored(agent, run_id))[len(events) :]:
                events.append(event)
                self.spending.add(event.meta.usage or Usage())
            if not _final(events):
                raise
        if not (isinstance(last := events[-1], RunEnded) and last.status != "cancelled"):
            raise FourfoldError("the run was cancelled")
        return last

    def _check_limit(self) -> None:
        if self.spending.is_spent:
            reached = f"The total cost limit of ${self.spending.limit:g} was reached."
            self.summary.stopped = self.summary.stopped or reached
            raise _Skipped

    async def _score(self, case: Case, answer: str, events: list[Event]) -> tuple[bool, str]:
        if isinstance(self.scorer, Judge):
            return await self._ask_judge(case, answer, events)
        try:
            # In a thread, or a slow scorer would count as the other runs' latency.
            verdict = await awaited(await asyncio.to_thread(self.scorer, answer, case.expected))
        except Exception as error:
            raise FourfoldError(f"the scorer raised {type(error).__name__}: {error}") from error
        if verdict not in (True, False):
            raise FourfoldError(f"the scorer must return True or False, not {verdict!r}")
        return bool(verdict), ""

    async def _ask_judge(self, case: Case, answer: str, events: list[Event]) -> tuple[bool, str]:
        assert self._judge
        run_id = self._verdict_id(case, events)
        judged = await _stored(self._judge, run_id)
        if (end := _final(judged)) and end.status != "completed":  # No verdict, so ask anew.
            self.summary.judge_usage += _usage(judged)
            await self._judge.store.delete(_key(self._judge, run_id))
            judged = []
        try:
            end = await self._finish(self._judge, Judge.question(case, answer), run_id, judged)
        finally:
            self.summary.judge_usage += _usage(judged)
        if end.status != "completed":
            raise FourfoldError(f"the judge gave no verdict in run {run_id}: {end.detail}")
        result = await self._judge.result(run_id)
        assert result and isinstance(result.output, Grade)
        return result.output.correct, result.output.reason


def _key(agent: Agent[Any, Any], run_id: str) -> RunKey:
    return RunKey(agent.name, "", run_id)


async def _stored(agent: Agent[Any, Any], run_id: str) -> list[Event]:
    return await read_events(agent.store, _key(agent, run_id))


def _final(events: Sequence[Event]) -> RunEnded | None:
    """The end of a run that cannot go on."""
    end = events[-1] if events else None
    if not isinstance(end, RunEnded) or end.status in ("waiting", "cancelled"):
        return None
    return None if end.reason == "error" else end


def _usage(events: Sequence[Event]) -> Usage:
    return RunState.of(events).usage
