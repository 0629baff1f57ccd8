"""How a run ends: its status, its output and its turn of the conversation."""

from __future__ import annotations

import asyncio
import logging

from fourfold.errors import FourfoldError, ReplayError, StoreError
from fourfold.history import ToolResults
from fourfold.messages import Reason, RunEnded, RunStarted, Status, Think
from fourfold.runtime.boundary.stops import Abandoned, Stop, Waiting
from fourfold.runtime.context import Context
from fourfold.runtime.runs.briefing import Opening
from fourfold.runtime.runs.sealing import seal, seal_bare
from fourfold.runtime.runs.solve import out_of_time, screened, solve, time_left
from fourfold.runtime.turns import inbox
from fourfold.runtime.turns.compaction import restate
from fourfold.runtime.turns.record import render
from fourfold.runtime.turns.think_act import note_reply
from fourfold.state.wording import is_report, work_so_far
from fourfold.stores.base import Release, State
from fourfold.support.values import encodable

THREAD_GRACE_SECONDS = 5


class Ending:
    end: RunEnded

    def __init__(self, ctx: Context, start: RunStarted, agent: str) -> None:
        self._ctx = ctx
        self._start = start
        self._agent = agent
        self.opening: Opening | None = None
        self.error: FourfoldError | None = None

    @property
    def would_lose_doubts(self) -> bool:
        """Later turns learn of unknown writes from the stored turn, which needs an opening."""
        ctx = self._ctx
        return bool(ctx.conversation and not self.opening and ctx.run.state.writes.doubts())

    def set(self, status: Status, reason: Reason, detail: str, output: str = "") -> None:
        self.end = RunEnded(
            status=status,
            reason=reason,
            detail=encodable(detail),
            output=encodable(output),
            usage=self._ctx.run.state.usage,
        )

    def wait(self) -> None:
        pending = self._ctx.run.state.approvals.pending
        names = ", ".join(f"{approval.tool} ({approval.id})" for approval in pending)
        if any(approval.kind == "unknown_outcome" for approval in pending):
            self.set("waiting", "unknown_outcome", f"A person must settle or approve: {names}.")
        elif all(approval.kind == "external" for approval in pending):
            self.set("waiting", "external", f"The run waits for the answer to: {names}.")
        else:
            self.set("waiting", "approval", f"A person must approve or deny: {names}.")

    def fail(self, error: BaseException) -> None:
        while isinstance(error, BaseExceptionGroup) and len(error.exceptions) == 1:
            error = error.exceptions[0]
        self._ctx.run.log(logging.ERROR, "run.failed", error=type(error).__name__)
        if isinstance(error, FourfoldError):
            self.error = error
        else:
            self.error = FourfoldError(f"{type(error).__name__}: {error}")
            self.error.__cause__ = error
        self.set("failed", "error", str(self.error), self._ctx.run.voice.said)

    async def record(self) -> RunEnded:
        """Store the end and let the run go. If the store fails, the run stays resumable."""
        ctx, opening, run = self._ctx, self.opening, self._ctx.run
        journal = run.journal
        state: State = "error" if self.error else self.end.status
        try:
            while state != "waiting" and not await inbox.close(ctx):
                pass
            end = self.end.but(
                usage=run.state.usage,
                agent=opening.parts.name if opening else self._agent,
                unheard=() if state == "waiting" else tuple(run.state.messages[run.heard :]),
            )
            if state in ("completed", "stopped", "failed") and run.voice.owes(end.output):
                await journal.flush()
                output = opening.ctx.output if opening and state == "completed" else None
                reports = is_report(end.reason, end.detail, end.output)
                run.voice.conclude(end.output, output.schema if output else None, is_report=reports)
            release = Release(state)  # With no wait from here on, in which a write could start.
            if opening and ctx.conversation and state != "waiting":
                release = seal(opening, state, end, self.error)
            elif ctx.conversation and not opening:
                release = seal_bare(ctx, self._start, state)
            end = ctx.stamp(end)
            await journal.release(release, end)
        except StoreError as error:
            self.fail(self.error or error)
            return ctx.stamp(self.end)
        return end


async def until_it_ends(opening: Opening, ending: Ending) -> None:
    ctx, run = opening.ctx, opening.ctx.run
    clock = run.clock = asyncio.timeout(time_left(ctx))
    try:
        async with clock:
            try:
                ending.set("completed", "answered", "", await solve(opening))
            except Stop as stop:
                ending.set(
                    stop.status, stop.reason, stop.detail, await partial_answer(opening.ctx, stop)
                )
            except Waiting:
                ending.wait()
            await ctx.seat.lock.idle()  # An interceptor may have left a write running.
    except TimeoutError:
        if not clock.expired():
            raise
        await run.threads_ended(THREAD_GRACE_SECONDS)
        late = out_of_time(ctx, run.voice.said)
        ending.set("stopped", late.reason, late.detail, await partial_answer(opening.ctx, late))


async def partial_answer(ctx: Context, stop: Stop) -> str:
    """Never empty: what the strategy had, or the model's closing words, or a plain report."""
    if stop.reason == "refused" and ctx.seat.guardrails:
        return stop.detail
    if stop.reason == "time_limit":
        ctx = ctx.late()
    text = await _best_words(ctx, stop)
    try:
        return text if text == stop.detail else await screened(ctx, text)
    except Stop:
        return stop.detail


async def _best_words(ctx: Context, stop: Stop) -> str:
    if stop.output.strip():
        return stop.output
    work = work_so_far(ctx.run.journal.events)
    if stop.reason in ("step_limit", "tool_call_limit") and ctx.run.mode != "abandon":
        closing = ctx.branch()
        closing.closing = True
        has_calls = any(isinstance(message, ToolResults) for message in ctx.history)
        shown = await ctx.remember(work if has_calls else render(ctx).text)
        prompt = (
            f"{stop.detail} No more tools can be called. Give the best answer that you can, "
            f"and say what is still unknown or undone.\n{shown}"
        )
        history = ctx.history.fork()
        try:
            if history.unsigned:
                await restate(closing, history)
            await inbox.listen(closing, history)
            thought = await closing.ask(Think(history=history.fork(prompt), use_tools=False))
            note_reply(ctx, history, thought)
        except (Abandoned, ReplayError, StoreError):
            raise
        except Exception as error:  # The report below is still worth having.
            ctx.run.log(logging.WARNING, "closing.failed", error=type(error).__name__)
        else:
            if thought.text.strip() and not thought.calls and thought.stop != "invalid":
                return thought.text
    return f"{stop.detail}\nWork so far:\n{work}" if work else stop.detail
