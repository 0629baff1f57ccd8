"""Ways in which a write could be made twice without anyone being told."""

import asyncio

import pytest
from scenarios import after
from scripts import in_turn, model, plan, results, step
from support import observations

from fourfold import (
    Act,
    ActionStarted,
    Agent,
    ConfigurationError,
    Limits,
    ReplayError,
    Verifier,
    tool,
)
from fourfold.strategies import LATS, Call, Flow
from fourfold.testing import ScriptedModel, call

CHARGE = call("charge", order="A1")


@pytest.fixture
def charges():
    return []


@pytest.fixture
def charge(charges):
    async def charge(order: str):
        charges.append(order)

    return tool(charge, effect="write")


@tool(effect="read")
async def broken():
    raise OSError


@tool(approval=True)
async def ship(): ...


def nested(depth):
    async def strategy(ctx):
        inner = ctx
        for _ in range(depth):
            inner = inner.branch()
        await inner.ask(Act(call=CHARGE))
        return (await ctx.ask(Act(call=call("ship")))).text

    return strategy


@pytest.mark.parametrize(("old", "new"), [(0, 1), (1, 0), (1, 2), (2, 1)])
async def test_a_deploy_that_moves_a_finished_write_is_an_error(charge, charges, old, new):
    agent = Agent(ScriptedModel(), tools=[charge, ship], strategy=nested(old))
    await agent.approve("r", (await agent.run("go", run_id="r")).approvals[0].id)
    for changed in (nested(new), "react"):
        with pytest.raises(ReplayError):
            await agent.replace(strategy=changed).resume("r")
    assert ((await agent.resume("r")).status, charges) == ("completed", ["A1"])


async def test_a_sub_agent_that_stops_reports_its_writes_and_a_retry_holds_them(charge, charges):
    billing = Agent(
        model(think=after(CHARGE, call("broken"))), name="billing", tools=[charge, broken]
    )
    llm = ScriptedModel(*[call("billing", task="Bill")] * 2, "done")
    await Agent(llm, tools=[billing.as_tool()]).run("go")
    assert 'charge({"order":"A1"})' in results(llm.requests[1])[0]
    assert charges == ["A1"]


async def test_a_hold_is_released_only_to_the_worker_that_was_told(charge, charges):
    first = plan(step("a", "charge", order="A1"), step("b", "broken", ["a"]))
    llm = model(plan=in_turn(first, '["Bill", "Bill"]'), work=after(CHARGE, "ok"), answer="ok")
    await Agent(llm, tools=[charge, broken], strategy="plan-execute").run("go")
    assert charges == ["A1"]


async def test_every_worker_may_read_the_same_thing():
    policy = tool(lambda: "the policy", name="policy", effect="read")
    llm = model(
        plan=str(["Read"] * 8).replace("'", '"'), work=after(call("policy"), "ok"), answer="ok"
    )
    result = await Agent(llm, tools=[policy], strategy="plan-execute").run("go")
    assert [seen.content for seen in observations(result)] == ["the policy"] * 8


async def test_an_undeclared_lookup_does_not_release_a_declared_write(charge, charges):
    turns = [turn for n in range(3) for turn in (call("lookup", q=n), CHARGE, "done")]
    tools, check = [charge, tool(lambda q: q, name="lookup")], Verifier(check=lambda _: False)
    await Agent(
        model(think=in_turn(*turns)), tools=tools, strategy="reflexion", actors=[check]
    ).run("go")
    assert charges == ["A1"]


@pytest.mark.parametrize(("happened", "made"), [(True, 1), (False, 2)])
async def test_a_later_turn_does_not_repeat_a_write_of_unknown_outcome(store, happened, made):
    charges, applied = [], asyncio.Event()

    async def charge():
        charges.append(1)
        applied.set()
        await asyncio.sleep(60 if len(charges) == 1 else 0)

    agent = Agent(
        ScriptedModel(),
        tools=[tool(charge, effect="write")],
        strategy=Flow(Call("charge")),
        store=store,
    )
    async with agent.stream("Pay", conversation="c"):
        await applied.wait()
    again = await agent.run("Pay", conversation="c")
    assert (again.reason, len(charges)) == ("unknown_outcome", 1)
    await agent.settle(again.run_id, again.approvals[0].id, happened=happened)
    assert ((await agent.resume(again.run_id)).status, len(charges)) == ("completed", made)
    assert (await agent.run("Pay once more", conversation="c")).status == "completed"


async def test_a_call_that_only_waited_is_recorded_as_not_run():
    agent = Agent(ScriptedModel(call("ship")), tools=[ship])
    result = await agent.cancel((await agent.run("go", conversation="c")).run_id)
    assert not result.all(ActionStarted)
    assert (await agent.history("c"))[2].results[0].text.startswith("Not run")


async def test_a_search_that_runs_out_of_time_puts_the_world_back():
    world = []

    async def push():
        world.append(1)
        await asyncio.Event().wait()

    lats = LATS(snapshot=lambda: world, restore=lambda state: world.__setitem__(slice(None), state))
    agent = Agent(
        model(think=call("push")), tools=[push], strategy=lats, limits=Limits(seconds=0.5)
    )
    result = await agent.run("go")
    assert (result.reason, world, bool(result.tree)) == ("time_limit", [], True)
    with pytest.raises(ConfigurationError, match="sub-agent"):
        agent.as_tool()


async def test_an_interrupted_plain_function_waits_for_a_person_in_the_next_turn():
    made = asyncio.Queue()

    async def lookup():
        made.put_nowait(1)
        await asyncio.sleep(60 if len(llm.requests) == 1 else 0)

    llm = ScriptedModel(*[call("lookup")] * 3, "done")
    agent = Agent(llm, tools=[lookup])
    async with agent.stream("Look", conversation="c"):
        await made.get()
    result = await agent.run("Look", conversation="c")
    assert (result.reason, made.qsize()) == ("unknown_outcome", 0)
