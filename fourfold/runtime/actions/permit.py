"""Whether a call may run: the guard, the rules for writes, approval, and its turn at the lock.

This belongs to the runtime and comes after every interceptor, so that no actor can switch it off.
"""

from __future__ import annotations

from collections.abc import Awaitable, Callable
from dataclasses import dataclass
from functools import partial

from fourfold.errors import ConfigurationError
from fourfold.history import ToolCall
from fourfold.messages import Act, ActionEnded, ActionStarted, Observation
from fourfold.runtime.actions import guarding, people, repeats
from fourfold.runtime.actions.perform import outcome_of, perform
from fourfold.runtime.boundary import matching
from fourfold.runtime.boundary.call_lock import CallLock
from fourfold.runtime.boundary.position import Begun
from fourfold.runtime.boundary.stops import Abandoned, Waiting
from fourfold.runtime.bus.routing import Route
from fourfold.runtime.context import Context
from fourfold.state.call_keys import meanings_of
from fourfold.state.precedents import Precedents, precedents
from fourfold.tools import Effect, Tool


class Permit:
    """The end of one request's chain. An interceptor may call it more than once."""

    key = ""
    tool: Tool | None = None
    effect: Effect | None = None
    pause: Waiting | Abandoned | None = None
    has_run = False
    _question: ToolCall | None = None

    def __init__(self, ctx: Context, written: ToolCall, asked: ToolCall, route: Route) -> None:
        self._ctx = ctx
        self._written = written
        self._asked = asked
        self._route = route
        self._is_nested = ctx.in_tool
        self._earlier = ctx.run.state.unanswered.get(ctx.path)
        """What an earlier process had started here."""
        self._reported: dict[int, Observation] = {}
        """By the number of its start: each action that the interceptors have been told of."""

    async def __call__(self, request: Act) -> Observation:
        tool = self._ctx.tools.get(request.call.name)
        effect = (tool.effect or "write") if tool else None
        if tool and (tool.delegates or (tool.external and not tool.effect)):
            effect = "read"  # A sub-agent's calls are counted one by one, and a question is none.
        call = _Call(request, tool, meanings_of(tool, request.call, self._asked) if tool else ())
        if self._earlier:
            matching.check_is_same_call(self._ctx, self._earlier, self._asked, request.call)
        self.tool, self.effect = tool, effect
        try:
            seen = await self._objection(call) or await self._make(call)
        except (Waiting, Abandoned) as pause:
            self.pause = pause
            raise
        self.key = call.key
        return seen.but(key=call.key, effect=effect)

    def _look_back(self, call: _Call) -> Precedents:
        """Give the call its key. All this is good until the next wait: other branches go on."""
        ctx, tool, made = self._ctx, call.tool, call.request.call
        spelled = self._written if made is self._asked else made  # As stored keys have it.
        twins = ctx.run.keys.twins(ctx.agent, tool, spelled, call.meanings) if tool else ()
        found = precedents(ctx.run.state.writes, ctx.path, ctx.attempt_id, made.name, tool, twins)
        self.key = call.key = found.key
        return found

    async def _objection(self, call: _Call) -> Observation | None:
        """What to say instead of making the call, as far as that is known before its turn."""
        ctx, run, tool, made = self._ctx, self._ctx.run, call.tool, call.request.call
        before = self._look_back(call)
        if run.recorded:
            await matching.check_not_skipped(ctx, call.key)
            before = self._look_back(call)
        if (is_out := people.is_out(ctx, made)) or (tool and tool.external):
            self._check_is_only_question(made)
        if is_out:  # No rule and no deploy may drop its answer now.
            return await self._from_outside(call)
        if seen := self._made_already(call, before):
            return seen
        if (doubt := before.doubt) and ctx.paused and doubt not in before.own:
            raise Waiting  # The call before it may settle this too.
        # Within one process, the model has heard of a doubt, and its call is simply refused.
        was_interrupted = doubt and doubt in before.own and doubt.start.seq < run.entered
        if doubt and (doubt.is_inherited or was_interrupted):
            if seen := await people.recover(ctx, tool, made, doubt):
                self._reported[doubt.start.seq] = seen
                return seen
            before = self._look_back(call)
        elif run.guard and not before.own:
            turn, attempt = run.state.turn, ctx.attempt_id
            if why := run.state.tally.objection(run.guard, tool, attempt, turn, call.key):
                return await guarding.refuse(ctx, tool, call.key, made, why)
        if seen := self._repeat(call, before, has_lock=False):
            return seen
        if not any([own.outcome == "running" for own in before.own]):  # That may make it needless.
            seen = await self._consent(call)
        is_a_question = tool and tool.external and self.effect == "read"
        if seen is None and ctx.paused and not is_a_question:
            raise Waiting
        return seen

    async def _late_objection(self, call: _Call) -> Observation | None:
        """While a write waited for its turn, another branch may have made it, or asked about it."""
        while True:
            before = self._look_back(call)
            if seen := self._made_already(call, before) or self._repeat(
                call, before, has_lock=True
            ):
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

    def _made_already(self, call: _Call, before: Precedents) -> Observation | None:
        """One request makes a write once, however often it is passed on."""
        made = call.request.call
        for action in before.own:
            start = action.start
            told = self._reported.get(start.seq)  # Since a deploy, it may stand for another call.
            is_this = not told or any(self._is_alike(c, made) for c in (start.call, told.call))
            if action.outcome == "ok" and is_this:
                return self._reported.setdefault(start.seq, repeats.result_of(made, action))
        return None

    def _repeat(self, call: _Call, before: Precedents, *, has_lock: bool) -> Observation | None:
        """Why a write is not made again, if it is not."""
        made = call.request.call
        if before.doubt:
            may_end_first = before.doubt.outcome == "running" and not has_lock
            return None if may_end_first else repeats.in_doubt(made)
        earlier = before.unheard_of
        # A search puts back only what it changed itself.
        if not earlier or call.request.again or (self._ctx.rehearsal and not earlier.is_inherited):
            return None
        return repeats.held(made, earlier)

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
        if (writes := ctx.run.state.writes).doubt(call.key) in writes.at(ctx.path):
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
    key: str = ""
    questions: int | None = None
    """How many the run had asked when this call was last found to have consent."""


async def _collected(begun: Begun, call: ToolCall) -> Observation:
    return (await begun.task).but(call=call)
