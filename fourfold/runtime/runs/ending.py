"""How a run ends: its status, its output and its turn of the conversation."""

from __future__ import annotations

import asyncio
import logging

from fourfold.errors import FourfoldError, ReplayError, StoreError
from fourfold.history import AssistantMessage, ChatMessage, History, ToolResults
from fourfold.messages import Reason, RunEnded, RunStarted, Status, Think
from fourfold.runtime.agent_parts import AgentParts
from fourfold.runtime.boundary.matching import check_approved_calls_reached
from fourfold.runtime.boundary.stops import Abandoned, Stop, Waiting
from fourfold.runtime.context import Context
from fourfold.runtime.runs.solve import Opening, out_of_time, solve, time_left
from fourfold.runtime.turns.compaction import restate
from fourfold.runtime.turns.conversation import Turn
from fourfold.runtime.turns.rejections import in_place_of_a_refused_turn, mended
from fourfold.state.wording import changes_made, work_so_far
from fourfold.stores.base import Release, State
from fourfold.support.values import encodable

THREAD_GRACE_SECONDS = 5


class Ending:
    end: RunEnded

    def __init__(self, ctx: Context) -> None:
        self._ctx = ctx
        self.opening: Opening | None = None
        self.error: FourfoldError | None = None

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
        ctx = self._ctx
        end = self.end.but(usage=ctx.run.state.usage)
        journal = ctx.run.journal
        state: State = "error" if self.error else end.status
        release = Release(state)
        if self.opening and ctx.conversation and state != "waiting":
            release = _seal(ctx, self.opening, state, end, self.error)
        try:
            if state in ("completed", "stopped", "failed") and ctx.run.voice.owes(end.output):
                await journal.flush()
                ctx.run.voice.conclude(end.output)
            end = ctx.stamp(end)
            await journal.release(release, end)
        except StoreError as error:
            self.fail(self.error or error)
            return ctx.stamp(self.end)
        return end


async def until_it_ends(ctx: Context, parts: AgentParts, ending: Ending) -> None:
    run = ctx.run
    clock = run.clock = asyncio.timeout(time_left(ctx))
    try:
        async with clock:
            try:
                answer = await solve(ctx, parts)
                await check_approved_calls_reached(ctx)
                ending.set("completed", "answered", "", answer)
            except Stop as stop:
                ending.set(stop.status, stop.reason, stop.detail, await partial_answer(ctx, stop))
            except Waiting:
                ending.wait()
            await ctx.seat.lock.idle()  # An interceptor may have left a write running.
    except TimeoutError:
        if not clock.expired():
            raise
        await run.threads_ended(THREAD_GRACE_SECONDS)
        late = out_of_time(ctx, run.voice.said)
        ending.set("stopped", late.reason, late.detail, await partial_answer(ctx, late))


async def partial_answer(ctx: Context, stop: Stop) -> str:
    """Never empty: what the strategy had, or the model's closing words, or a plain report."""
    if stop.output.strip():
        return stop.output
    work = work_so_far(ctx.run.journal.events)
    if stop.reason in ("step_limit", "tool_call_limit") and ctx.run.mode != "abandon":
        closing = ctx.branch()
        closing.closing = True
        prompt = (
            f"{stop.detail} No more tools can be called. Give the best answer that you can, "
            f"and say what is still unknown or undone.\n{await ctx.remember(work)}"
        )
        history = ctx.history.fork()
        try:
            if history.unsigned:
                await restate(closing, history)
            thought = await closing.ask(Think(history=history.fork(prompt), use_tools=False))
        except (Abandoned, ReplayError, StoreError):
            raise
        except Exception as error:  # The report below is still worth having.
            ctx.run.log(logging.WARNING, "closing.failed", error=type(error).__name__)
        else:
            if thought.text.strip() and not thought.calls and thought.stop != "invalid":
                return thought.text
    return f"{stop.detail}\nWork so far:\n{work}" if work else stop.detail


def _seal(
    ctx: Context, opening: Opening, state: State, end: RunEnded, error: FourfoldError | None
) -> Release:
    """The run's turn of its conversation. It always ends with words from the assistant."""
    history = ctx.history
    if end.reason == "refusal":
        start = ctx.run.journal.events[0]
        imported = start.history if isinstance(start, RunStarted) else ()
        resets = False
        added = [*imported, *in_place_of_a_refused_turn(changes_made(ctx.run.state.writes))]
    else:
        messages = mended(history.messages, error)
        earlier = slice(opening.length)
        resets = history.rewrites > 0 or messages[earlier] != history.messages[earlier]
        added = _concluded(ctx, messages[0 if resets else opening.length :], state, end.output)
    base = History(system=history.system, tools=history.tools).digest if resets else opening.base
    briefing, writes = opening.briefing, ctx.run.state.writes
    turn = Turn(
        system=briefing.system,
        source=briefing.source,
        base=base,
        messages=tuple(added),
        doubts=tuple(
            doubt.start.but(idempotency_key=writes.idempotency_key(ctx.run.salt, doubt.start.key))
            for doubt in writes.doubts()
        ),
        crowded=ctx.run.crowded and not resets,
    )
    return Release(state, turn.model_dump_json().encode(), resets)


def _concluded(
    ctx: Context, added: list[ChatMessage], state: State, output: str
) -> list[ChatMessage]:
    if state in ("cancelled", "error"):
        has_calls = any(isinstance(message, ToolResults) for message in added)
        work = "" if has_calls else work_so_far(ctx.run.journal.events)
        output = "\n".join(filter(None, (output, "[interrupted]", work)))
    said = AssistantMessage(text=output or "(no answer)", is_report=state != "completed")
    if not isinstance(last := added[-1], AssistantMessage):
        return [*added, said]
    # Where the texts differ, it is an answer that was not accepted.
    return added if last.text == output else [*added[:-1], said]
