"""One turn of thinking or of acting, with the history kept valid whatever happens."""

from __future__ import annotations

from collections.abc import Awaitable, Callable, Sequence
from functools import partial
from itertools import groupby
from typing import Any, overload

from fourfold.history import History, ToolCall, ToolResult, ToolResults
from fourfold.messages import Act, MakePlan, Observation, PlanDraft, Think, Thought
from fourfold.models.base import Model
from fourfold.runtime.boundary.stops import HandedOff, Stop, Waiting
from fourfold.runtime.context import Context
from fourfold.runtime.turns.clearing import clear, is_worth_clearing, take_count
from fourfold.runtime.turns.compaction import compact, restate
from fourfold.runtime.turns.inbox import listen
from fourfold.runtime.turns.paging import shown
from fourfold.runtime.turns.tool_search import as_meant
from fourfold.state.wording import changes_made

Job = Callable[[Context], Awaitable[None]]
MAX_CORRECTIONS = 2
MAX_PAUSES = 8
MAX_COMPACTIONS = 3
_NOT_RUN = "Not run: the run ended first."
_ENDED = "the run ended before this call gave a result."


async def think(
    ctx: Context,
    history: History,
    *,
    kind: type[Think] = Think,
    use_tools: bool = True,
    model: Model | None = None,
    aside: bool = False,
) -> Thought:
    """Get calls to make or a usable answer, and append it to the history.

    Cut, malformed, empty and ill-typed replies go back to the model a bounded number of times.
    """
    corrections = pauses = 0
    schema = ctx.output.schema if ctx.output else None
    await listen(ctx, history)
    while True:
        request = kind(
            history=history,
            use_tools=use_tools,
            answer_schema=schema,
            model=model,
            may_compact=True,
            aside=aside and not corrections,
        )
        thought = await fitted(ctx, request)
        if thought.calls:
            thought = _with_ids(thought, history, use_tools)
        is_reworded = thought.meta.digest not in ("", request.fingerprint())
        if thought.text or thought.calls or thought.stop == "pause":
            history.append(thought.message, is_bound=not is_reworded, unsigned=thought.unsigned)
        if (usage := thought.meta.usage) and usage.requests == 1 and usage.input_tokens:
            await take_count(ctx, history, usage.input_tokens + usage.output_tokens)
        if thought.stop == "pause" and (pauses := pauses + 1) <= MAX_PAUSES:
            continue
        problem = _problem(ctx, thought)
        if problem is None:
            return thought
        is_cut = thought.stop in ("truncated", "pause")
        if (corrections := corrections + 1) > MAX_CORRECTIONS or not problem:
            if is_cut:
                raise Stop("truncated", "The model's reply was cut off.", output=thought.text)
            detail = f"The model gave no usable reply. It was last told: {problem}"
            raise Stop("invalid_output", detail, output=thought.text, status="failed")
        history.append(problem)


def note_reply(ctx: Context, history: History, reply: Thought | PlanDraft) -> None:
    """A model has now seen this history."""
    if ctx.hears and ctx.answers:
        ctx.run.heard = max(ctx.run.heard, history.heard)
    if isinstance(reply, Thought) and reply.screened and not reply.calls:
        ctx.seat.passed.add(hash(reply.text))


def _problem(ctx: Context, thought: Thought) -> str | None:
    """What to tell the model. Empty where asking again would not help."""
    if thought.stop != "done":
        spoke = thought.text and thought.stop != "invalid"
        return thought.problem or ("" if spoke else "Your reply was unusable. Give a shorter one.")
    if thought.calls:
        return None
    if not thought.text.strip():
        return "Your reply was empty. Give your answer."
    try:
        if ctx.output:
            ctx.output.parse(thought.text)
    except ValueError as error:
        return f"Your answer does not fit the schema: {error}. Reply with the corrected JSON alone."
    return None


@overload
async def fitted(ctx: Context, request: Think) -> Thought: ...
@overload
async def fitted(ctx: Context, request: MakePlan) -> PlanDraft: ...
async def fitted(ctx: Context, request: Any) -> Any:
    """Ask, compacting the request's history where it is too long. Each try is strictly smaller."""
    history, model, must = request.history, ctx.model_for(request), False
    for compactions in range(MAX_COMPACTIONS + 1):
        if not must:
            await clear(ctx, history, model)
        if history.unsigned:
            await restate(ctx, history)
        reply = await ctx.ask(request)
        if reply.stop == "refusal":
            raise Stop("refusal", "The model refused.", output=reply.text, status="failed")
        if reply.stop not in ("crowded", "overflow"):
            note_reply(ctx, history, reply)
            return reply
        must = reply.stop == "overflow"
        if compactions == MAX_COMPACTIONS:
            break
        if must and await clear(ctx, history, model, must=True):
            continue
        if not await compact(ctx, history, required=must) and must:
            break
        request = request.model_copy(update={"may_compact": False})
    raise Stop("context_overflow", "The request does not fit the model's context window.")


def _with_ids(thought: Thought, history: History, use_tools: bool) -> Thought:
    """A user's planner need not invent call ids, and no server can force a call."""
    if not use_tools:
        return thought.model_copy(update={"calls": (), "native": None})
    ids = {call.id for call in thought.calls}
    if len(ids) == len(thought.calls) and "" not in ids and ids.isdisjoint(history.call_ids):
        return thought
    prefix = f"call_{history.digest[:8]}"
    calls = [c.model_copy(update={"id": f"{prefix}_{i}"}) for i, c in enumerate(thought.calls)]
    return thought.model_copy(update={"calls": tuple(calls), "native": None})


async def act(ctx: Context, history: History, calls: Sequence[ToolCall]) -> list[Observation]:
    """Make a turn's calls, reads together and the rest in order, and append one result for each,
    even when the run is cut short."""
    allowed = ctx.limits.calls_per_turn
    seen: dict[int, Observation] = {}
    paths: dict[int, str] = {}
    named = [as_meant(ctx, call) for call in calls[:allowed]]

    async def one(index: int, at: Context) -> None:
        paths[index] = at.next_path
        try:
            seen[index] = await at.ask(Act(call=named[index]))
        except HandedOff as handed:
            seen[index] = handed.observation
            raise

    def gap(index: int) -> str:
        if index >= allowed:
            return f"Not run: {allowed} calls a turn at most."
        return _cut_short(ctx, paths[index]) if index in paths else _NOT_RUN

    try:
        if len(named) == 1:
            await one(0, ctx)
        else:
            await _in_order(ctx, named, [partial(one, index) for index in range(len(named))])
    finally:
        texts = dict(zip(seen, shown(list(seen.values()), ctx.limits.result_chars), strict=True))
        results = [
            ToolResult(call_id=call.id, text=texts[i], media=got.media, is_error=got.is_error)
            if (got := seen.get(i))
            else ToolResult(call_id=call.id, text=gap(i), is_error=True)
            for i, call in enumerate(calls)
        ]
        history.append(ToolResults(results=tuple(results)))
        for index, got in seen.items():
            if is_worth_clearing(results[index]):
                history.sources[calls[index].id] = got.seq
    return [seen[index] for index in sorted(seen)]


def _cut_short(ctx: Context, path: str) -> str:
    """What is true of a call that gave no result."""
    state = ctx.run.state
    if changes := changes_made(state.writes, path):
        is_known = all(action.outcome == "ok" for action in state.writes.within(path))
        return (
            f"{'Interrupted' if is_known else 'Interrupted, outcome unknown'}: {_ENDED}\n{changes}"
        )
    return f"Interrupted: {_ENDED}" if path in state.unanswered else _NOT_RUN


async def _in_order(ctx: Context, calls: Sequence[ToolCall], jobs: Sequence[Job]) -> None:
    # Positions are fixed first, so that they do not depend on what each tool declares.
    positions = [ctx.child() for _ in calls]
    runner = ctx.child()
    waiting = False

    def is_read(index: int) -> bool:
        tool = ctx.tools.get(calls[index].name)
        return tool is None or tool.effect == "read"

    for reads, run in groupby(range(len(calls)), is_read):
        indexes = list(run)
        for batch in [indexes] if reads else [[index] for index in indexes]:
            for index in batch:
                # Behind a call that waits, the others only ask for their approvals.
                positions[index].paused |= waiting
            try:
                await runner.gather([partial(_at, jobs[i], positions[i]) for i in batch])
            except Waiting:
                waiting = True
                if (tool := ctx.tools.get(calls[batch[0]].name)) and tool.hands_to:
                    raise  # The calls after it may never run, so nobody is asked about them.
    if waiting:
        raise Waiting


async def _at(job: Job, position: Context, _: Context) -> None:
    await job(position)
