"""What stands between an action and its executor: guard, approval, order, intent and read-back.

These belong to the runtime, so that replacing the executor cannot switch them off.
"""

from __future__ import annotations

import asyncio
import logging
from collections.abc import Awaitable, Callable
from typing import TYPE_CHECKING, Any, Literal

from fourfold.history import ToolCall
from fourfold.messages import Act, ActionStarted, Approval, Confirm, Observation, Reflect
from fourfold.result import describe_call, work_so_far
from fourfold.runtime.halts import Halt, Stop, Waiting
from fourfold.runtime.ledger import call_key
from fourfold.runtime.store import Decision
from fourfold.support.values import Json, digest
from fourfold.tools import Tool

if TYPE_CHECKING:
    from fourfold.runtime.context import Context

Execute = Callable[[Act], Awaitable[Observation]]


async def safeguard(request: Act, ctx: Context, execute: Execute) -> Observation:
    run, call = ctx.run, request.call
    tool = ctx.tools.get(call.name)
    key = call_key(ctx.agent, tool, call)
    facts: Json = {"key": key, "effect": tool and (tool.effect or "write")}
    if key in run.writes:
        await run.check_not_skipped(key)
    seen: Observation | None
    if tool and key in run.ledger.inherited and not (tool.effect or tool.verify):
        # It may be a mere lookup, which is not worth blocking a conversation for.
        text = (
            "Not run: an identical call of an earlier turn was interrupted, and may have been "
            "applied. If it is safe to repeat, ask for it once more and it will run."
        )
        seen = Observation(call=call, status="held", text=text)
    elif tool and (ctx.path in run.ledger.interrupted or key in run.ledger.inherited):
        seen = await _recover(tool, key, call, ctx)
    else:
        seen = await _objection(tool, key, call, ctx) or _obstacle(key, request, ctx)
    if seen is None and tool and tool.approval:
        seen = await _consent(tool, key, call, ctx)
    if seen is None:
        if ctx.paused:
            raise Waiting
        seen = await (_perform(tool, key, request, ctx, execute) if tool else execute(request))
    if tool and tool.delegates:
        facts["effect"] = "read"  # Its own calls have been counted, one by one.
    seen = seen.but(**facts)
    found = run.observe(key, ctx.attempt_id, seen)
    if found is None or (tool and tool.poll and found[0] != "failures"):
        return seen
    pattern, advice = found
    hint = {"hint": "declare tool(poll=True) if this tool is meant to be polled"}
    name = tool.name if tool else "unknown"
    run.log(
        logging.WARNING,
        "guard.warned",
        tool=name,
        pattern=pattern,
        **hint if pattern == "repeats" else {},
    )
    if run.metrics:
        run.metrics.guard_tripped("warn")
    mark = "nudged" if pattern == "empty" else "warned"
    return seen.model_copy(update={"guard": mark, "notes": (*seen.notes, advice)})


async def _objection(
    tool: Tool | None, key: str, call: ToolCall, ctx: Context
) -> Observation | None:
    run = ctx.run
    if run.tally is None:
        return None
    text = run.tally.objection(key, ctx.attempt_id, poll=bool(tool and tool.poll))
    if text is None:
        return None
    if tool is None:
        text += f" The only tools are: {ctx.tools.names}."
    response = run.tally.response(key, run.turn)
    run.log(logging.WARNING, f"guard.{response}", tool=tool.name if tool else "unknown")
    if run.metrics:
        run.metrics.guard_tripped(response)
    if response == "refuse":
        return Observation(call=call, status="refused", text=text, guard="refused")
    problem = f"The model kept asking for {describe_call(call)} after it was refused."
    if response == "stop":
        raise Stop("guard", problem)
    trajectory = work_so_far(run.journal.events)
    lesson = await ctx.ask(Reflect(task=ctx.task, trajectory=trajectory, problem=problem))
    notes: tuple[str, ...] = (f"Advice: {lesson.text}",) if lesson.text else ()
    notes += ("If you ask for it again, the run will be stopped.",)
    return Observation(call=call, status="refused", text=text, guard="reflected", notes=notes)


def _obstacle(key: str, request: Act, ctx: Context) -> Observation | None:
    """Why a write must not be made again, if it must not."""
    ledger = ctx.run.ledger
    if key in ledger.unknown:
        text = (
            "Not run: an identical call was interrupted and may have been applied. "
            "Read the current state, or report that a person must check."
        )
        return Observation(call=request.call, status="refused", text=text)
    if request.again or ctx.rehearsal:
        return None
    return ledger.hold(key, request.call, ctx.attempt_id, ctx.run.turn)


async def _consent(tool: Tool, key: str, call: ToolCall, ctx: Context) -> Observation | None:
    try:
        arguments = tool.validate(call.arguments)
    except ValueError as error:
        text = f"Invalid arguments: {error}"
        return Observation(call=call, status="failed", text=text, error_type="invalid_arguments")
    approval_id = digest(ctx.path, key)[:12]
    # Once a person has been asked, a predicate that now says otherwise does not overrule them.
    if approval_id not in ctx.run.asked and not await _is_needed(tool, arguments, ctx):
        return None
    if ctx.rehearsal:
        text = "Not run: this call needs approval, which a search cannot ask for."
        return Observation(call=call, status="refused", text=text)
    decision = await _decision(approval_id, "approval", call, ctx)
    if decision.yes:
        return None
    text = f"Not run: a person denied this call. {decision.reason}".strip()
    return Observation(call=call, status="denied", text=text)


async def _is_needed(tool: Tool, arguments: dict[str, Any], ctx: Context) -> bool:
    try:
        return tool.needs_approval is None or bool(await tool.needs_approval(ctx, arguments))
    except Halt:
        raise
    except Exception as error:
        ctx.run.log(logging.ERROR, "approval.failed", tool=tool.name, error=type(error).__name__)
        return True


async def _decision(
    approval_id: str, kind: Literal["approval", "unknown_outcome"], call: ToolCall, ctx: Context
) -> Decision:
    if decision := await ctx.run.journal.decision(approval_id):
        return decision
    await ctx.record(Approval(id=approval_id, tool=call.name, arguments=call.arguments, kind=kind))
    raise Waiting


async def _recover(tool: Tool, key: str, call: ToolCall, ctx: Context) -> Observation | None:
    """Settle a write that an earlier process or turn started. None says that it did not happen."""
    ledger = ctx.run.ledger
    question = digest(ctx.path, key, str(ledger.interrupted.pop(ctx.path, 0)))[:12]
    decision = await ctx.run.journal.decision(question)
    if decision is None and tool.check and (await ctx.ask(Confirm(call=call))).passed:
        ledger.unknown.discard(key)
        text = "The call was interrupted and its result is lost, but a check shows it was applied."
        return Observation(call=call, text=text, verification="verified")
    decision = decision or await _decision(question, "unknown_outcome", call, ctx)
    ledger.unknown.discard(key)
    if not decision.yes:
        return None
    text = "The call was interrupted and its result is lost, but a person confirms it was applied."
    return Observation(call=call, text=f"{text} {decision.reason}".strip())


async def _perform(
    tool: Tool, key: str, request: Act, ctx: Context, execute: Execute
) -> Observation:
    run, call = ctx.run, request.call
    if tool.delegates:
        await ctx.record(ActionStarted(call=call, effect="read"))
        return await execute(request)
    effect = tool.effect or "write"
    # A tool that asks for another action already holds its place.
    places = 0 if ctx.in_tool else 1 if effect == "read" else run.turnstile.places
    if places:
        await run.turnstile.enter(places)
    try:
        if effect != "read":
            if not await run.threads_ended(tool.timeout):
                text = "Not run: an earlier call that timed out is still running."
                return Observation(call=call, status="refused", text=text)
            # Another branch may have made this write while this one waited for its turn.
            if obstacle := _obstacle(key, request, ctx):
                return obstacle
        declared = tool.effect != "read" and bool(tool.effect or tool.verify)
        await ctx.record(ActionStarted(call=call, key=key, effect=effect, declared=declared))
        await run.journal.flush()
        ctx.idempotency_key = run.ledger.idempotency_key(key)
        ctx.in_tool, ctx.changing = True, effect != "read"
        try:
            seen = await execute(request)
        except asyncio.CancelledError:
            if effect == "write":
                run.ledger.unknown.add(key)
            raise
        if tool.check and seen.status in ("ok", "unknown"):
            return await _read_back(seen, ctx)
        if declared and seen.status in ("ok", "unknown"):
            return seen.but(verification="unverified")
        return seen
    finally:
        run.turnstile.leave(places)


async def _read_back(seen: Observation, ctx: Context) -> Observation:
    verdict = await ctx.ask(Confirm(call=seen.call))
    reason = f" ({verdict.reason})" if verdict.reason else ""
    changes: Json
    if verdict.passed:
        changes = {"verification": "verified"}
        if seen.status == "unknown":
            text = "The call gave no result, but a check shows that it was applied."
            changes |= {"status": "ok", "text": text}
    elif verdict.conclusive and seen.status == "ok":
        note = f"The call did run, but verification failed: reading back does not show it{reason}."
        changes = {"verification": "failed", "notes": (note,)}
    else:
        note = f"A check could not confirm that the call was applied{reason}."
        changes = {"verification": "unverified", "notes": (note,)}
    return seen.but(**changes)
