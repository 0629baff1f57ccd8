"""Sending an action through the interceptors. They decide what the model sees, and no more."""

from __future__ import annotations

from fourfold.messages import Act, Observation
from fourfold.runtime.actions import guarding, people
from fourfold.runtime.actions.permit import Permit
from fourfold.runtime.boundary.stops import Refused
from fourfold.runtime.bus.routing import Route
from fourfold.runtime.context import Context


async def safeguard(request: Act, ctx: Context, route: Route) -> Observation:
    tool, note = ctx.tools.get(request.call.name), ""
    if (
        ctx.run.state.approvals.asked
        or route.interceptors
        or (tool and (tool.approval or tool.external))
    ):
        request, note = await people.edited(ctx, request)
    written, request = request.call, _in_plain_spelling(request, ctx)
    permit = Permit(ctx, written, request.call, route)
    try:
        seen: Observation = await route.intercept(ctx, permit, 0, request)
    except Refused as refusal:
        text = f"{_fate(ctx, permit)}: {refusal}"
        seen = Observation(call=request.call, status="refused", text=text)
    if permit.pause:  # An interceptor that catches everything must not make it an answer.
        raise permit.pause
    if route.interceptors:
        ctx.run.answered.add(ctx.path)
    if not isinstance(seen, Observation):
        return seen
    if ctx.run.state.approvals.unreached:
        seen = await people.with_passed_over(ctx, seen)
    if note:
        seen = seen.but(notes=(*seen.notes, note))
    if not permit.key:
        return seen
    if permit.tool and permit.tool.hands_to and permit.has_run and seen.status == "ok":
        seen = seen.but(handed_to=permit.tool.hands_to)
    if route.interceptors:
        seen = seen.but(key=permit.key, effect=permit.effect)
    return guarding.with_directive(ctx, permit.tool, seen)


def _in_plain_spelling(request: Act, ctx: Context) -> Act:
    """Or else a rule about ["a"] could be passed with '["a"]', which the tool reads alike."""
    call = request.call
    if not (tool := ctx.tools.get(call.name)):
        return request
    if (plain := tool.plain(call.arguments)) is call.arguments:
        return request
    return request.model_copy(update={"call": call.but(arguments=plain)})


def _fate(ctx: Context, permit: Permit) -> str:
    """Of a call that an interceptor has refused, perhaps after it ran."""
    outcomes = {action.outcome for action in ctx.run.state.writes.within(ctx.path)}
    if outcomes & {"running", "unknown"}:
        return "The call may have been applied, and its result is withheld"
    has_run = permit.has_run or "ok" in outcomes
    return "The call ran, but its result is withheld" if has_run else "Not run"
