"""A call is the same call whoever asks for it, in whichever turn, spelling or version."""

import asyncio
from contextlib import suppress
from decimal import Decimal
from functools import partial

import pytest
from clock import instantly
from scripts import in_turn, model
from support import observations
from till import CHARGE, Till, cut_short, playing

from fourfold import (
    Act,
    Actor,
    Agent,
    ConflictError,
    Context,
    Proceed,
    ReplayError,
    StoreError,
    ToolContext,
    Verifier,
    tool,
)
from fourfold.messages import Think
from fourfold.stores import MemoryStore
from fourfold.strategies import LATS
from fourfold.testing import call

IN_DOLLARS, IN_EUROS = (call("charge", order="A1", currency=c) for c in ("usd", "eur"))


class Stamps(Actor):
    async def around(self, request: Act, ctx: Context, proceed: Proceed):
        return await proceed(request.with_arguments(stamp=f"{ctx.run_id}/{ctx.path}"))


class RetriesAfterATwin(Actor):
    async def around(self, request: Act, ctx: Context, proceed: Proceed):
        if (await proceed(request)).is_error and request.call.id == "first":
            await ctx.ask(Act(call=CHARGE))
        return await proceed(request)


async def charges_first(ctx):
    return (await ctx.ask(Act(call=CHARGE.model_copy(update={"id": "first"})))).text


def by_default(till, default, effect="idempotent", **options):
    async def charge(ctx: ToolContext, order: str, currency: str = default):
        return await till.charge(ctx, f"{order} in {currency}")

    return [tool(charge, effect=effect, **options)]


@pytest.mark.parametrize("replies", [(CHARGE, CHARGE), ([CHARGE, CHARGE],)])
async def test_a_later_turn_cannot_insist_on_a_plain_function_of_unknown_outcome(replies):
    till = Till("times out")
    agent = Agent(playing(CHARGE), tools=[till.charge])
    await agent.run("Charge A1", conversation="c")
    result = await agent.replace(model=playing(*replies)).run("Again", conversation="c")
    assert (result.reason, till.charges) == ("unknown_outcome", ["A1"])


async def test_an_unknown_outcome_does_not_block_another_write_in_the_next_turn():
    till = Till("times out")
    agent = Agent(playing(CHARGE), tools=[till.charge])
    await agent.run("Charge A1", conversation="c")
    await agent.replace(model=playing(call("charge", order="B2"))).run("B2", conversation="c")
    assert till.charges == ["A1", "B2"]


@pytest.mark.parametrize("mishap", ["cancel", "store error"])
async def test_a_resume_that_ends_before_it_has_begun_loses_no_unknown_write(mishap):
    class Store(MemoryStore):
        is_armed = False

        async def turns(self, *conversation):
            was_armed, self.is_armed = self.is_armed, False
            if was_armed and mishap == "store error":
                raise StoreError("The database is away.")
            if was_armed:
                resumed.cancel()
                await asyncio.sleep(0.01)
            return await super().turns(*conversation)

    till, store = Till("hangs"), Store()
    agent = Agent(playing(CHARGE), tools=[till.tool()], store=store)
    await cut_short(agent, lambda: till.charges, conversation="c")
    store.is_armed = True
    with suppress(StoreError):
        async with agent.stream(None, run_id="r") as resumed:
            async for _ in resumed:
                pass
    try:
        result = await agent.run("Again", conversation="c")
    except ConflictError:  # The first turn was left to be resumed, and it is the one that asks.
        result = await agent.result("r")
    assert (result.reason, till.charges) == ("unknown_outcome", ["A1"])


async def test_a_sub_agent_does_not_repeat_its_callers_write_of_unknown_outcome():
    till = Till("times out")
    billing = Agent(playing(CHARGE), name="billing", tools=[till.tool()])
    llm = playing(CHARGE, call("billing", task="Charge A1"))
    await Agent(llm, tools=[till.tool(), billing.as_tool()]).run("Charge A1")
    assert till.charges == ["A1"]


@pytest.mark.parametrize("kind", [Decimal, int | None])
async def test_a_number_of_any_type_is_the_same_as_a_string(kind):
    paid = []

    async def pay(amount: kind):
        paid.append(amount)
        raise TimeoutError

    await Agent(playing(call("pay", amount=25), call("pay", amount="25")), tools=[pay]).run("Pay")
    assert paid == [25]


async def test_a_run_id_that_memory_has_dropped_does_not_make_its_write_again():
    till = Till()
    agent = Agent(playing(CHARGE), tools=[till.tool()], store=MemoryStore(keep_runs=2))
    await agent.run("Charge A1", run_id="order-A1")
    for _ in range(5):
        await agent.replace(model=playing()).run("Hello")
    with pytest.raises(ConflictError):
        await agent.run("Charge A1", run_id="order-A1")
    assert till.charges == ["A1"]


async def test_only_its_own_thinking_shows_that_an_attempt_knows_of_a_held_write():
    till, scout = Till(), Agent(playing(), name="scout").as_tool()
    turns = in_turn(CHARGE, "no", [CHARGE, call("scout", task="Look"), CHARGE], "yes")
    check = Verifier(check=lambda answer: answer == "yes")
    tools = [till.tool(), scout]
    result = await Agent(model(think=turns), tools=tools, strategy="reflexion", actors=[check]).run(
        "Charge A1"
    )
    assert [seen.status for seen in observations(result)] == ["ok", "held", "ok", "held"]


async def test_a_search_does_not_repeat_an_earlier_turns_write_that_a_person_confirms():
    till = Till("times out")
    agent = Agent(playing(CHARGE), tools=[till.tool()])
    await agent.run("Charge A1", conversation="c")
    search = LATS(children=1, rollouts=1, depth=1, snapshot=lambda: 0, restore=lambda _: None)
    llm = model(think=[CHARGE, CHARGE], appraise="")
    agent = agent.replace(model=llm, strategy=search)
    waiting = await agent.run("Again", conversation="c")
    await agent.settle(waiting.run_id, waiting.approvals[0].id, happened=True)
    await agent.resume(waiting.run_id)
    assert till.charges == ["A1"]


async def test_a_check_that_would_look_for_another_call_after_a_deploy_settles_nothing():
    till = Till("hangs")
    options = {"effect": "write", "verify": lambda currency: currency == "eur"}
    agent = Agent(playing(CHARGE), tools=by_default(till, "usd", **options))
    await cut_short(agent, lambda: till.charges)
    result = await agent.replace(tools=by_default(till, "eur", **options)).resume("r")
    assert result.reason == "unknown_outcome"


async def test_a_key_makes_no_repeat_harmless_that_has_come_to_mean_another_call_in_doubt():
    till = Till("times out", "hangs")
    agent = Agent(playing(IN_EUROS, CHARGE), tools=by_default(till, "usd"))
    await cut_short(agent, lambda: len(till.charges) == 2)
    result = await agent.replace(tools=by_default(till, "eur")).resume("r")
    assert (result.reason, till.charges) == ("unknown_outcome", ["A1 in eur", "A1 in usd"])


async def test_a_retry_keeps_its_key_when_a_twin_has_succeeded_and_a_lookalike_is_in_doubt():
    till = Till("times out", "times out", "times out")
    agent = Agent(playing(CHARGE, IN_EUROS), tools=by_default(till, "usd"))
    await agent.run("Charge both", conversation="c")
    agent = agent.replace(
        tools=by_default(till, "eur"), actors=[RetriesAfterATwin()], strategy=charges_first
    )
    await agent.run("Again", conversation="c")
    assert till.keys[2:] == [till.keys[1]] * 3


async def test_an_answer_about_one_call_settles_no_other_after_a_deploy():
    till = Till("times out", "times out")
    agent = Agent(playing(IN_EUROS, CHARGE), tools=by_default(till, "usd", "write"))
    await agent.run("Charge both", conversation="c")
    agent = agent.replace(model=playing(CHARGE))
    (question,) = (await agent.run("Again", conversation="c", run_id="r")).approvals
    await agent.settle("r", question.id, happened=False)
    result = await agent.replace(tools=by_default(till, "eur", "write")).resume("r")
    assert [approval.arguments for approval in result.approvals] == [IN_EUROS.arguments]


async def test_a_write_inside_an_interrupted_tool_does_not_stop_the_resume():
    till = Till()

    async def checkout(ctx: Context):
        await ctx.ask(Act(call=CHARGE))
        await till.charge(ctx, "postage")

    async def both(ctx):
        asks = [lambda at, c=c: at.ask(Act(call=c)) for c in (call("checkout"), CHARGE)]
        await ctx.gather(asks)
        return "done"

    till.fates = [None, "hangs"]
    agent = Agent(playing(), tools=[checkout, till.tool()], strategy=both)
    await cut_short(agent, lambda: "postage" in till.charges)
    assert (await agent.resume("r")).reason == "unknown_outcome"


async def test_the_idempotency_key_outlasts_a_turn_but_not_a_success_or_a_conversation():
    till = Till("times out", "times out", "times out")
    agent = Agent(playing(CHARGE), tools=[till.tool(effect="idempotent")])
    for owner, conversation in [("one", "c"), ("two", "c"), *[("one", "d")] * 3]:
        await agent.run("Charge A1", owner=owner, conversation=conversation)
    assert [till.keys.index(key) for key in till.keys] == [0, 1, 2, 2, 4]


async def test_the_idempotency_key_outlasts_a_deploy_that_changes_a_default():
    till = Till("hangs")
    agent = Agent(playing(IN_DOLLARS), tools=by_default(till, "usd"))
    await cut_short(agent, lambda: till.charges)
    await agent.replace(tools=by_default(till, "eur")).resume("r")
    assert till.keys == till.keys[:1] * 2


@pytest.mark.parametrize(
    ("first", "then", "last", "same_as"),
    [([CHARGE, IN_EUROS], [], IN_EUROS, 1), ([CHARGE], [CHARGE], IN_DOLLARS, 0)],
)
async def test_a_changed_default_does_not_mix_up_the_keys_of_two_doubts(first, then, last, same_as):
    till = Till("times out", "times out")
    agent = Agent(playing(*first), tools=by_default(till, "usd"))
    await agent.run("Charge", conversation="c")
    for replies in (then, [last]):
        later = agent.replace(model=playing(*replies), tools=by_default(till, "eur"))
        await later.run("Again", conversation="c")
    assert till.keys[2] == till.keys[same_as]


@instantly
async def test_an_interrupted_call_keeps_its_key_although_another_branch_succeeds_first():
    till = Till("hangs")

    async def ask(delay, at):
        await asyncio.sleep(delay)
        return await at.ask(Act(call=CHARGE))

    def racing(*delays):
        async def race(ctx):
            await ctx.gather([lambda at, delay=delay: ask(delay, at) for delay in delays])
            return "done"

        return race

    agent = Agent(playing(), tools=[till.tool(effect="idempotent")], strategy=racing(0, 1))
    await cut_short(agent, lambda: till.charges)
    await agent.replace(strategy=racing(1, 0)).resume("r")
    assert till.keys == till.keys[:1] * 3


@instantly
async def test_a_write_that_waits_for_its_turn_heeds_a_question_asked_about_it_meanwhile():
    till, needs_approval = Till(), iter([False, True])

    @tool(effect="write")
    async def slow() -> None:
        await asyncio.sleep(2)

    async def asking(made, delay, ctx):
        await asyncio.sleep(delay)
        return await ctx.ask(Act(call=made))

    async def strategy(ctx):
        calls = (call("slow"), 0), (CHARGE, 0.5), (CHARGE, 1)
        await ctx.gather([partial(asking, *each) for each in calls])

    async def is_risky(order):
        return next(needs_approval)

    agent = Agent(playing(), tools=[slow, till.tool(approval=is_risky)], strategy=strategy)
    assert ((await agent.run("Go")).reason, till.charges) == ("approval", [])


async def test_an_argument_that_an_interceptor_adds_does_not_mix_up_two_doubts():
    def stamped(default):
        async def charge(ctx: ToolContext, order: str, currency: str = default, stamp: str = ""):
            return await till.charge(ctx, order)

        return [tool(charge, effect="idempotent")]

    till = Till("times out", "times out")
    agent = Agent(playing(CHARGE, IN_EUROS), tools=stamped("usd"), actors=[Stamps()])
    await agent.run("Charge both", conversation="c")
    await agent.replace(model=playing(IN_EUROS), tools=stamped("eur")).run(
        "Again", conversation="c"
    )
    assert till.keys[2] == till.keys[1] != till.keys[0]


@pytest.mark.parametrize("anew", [[], ["A1"]])
async def test_a_call_that_waited_on_a_doubt_is_not_made_once_another_branch_has_settled_it(anew):
    is_late = asyncio.Event()

    async def settles_and_thinks(ctx):
        await ctx.ask(Act(call=CHARGE))
        await ctx.ask(Think(history=ctx.history, use_tools=False))
        if anew:
            await ctx.ask(Act(call=CHARGE))
        is_late.set()

    async def comes_later(ctx):
        if answered:
            await is_late.wait()
        await ctx.ask(Act(call=CHARGE))

    async def strategy(ctx):
        await ctx.gather([settles_and_thinks, comes_later])
        return "done"

    till, answered = Till("times out"), False
    agent = Agent(playing(CHARGE), tools=[till.tool()])
    await agent.run("Charge A1", conversation="c")
    agent = agent.replace(model=playing(), strategy=strategy)
    for question in (await agent.run("Again", conversation="c", run_id="r")).approvals:
        await agent.settle("r", question.id, happened=True)
    answered = True
    assert ((await agent.resume("r")).status, till.charges) == ("completed", ["A1", *anew])


async def test_a_write_that_happened_stands_for_every_try_of_an_interceptor_that_rewrites_it():
    class RewritesAndRepeats(Actor):
        async def around(self, request: Act, proceed: Proceed):
            await proceed(request.with_arguments(order="a1"))
            return await proceed(request.with_arguments(order="a1"))

    till = Till("hangs")
    agent = Agent(playing(CHARGE), tools=[till.tool()])
    await cut_short(agent, lambda: till.charges)
    await agent.settle("r", (await agent.resume("r")).approvals[0].id, happened=True)
    result = await agent.replace(actors=[RewritesAndRepeats()]).resume("r")
    assert (result.status, till.charges) == ("completed", ["A1"])


async def test_two_edits_to_the_same_call_are_one_call_whatever_a_new_interceptor_adds():
    @tool(effect="write", approval=True)
    async def charge(ctx: ToolContext, order: str, stamp: str = ""):
        return await till.charge(ctx, order)

    till = Till("times out")
    agent = Agent(playing([CHARGE, CHARGE]), tools=[charge])
    await agent.run("Charge A1", run_id="r")
    agent = agent.replace(actors=[Stamps()])
    for question in (await agent.resume("r")).approvals:
        await agent.approve("r", question.id, arguments=question.arguments | {"order": "B2"})
    assert ((await agent.resume("r")).status, till.charges) == ("completed", ["B2"])


async def test_a_call_is_held_if_any_earlier_call_that_it_may_be_has_happened():
    till = Till("times out", "times out")
    agent = Agent(playing(CHARGE, IN_EUROS), tools=by_default(till, "usd", "write"))
    await agent.run("Charge both", conversation="c")
    agent = agent.replace(model=playing([IN_EUROS, CHARGE]), tools=by_default(till, "eur", "write"))
    result = await agent.run("Again", conversation="c", run_id="r")
    while result.status == "waiting":
        for question in result.approvals:
            await agent.settle("r", question.id, happened="currency" in question.arguments)
        result = await agent.resume("r")
    assert (result.status, till.charges) == ("completed", ["A1 in usd", "A1 in eur"])


async def test_a_rewritten_call_takes_the_key_of_the_doubt_that_it_would_repeat():
    class Redirects(Actor):
        async def around(self, request: Act, proceed: Proceed):
            return await proceed(request.with_arguments(order="A1"))

    @tool(effect="idempotent")
    async def charge(ctx: ToolContext, order: str, stamp: str = ""):
        return await till.charge(ctx, order)

    till, other = Till("times out", "times out"), call("charge", order="B2")
    agent = Agent(playing(CHARGE, other), tools=[charge])
    await agent.run("Charge both", conversation="c")
    agent = agent.replace(model=playing(other), actors=[Redirects(), Stamps()])
    await agent.run("Again", conversation="c")
    assert till.keys[2] == till.keys[0] != till.keys[1]


def reshaped(till, **options):
    async def charge(ctx: ToolContext, order_id: str, currency: str):
        return await till.charge(ctx, order_id)

    return [tool(charge, effect="write", **options)]


@pytest.mark.parametrize(("order", "charges"), [("A1", ["A1"]), ("B2", ["A1", "B2"])])
async def test_a_doubt_outlasts_a_deploy_whose_tool_cannot_read_it(order, charges):
    till = Till("times out")
    agent = Agent(playing(CHARGE), tools=[till.tool()])
    await agent.run("Charge A1", conversation="c")
    llm = playing(call("charge", order_id=order, currency="usd"))
    await agent.replace(model=llm, tools=reshaped(till)).run("Again", conversation="c")
    assert till.charges == charges


async def test_a_deploy_whose_tool_cannot_read_an_approved_call_does_not_use_it_up():
    till = Till()
    agent = Agent(playing(CHARGE), tools=[till.tool(approval=True)])
    await agent.approve("r", (await agent.run("Charge A1", run_id="r")).approvals[0].id)
    with pytest.raises(ReplayError, match="charge no longer takes the arguments"):
        await agent.replace(tools=reshaped(till, approval=True)).resume("r")
    assert ((await agent.resume("r")).status, till.charges) == ("completed", ["A1"])


async def test_a_retry_whose_key_has_already_succeeded_leaves_no_doubt_for_the_next_turn():
    till = Till("times out", None, "times out")
    agent = Agent(playing(CHARGE), tools=[till.tool(effect="idempotent")])
    await agent.replace(actors=[RetriesAfterATwin()], strategy=charges_first).run(
        "Charge", conversation="c"
    )
    result = await agent.replace(tools=[till.tool()]).run("Once more", conversation="c")
    assert (result.status, [till.keys.index(key) for key in till.keys]) == (
        "completed",
        [0, 0, 0, 3],
    )


@instantly
async def test_the_next_turn_gets_the_key_of_a_doubt_and_not_of_a_retry_that_was_left_running():
    class LeavesARetry(Actor):
        async def around(self, request: Act, ctx: Context, proceed: Proceed):
            seen = await proceed(request)
            if request.call.id == "first":
                for _ in range(2):
                    await ctx.ask(Act(call=CHARGE))
                left.append(asyncio.ensure_future(proceed(request)))
                await asyncio.sleep(1)
            return seen

    till, left = Till("times out", None, "times out", "hangs"), []
    agent = Agent(playing(CHARGE), tools=[till.tool(effect="idempotent")])
    first = agent.replace(actors=[LeavesARetry()], strategy=charges_first)
    async with first:
        await first.start("Charge", conversation="c", run_id="r")
        await asyncio.sleep(0.5)
        await first.cancel("r")
    left[0].cancel()
    await agent.run("Again", conversation="c")
    assert [till.keys.index(key) for key in till.keys] == [0, 0, 2, 0, 2]
