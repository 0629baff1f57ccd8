"""Making a call that may run: its start and its end are recorded, whatever comes between."""

from __future__ import annotations

from collections.abc import Awaitable, Callable
from contextlib import suppress

from fourfold.errors import StoreError
from fourfold.history import ToolCall
from fourfold.messages import ActionEnded, ActionStarted, Confirm, Observation, Outcome, Verdict
from fourfold.runtime.boundary.ask import ask
from fourfold.runtime.boundary.stops import Refused
from fourfold.runtime.context import Context
from fourfold.tools import Tool


async def perform(
    ctx: Context, tool: Tool, start: ActionStarted, execute: Callable[[], Awaitable[Observation]]
) -> Observation:
    run, was_in_tool = ctx.run, ctx.in_tool
    await ctx.record(start)
    outcome: Outcome = "not_run"
    verification = None
    try:
        await run.journal.flush()
        ctx.idempotency_key = run.state.writes.idempotency_key(run.salt, start.key)
        ctx.in_tool = ctx.finishing = True
        ctx.answers = ctx.hears = False
        ctx.changing = start.effect != "read"
        outcome = "unknown"
        seen = await execute()
        outcome = outcome_of(seen)
        if outcome in ("ok", "unknown") and (tool.check or start.declared):
            seen = (
                await _read_back(ctx, seen) if tool.check else seen.but(verification="unverified")
            )
            outcome, verification = outcome_of(seen), seen.verification
        return seen
    except Refused:  # By the tool itself.
        outcome = "failed" if outcome == "unknown" else outcome
        raise
    finally:
        ctx.in_tool = was_in_tool
        if start.effect != "read":
            with suppress(StoreError):  # The run meets it again, and it must not hide a cancel.
                await ctx.record(
                    ActionEnded(key=start.key, outcome=outcome, verification=verification)
                )


def outcome_of(seen: Observation) -> Outcome:
    if seen.status == "unknown" or seen.in_doubt:
        return "unknown"
    if seen.status == "failed":
        return "not_run" if seen.error_type == "invalid_arguments" else "failed"
    return "ok" if seen.status == "ok" else "not_run"


async def confirm(ctx: Context, call: ToolCall) -> Verdict:
    """In a place of its own each time, since the world may have changed."""
    verdict: Verdict = await ask(ctx.named(f"check{ctx.run.journal.next_seq}"), Confirm(call=call))
    return verdict


async def _read_back(ctx: Context, seen: Observation) -> Observation:
    verdict = await confirm(ctx, seen.call)
    reason = f" ({verdict.reason})" if verdict.reason else ""
    if verdict.passed and seen.status == "ok":
        return seen.but(verification="verified")
    if verdict.passed:
        text = "The call gave no result, but a check shows that it was applied."
        return seen.but(verification="verified", status="ok", in_doubt=False, text=text)
    if verdict.conclusive and seen.status == "ok":
        note = f"The call did run, but verification failed: reading back does not show it{reason}."
        return seen.but(verification="failed", notes=(note,))
    note = f"A check could not confirm that the call was applied{reason}."
    return seen.but(verification="unverified", notes=(note,))
