"""How a run ends: its status, its output and its turn of the conversation."""

from __future__ import annotations

import asyncio
import logging

from fourfold.errors import ConflictError, FourfoldError, StoreError
from fourfold.messages import Reason, RunEnded, Status
from fourfold.result import pending_approvals
from fourfold.runtime.conduct import Opening, partial_answer, seal, solve
from fourfold.runtime.context import Context
from fourfold.runtime.halts import Stop, Waiting
from fourfold.runtime.store import Release, State
from fourfold.support.values import encodable

THREAD_GRACE_SECONDS = 5


class Ending:
    end: RunEnded

    def __init__(self, ctx: Context, *, is_new: bool) -> None:
        self._ctx = ctx
        self._is_new = is_new
        self.opening: Opening | None = None
        self.error: FourfoldError | None = None

    def set(self, status: Status, reason: Reason, detail: str, output: str = "") -> None:
        self.end = RunEnded(
            status=status,
            reason=reason,
            detail=encodable(detail),
            output=encodable(output),
            usage=self._ctx.run.budget.usage,
        )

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
        ctx, end = self._ctx, self.end
        journal = ctx.run.journal
        state: State = "error" if self.error else end.status
        release = Release(state)
        if self.opening and ctx.conversation and state != "waiting":
            release = seal(ctx, self.opening, state, end.output)
        try:
            if state in ("completed", "stopped", "failed") and ctx.run.voice.owes(end.output):
                await journal.flush()
                ctx.run.voice.conclude(end.output)
            end = ctx.stamp(end)
            await journal.release(release, end)
            if self._is_new and self.opening is None and isinstance(self.error, ConflictError):
                await journal.store.delete(journal.key)  # A turn that was refused leaves no trace.
        except StoreError as error:
            self.fail(self.error or error)
            return ctx.stamp(self.end)
        return end


async def until_it_ends(ctx: Context, ending: Ending) -> None:
    seconds = ctx.limits.seconds
    clock = ctx.run.clock = asyncio.timeout(seconds and max(0, seconds - ctx.run.seconds))
    try:
        try:
            async with clock:
                try:
                    ending.set("completed", "answered", "", await solve(ctx))
                except Stop as stop:
                    ending.set(
                        stop.status, stop.reason, stop.detail, await partial_answer(ctx, stop)
                    )
        except TimeoutError:
            if not clock.expired():
                raise
            await ctx.run.threads_ended(THREAD_GRACE_SECONDS)
            detail = f"The limit of {seconds:g} s was reached."
            late = Stop("time_limit", detail, output=ctx.run.voice.said)
            ending.set("stopped", late.reason, detail, await partial_answer(ctx, late))
    except Waiting:
        pending = pending_approvals(ctx.run.journal.events)
        names = ", ".join(f"{approval.tool} ({approval.id})" for approval in pending)
        if any(approval.kind == "unknown_outcome" for approval in pending):
            ending.set("waiting", "unknown_outcome", f"A person must settle or approve: {names}.")
        else:
            ending.set("waiting", "approval", f"A person must approve or deny: {names}.")
