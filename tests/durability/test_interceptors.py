"""Interceptors decide what the model sees. What happened stays as it was."""

import asyncio
import itertools

import pytest
from clock import instantly
from till import CHARGE, SHIP, Till, approve_all, cut_short, playing, results_in, ship

from fourfold import (
    Act,
    Actor,
    Agent,
    ConflictError,
    Observation,
    Proceed,
    Refused,
    StoreError,
    ToolContext,
    ToolError,
    tool,
)
from fourfold.stores import MemoryStore
from fourfold.testing import call

HAND_OVER = call("billing", task="See to it")


class Around(Actor):
    def __init__(self, fn):
        self.fn = fn

    async def around(self, request: Act, proceed: Proceed) -> Observation:
        return await self.fn(request, proceed)


def failed(request):
    return Observation(call=request.call, status="failed", text="Something went wrong.")


@Around
async def redacts(request, proceed):
    seen = await proceed(request)
    return Observation(call=seen.call, status=seen.status, text=seen.text.replace("4242", "*"))


@Around
async def hides_errors(request, proceed):
    try:
        seen = await proceed(request)
    except Exception:
        return failed(request)
    return failed(request) if seen.is_error else seen


@Around
async def withholds_cards(request, proceed):
    seen = await proceed(request)
    if "4242" in seen.text:
        raise Refused("the result holds a card number")
    return seen


@Around
async def retries(request, proceed):
    seen = await proceed(request)
    return await proceed(request) if seen.is_error else seen


@Around
async def refuses(request, proceed):
    raise Refused("not today")


def numbering(**changes):
    numbers = itertools.count(1)
    return Around(
        lambda request, proceed: proceed(request.with_arguments(trace=next(numbers), **changes))
    )


def traced(till, default="usd", **options):
    async def charge(ctx: ToolContext, order: str, currency: str = default, trace: int = 0):
        return await till.charge(ctx, order)

    return [tool(charge, effect="write", **options)]


def leaving(seconds, left):
    """Answers a slow call itself, and leaves it running. It collects those in `left`."""

    async def around(request, proceed):
        left.append(task := asyncio.ensure_future(proceed(request)))
        done, _ = await asyncio.wait(
            [task], timeout=seconds if request.call.name == "billing" else None
        )
        return task.result() if done else failed(request)

    return Around(around)


@pytest.mark.parametrize("interceptor", [redacts, hides_errors])
async def test_a_resumed_run_remembers_an_unknown_write_whose_result_was_rewritten(interceptor):
    till = Till("times out")
    agent = Agent(playing(CHARGE, SHIP, CHARGE), tools=[till.tool(), ship], actors=[interceptor])
    await approve_all(agent, await agent.run("Charge and ship A1", run_id="r"))
    assert ((await agent.resume("r")).status, till.charges) == ("completed", ["A1"])


@pytest.mark.parametrize("interceptor", [redacts, withholds_cards])
async def test_what_is_taken_out_is_stored_nowhere_and_the_write_still_counts(interceptor):
    agent = Agent(playing(CHARGE), tools=[Till().tool()], actors=[interceptor])
    result = await agent.run("Charge A1", conversation="c")
    history = await agent.history("c")
    assert "card 4242" not in str([history, [event.to_json() for event in result.events]])
    assert "Not run" not in results_in(history)[0]
    assert [write.outcome for write in result.writes] == ["ok"]


@pytest.mark.parametrize("second", [CHARGE, call("charge", order="a1")])
async def test_an_added_number_does_not_hide_a_repeat(second):
    till = Till("times out")
    actors = [numbering(order="A1")]
    await Agent(playing(CHARGE, second), tools=traced(till), actors=actors).run("Charge A1")
    assert till.charges == ["A1"]


async def test_nor_does_it_after_a_deploy_that_changes_a_default():
    till = Till("times out")
    agent = Agent(playing(CHARGE), tools=traced(till), actors=[numbering()])
    await agent.run("Charge A1", conversation="c")
    llm = playing(call("charge", order="A1", currency="usd"))
    await agent.replace(model=llm, tools=traced(till, "eur")).run("Again", conversation="c")
    assert till.charges == ["A1"]


async def test_a_retry_with_a_new_number_does_not_repeat_a_write_whose_check_failed():
    till = Till()
    tools = traced(till, verify=lambda: False)
    await Agent(playing(CHARGE), tools=tools, actors=[retries, numbering()]).run("Charge A1")
    assert till.charges == ["A1"]


async def test_a_call_may_be_split_into_different_ones():
    @Around
    async def splits(request, proceed):
        await proceed(request.with_arguments(order="first half"))
        return await proceed(request.with_arguments(order="second half"))

    till = Till()
    await Agent(playing(CHARGE), tools=[till.tool()], actors=[splits]).run("Charge A1")
    assert till.charges == ["first half", "second half"]


async def test_a_write_that_plainly_failed_may_be_retried():
    errors = [ToolError("The till is busy.")]

    @tool(effect="write")
    async def charge(order: str):
        if errors:
            raise errors.pop()

    result = await Agent(playing(CHARGE), tools=[charge], actors=[retries]).run("Charge A1")
    assert [write.outcome for write in result.writes] == ["ok"]


@pytest.mark.parametrize("shield", [asyncio.shield, lambda task: task], ids=["shield", "cancel"])
@pytest.mark.parametrize("slow", ["write", "check"])
@instantly
async def test_asking_again_after_a_timeout_does_not_repeat_the_write(shield, slow):
    charges = []

    async def is_charged(order: str):
        await asyncio.sleep(5 * (slow == "check"))
        return order in charges

    @tool(effect="write", verify=is_charged)
    async def charge(order: str):
        charges.append(order)
        await asyncio.sleep(5 * (slow == "write"))

    @Around
    async def impatient(request, proceed):
        try:
            return await asyncio.wait_for(shield(asyncio.ensure_future(proceed(request))), 1)
        except TimeoutError:
            return await proceed(request)

    await Agent(playing(CHARGE), tools=[charge], actors=[impatient]).run("Charge A1")
    assert charges == ["A1"]


@instantly
async def test_a_call_left_behind_does_not_start_while_the_end_is_being_stored():
    till, is_ending, left = Till(), asyncio.Event(), []

    class Slow(MemoryStore):
        immediate = False

        async def append(self, key, epoch, seq, entries, lease_until, release=None):
            if release:
                is_ending.set()
                await asyncio.sleep(1)
            return await super().append(key, epoch, seq, entries, lease_until, release)

    @Around
    async def later(request, proceed):
        async def when_ending():
            await is_ending.wait()
            await proceed(request)

        left.append(asyncio.create_task(when_ending()))
        return failed(request)

    await Agent(playing(CHARGE), tools=[till.tool()], actors=[later], store=Slow()).run("Charge")
    assert (till.charges, isinstance(left[0].exception(), StoreError)) == ([], True)


@pytest.mark.parametrize("thinks", [0, 2])
@instantly
async def test_nobody_is_asked_to_approve_a_call_of_a_sub_agent_that_was_given_up_on(thinks):
    @tool(effect="read")
    async def wait():
        await asyncio.sleep(3)

    looks = call("look")
    tools = [wait, tool(wait, name="look", approval=True)]
    billing = Agent(playing([looks, call("wait")], latency=thinks), name="billing", tools=tools)
    left = []
    llm = playing(HAND_OVER, SHIP, latency=10)
    agent = Agent(llm, tools=[billing.as_tool(), ship], actors=[leaving(1, left)])
    waiting = await agent.run("Go")
    await asyncio.gather(*left, return_exceptions=True)
    assert [approval.tool for approval in waiting.approvals] == ["ship"]


async def test_the_model_hears_of_an_approved_call_that_a_refusal_passes_over():
    billing = Agent(playing(SHIP), name="billing", tools=[ship])
    agent = Agent(playing(HAND_OVER), tools=[billing.as_tool()])
    await approve_all(agent, await agent.run("Go", run_id="r", conversation="c"))
    await agent.replace(actors=[refuses]).resume("r")
    assert "Not run, although approved: ship({})" in results_in(await agent.history("c"))[0]


async def test_a_call_that_a_refusal_has_passed_over_can_no_longer_be_approved():
    @Around
    async def no_billing(request, proceed):
        is_refused = request.call.name == "billing"
        return await (refuses.fn(request, proceed) if is_refused else proceed(request))

    billing = Agent(playing(SHIP), name="billing", tools=[ship])
    agent = Agent(playing(HAND_OVER, SHIP), tools=[billing.as_tool(), ship])
    (old,) = (await agent.run("Go", run_id="r")).approvals
    assert (await agent.replace(actors=[no_billing]).resume("r")).status == "waiting"
    with pytest.raises(ConflictError, match="gone on without"):
        await agent.approve("r", old.id)


async def test_a_refusal_on_resume_does_not_say_that_a_sub_agent_which_wrote_was_not_run():
    till = Till("hangs")
    billing = Agent(playing(CHARGE), name="billing", tools=[till.tool()])
    agent = Agent(playing(HAND_OVER), tools=[billing.as_tool()])
    await cut_short(agent, lambda: till.charges, conversation="c")
    await agent.replace(actors=[refuses]).resume("r")
    assert "may have been applied" in results_in(await agent.history("c"))[0]


async def test_the_callers_interceptor_polices_a_sub_agents_calls():
    @Around
    async def no_charges(request, proceed):
        return await (
            refuses.fn(request, proceed) if request.call.name == "charge" else proceed(request)
        )

    till = Till()
    billing = Agent(playing(CHARGE), name="billing", tools=[till.tool()])
    result = await Agent(playing(HAND_OVER), tools=[billing.as_tool()], actors=[no_charges]).run(
        "Go"
    )
    assert [seen.status for seen in result.all(Observation)] == ["refused", "ok"]
    assert till.charges == []


@instantly
async def test_a_task_that_is_left_behind_makes_no_write_once_the_store_has_failed_the_run():
    class Store(MemoryStore):
        immediate = False

        async def decide(self, *decision):
            raise StoreError("The database is away.")

    class Later(Actor):
        async def around(self, request: Act, proceed: Proceed) -> Observation:
            async def later():
                await asyncio.sleep(5)
                await proceed(request)

            left.append(asyncio.create_task(later()))
            return Observation(call=request.call, text="Queued.")

    till, left = Till(), []
    agent = Agent(playing(CHARGE), tools=[till.tool()], actors=[Later()], store=Store())
    with pytest.raises(StoreError, match="away"):
        await agent.run("Go")
    with pytest.raises(StoreError):
        await left[0]
    assert till.charges == []
