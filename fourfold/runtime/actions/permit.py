"""Whether a call may run: the guard, the rules for writes, approval, and its turn at the lock.

This belongs to the runtime and comes after every interceptor, so that no actor can switch it off.
"""

from __future__ import annotations

from collections.abc import Awaitable, Callable, Sequence
from dataclasses import dataclass
from functools import partial

from fourfold.errors import ConfigurationError
from fourfold.history import ToolCall
from fourfold.messages import Act, ActionEnded, ActionStarted, Observation
from fourfold.runtime.actions import guarding, people
from fourfold.runtime.actions.perform import outcome_of, perform
from fourfold.runtime.boundary import matching
from fourfold.runtime.boundary.call_lock import CallLock
from fourfold.runtime.boundary.position import Begun
from fourfold.runtime.boundary.stops import Abandoned, Refused, Waiting
from fourfold.runtime.bus.routing import Route
from fourfold.runtime.context import Context
from fourfold.state.call_keys import NO_SUCH_TOOL, meanings_of
from fourfold.state.wording import describe_call
from fourfold.state.writes import Action
from fourfold.support.values import shorten
from fourfold.tools import Effect, Tool

_RESULT_LOST = "The call was applied, but it was interrupted and its result is lost."


async def safeguard(request: Act, ctx: Context, route: Route) -> Observation:
    """Send an action through the interceptors. They decide what the model sees, and no more."""
    tool, edit = ctx.tools.get(request.call.name), people.UNEDITED
    if (
        ctx.run.state.approvals.asked
        or route.interceptors
        or (tool and (tool.approval or tool.external))
    ):
        request, edit = await people.edited(ctx, request)
    written, request = request.call, _in_plain_spelling(request, ctx)
    permit = _Permit(ctx, written, request.call, route, edit.seq)
    try:
        seen: Observation = await route.intercept(ctx, permit, 0, request)
    except Refused as refusal:
        text = f"{permit.fate()}: {refusal}"
        seen = Observation(call=request.call, status="refused", text=text)
    if permit.pause:  # An interceptor that catches everything must not make it an answer.
        raise permit.pause
    if route.interceptors:
        ctx.run.answered.add(ctx.path)
    if not isinstance(seen, Observation):
        return seen
    if ctx.run.state.approvals.unreached:
        seen = await people.with_passed_over(ctx, seen)
    if edit.note:
        seen = seen.but(notes=(*seen.notes, edit.note))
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


class _Permit:
    """The end of one request's chain. An interceptor may call it more than once."""

    key = ""
    tool: Tool | None = None
    effect: Effect | None = None
    pause: Waiting | Abandoned | None = None
    has_run = False
    _question: ToolCall | None = None

    def __init__(
        self, ctx: Context, written: ToolCall, asked: ToolCall, route: Route, edited_at: int
    ) -> None:
        self._ctx = ctx
        self._written = written
        self._asked = asked
        self._route = route
        self._edited_at = edited_at
        self._writes = ctx.run.state.writes
        self._is_nested = ctx.in_tool
        self._earlier = ctx.run.state.unanswered.get(ctx.path)
        """What an earlier process had started here."""
        self._reported: dict[int, Observation] = {}
        """By the number of its start: each action that the interceptors have been told of."""

    def fate(self) -> str:
        outcomes = {action.outcome for action in self._writes.within(self._ctx.path)}
        if outcomes & {"running", "unknown"}:
            return "The call may have been applied, and its result is withheld"
        has_run = self.has_run or "ok" in outcomes
        return "The call ran, but its result is withheld" if has_run else "Not run"

    async def __call__(self, request: Act) -> Observation:
        tool = self._ctx.tools.get(request.call.name)
        effect = (tool.effect or "write") if tool else None
        if tool and (tool.delegates or (tool.external and not tool.effect)):
            effect = "read"  # A sub-agent's calls are counted one by one, and a question is none.
        call = _Call(request, tool, meanings_of(tool, request.call, self._asked) if tool else ())
        self._check_is_same_action(call)
        self._name(call)
        self.tool, self.effect = tool, effect
        try:
            seen = await self._objection(call) or await self._make(call)
        except (Waiting, Abandoned) as pause:
            self.pause = pause
            raise
        self.key = call.key
        return seen.but(key=call.key, effect=effect)

    def _name(self, call: _Call) -> None:
        ctx, made = self._ctx, call.request.call
        call.own = [a for a in self._writes.at(ctx.path) if a.start.call.name == made.name]
        keys = [
            own.start.key
            for own in call.own
            if own.start.seq > self._edited_at
            if not call.tool or own.outcome == "unknown" or self._writes.doubt(own.start.key)
        ]
        if keys:
            call.key = keys[0]
        elif call.tool:
            call.key = self._key_by_meaning(call, call.tool)
        self.key = call.key

    def _key_by_meaning(self, call: _Call, tool: Tool) -> str:
        made = call.request.call
        spelled = self._written if made is self._asked else made  # As stored keys have it.
        return self._ctx.run.keys.key(self._ctx.agent, tool, spelled, call.meanings)

    def _check_is_same_action(self, call: _Call) -> None:
        if (start := self._earlier) is None or start.seq < self._edited_at:
            return
        before, now = start.asked or start.call, self._asked
        if not start.meaning and call.request.call is not now:
            now = before.but(name=call.request.call.name)  # Format 1 has only the rewritten call.
        tool = self._ctx.tools.get(now.name)
        meaning = tool.meaning if tool else dict
        if before.name != now.name or meaning(before.arguments) != meaning(now.arguments):
            how = f"the code now asks {describe_call(now)}, where {describe_call(before)} had begun"
            raise matching.differs(self._ctx, start, how)

    async def _objection(self, call: _Call) -> Observation | None:
        """What to say instead of making the call, as far as that is known before its turn."""
        ctx, run, tool, made = self._ctx, self._ctx.run, call.tool, call.request.call
        if run.recorded:
            await matching.check_not_skipped(ctx, call.key)
        if (is_out := self._is_out(made)) or (tool and tool.external):
            self._check_is_only_question(made)
        if is_out:  # No rule and no deploy may drop its answer now.
            return await self._from_outside(call)
        if (doubt := self._doubt(call)) and ctx.paused and doubt not in call.own:
            raise Waiting  # The call before it may settle this too.
        if doubt and self._can_be_settled(call, doubt):
            if seen := await people.recover(ctx, tool, made, doubt):
                self._reported[doubt.start.seq] = seen
                return seen
        elif run.guard and not call.own:
            turn, attempt = run.state.turn, ctx.attempt_id
            if why := run.state.tally.objection(run.guard, tool, attempt, turn, call.key):
                return await guarding.refuse(ctx, tool, call.key, made, why)
        if seen := self._repeat(call, has_lock=False):
            return seen
        if not any([own.outcome == "running" for own in call.own]):  # That may make it needless.
            seen = await self._consent(call)
        is_a_question = tool and tool.external and self.effect == "read"
        if seen is None and ctx.paused and not is_a_question:
            raise Waiting
        return seen

    async def _late_objection(self, call: _Call) -> Observation | None:
        """While a write waited for its turn, another branch may have made it, or asked about it."""
        while True:
            self._name(call)
            if seen := self._repeat(call, has_lock=True):
                return seen
            if call.questions == len(self._ctx.run.state.approvals.asked):
                return None
            if seen := await self._consent(call):
                return seen

    async def _consent(self, call: _Call) -> Observation | None:
        call.questions = len(self._ctx.run.state.approvals.asked)
        if call.tool and (call.tool.approval or call.questions):
            return await people.consent(self._ctx, call.tool, call.request.call, call.meanings[0])
        return None

    def _check_is_only_question(self, made: ToolCall) -> None:
        """An outside answer belongs to the request, so another call would be given it too."""
        first = self._question = self._question or made
        if first.name != made.name or not self._is_alike(first, made):
            raise ConfigurationError(
                f"an interceptor passed on a second, different external call, of {made.name}. "
                "Make it with ctx.ask(Act(call=...)), so that it gets an answer of its own."
            )

    def _is_alike(self, one: ToolCall, other: ToolCall) -> bool:
        """Apart from the arguments that interceptors added."""
        return all(one.arguments.get(n) == other.arguments.get(n) for n in self._asked.arguments)

    def _is_out(self, made: ToolCall) -> bool:
        ctx = self._ctx
        if not (asked := ctx.run.state.approvals.unreached.get(ctx.path)):
            return False
        is_this = asked.tool == made.name and asked.meta.identity == ctx.as_asked
        return is_this and asked.kind == "external"

    def _doubt(self, call: _Call) -> Action | None:
        """An earlier start that may have been applied, unless the key makes a repeat harmless."""
        doubt, tool = self._writes.doubt(call.key), call.tool
        if not (doubt and tool) or (tool.external and not doubt.is_inherited):
            return doubt  # An external one is still under way.
        is_harmless = (
            (doubt.outcome, doubt.start.effect) == ("unknown", "idempotent")
            and tool.effect in ("idempotent", "read")
            # After a deploy its arguments may mean another call in doubt, which has its own key.
            and not (doubt in call.own and self._key_by_meaning(call, tool) != call.key)
        )
        return None if is_harmless else doubt

    def _can_be_settled(self, call: _Call, doubt: Action) -> bool:
        """Within one process, the model has heard of the doubt, and its call is simply refused."""
        is_interrupted = doubt in call.own and doubt.start.seq < self._ctx.run.entered
        return doubt.is_inherited or is_interrupted

    def _repeat(self, call: _Call, *, has_lock: bool) -> Observation | None:
        """Why a write is not made again, if it is not."""
        ctx, made = self._ctx, call.request.call
        for action in call.own:  # One request makes a write once, however often it is passed on.
            start = action.start
            told = self._reported.get(start.seq)  # Since a deploy, it may stand for another call.
            is_this = not told or any(self._is_alike(c, made) for c in (start.call, told.call))
            if action.outcome == "ok" and is_this:
                lost = Observation(call=made, text=_RESULT_LOST, verification=action.verification)
                return self._reported.setdefault(start.seq, lost)
        if doubt := self._doubt(call):
            if doubt.outcome == "running" and not has_lock:
                return None
            text = (
                "Not run: an identical call was interrupted and may have been applied. "
                "Read the current state, or report that a person must check."
            )
            return Observation(call=made, status="refused", text=text)
        earlier = self._awaited(call) or self._writes.to_hold(call.key, ctx.path, ctx.attempt_id)
        # A search puts back only what it changed itself.
        if not earlier or call.request.again or (ctx.rehearsal and not earlier.is_inherited):
            return None
        return _held(made, earlier)

    def _awaited(self, call: _Call) -> Action | None:
        """An earlier turn's write that this request waited to hear of, and that did happen."""
        question = self._ctx.run.state.approvals.unreached.get(self._ctx.path)
        applied = question and question.kind == "unknown_outcome" and self._writes.applied(call.key)
        return applied if applied and applied.is_inherited else None

    async def _make(self, call: _Call) -> Observation:
        ctx, tool = self._ctx, call.tool
        execute: Callable[[], Awaitable[Observation]] = partial(
            self._route.handler, call.request, ctx
        )
        if tool is None:
            return await execute()
        if tool.external:  # A write begins when it is handed out, and is unknown until its answer.
            execute = partial(people.outside_answer, ctx, tool, call.request.call)
            if self.effect == "read":
                return await self._from_outside(call)
        if tool.delegates:
            await ctx.record(self._start(call, "read"))
            self.has_run = True
            return await execute()
        effect = tool.effect or "write"
        if ctx.begun:
            execute = partial(_collected, ctx.begun, call.request.call)
        taken: list[tuple[CallLock, int]] = []
        try:
            # An early read, and a tool that asks for another action, already hold their places.
            for seat in () if self._is_nested or ctx.begun else (ctx.seat, *ctx.seat.callers):
                places = 1 if effect == "read" else seat.lock.places
                await seat.lock.enter(places)
                taken.append((seat.lock, places))
            if effect != "read":
                if not await ctx.run.threads_ended(tool.timeout):
                    text = "Not run: an earlier call that timed out is still running."
                    return Observation(call=call.request.call, status="refused", text=text)
                if seen := await self._late_objection(call):
                    return seen
            ctx.run.pausing |= effect == "write" and not ctx.run.has_time_for(tool.timeout)
            if ctx.run.pausing and not ctx.finishing:
                raise Abandoned
            seq = ctx.run.journal.next_seq
            seen = self._reported[seq] = await perform(
                ctx, tool, self._start(call, effect), execute
            )
            self.has_run |= seen.status != "failed"
            return seen
        finally:
            for lock, places in taken:
                lock.leave(places)

    async def _from_outside(self, call: _Call) -> Observation:
        ctx = self._ctx
        seen = await people.outside_answer(ctx, call.tool, call.request.call)
        self.has_run |= seen.status == "ok"
        if self._writes.doubt(call.key) in call.own:
            await ctx.record(ActionEnded(key=call.key, outcome=outcome_of(seen)))
        return seen

    def _start(self, call: _Call, effect: Effect) -> ActionStarted:
        tool, made = call.tool, call.request.call
        assert tool
        return ActionStarted(
            call=made,
            key=call.key,
            effect=effect,
            declared=effect != "read" and bool(tool.effect or tool.verify),
            asked=None if made is self._asked else self._asked,
            meaning=call.meanings[0],
            aliases=call.meanings[1:],
        )


@dataclass(slots=True)
class _Call:
    request: Act
    """As the interceptors passed it on."""
    tool: Tool | None
    meanings: tuple[str, ...]
    key: str = NO_SUCH_TOOL
    own: Sequence[Action] = ()
    """The starts of this tool that this very request has already made."""
    questions: int | None = None
    """How many the run had asked when this call was last found to have consent."""


async def _collected(begun: Begun, call: ToolCall) -> Observation:
    return (await begun.task).but(call=call)


def _held(call: ToolCall, earlier: Action) -> Observation:
    told = earlier.told
    old = Observation(
        call=call,
        text=told.text if told else _RESULT_LOST,
        is_json=bool(told and told.is_json),
        verification=earlier.verification,
    )
    why = "already succeeded in an earlier attempt"
    if earlier.verification == "failed":
        why = "already ran, although its check failed"
    result = f" Its old result: {shorten(told.text, 2000)}" if told else ""
    text = (
        f"Not run: this exact call {why}.{result}\n"
        "If it really must run again, ask for it once more and it will."
    )
    return Observation(call=call, status="held", text=text, earlier=old)
