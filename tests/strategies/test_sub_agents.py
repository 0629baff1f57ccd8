import asyncio

import pytest
from clock import instantly
from scripts import results
from support import observations
from till import CHARGE, Till, playing, results_in

from fourfold import Act, ActionStarted, Agent, ConfigurationError, Context, Limits, tool
from fourfold.strategies import think
from fourfold.testing import ScriptedModel, call


def delegating(name):
    return ScriptedModel(lambda r: results(r)[0] if results(r) else call(name, task="Help"))


async def test_a_sub_agent_shares_the_journal_deps_and_usage():
    async def whoami(ctx: Context[str]) -> list[str]:
        return [ctx.deps]

    model = ScriptedModel(call("whoami"), '["Ana"]')
    helper = Agent(model, name="helper", tools=[whoami], output_type=list[str])
    result = await Agent(delegating("helper"), tools=[helper.as_tool()]).run("go", deps="Ana")
    assert [(o.meta.agent, o.value) for o in observations(result)] == [
        ("", ["Ana"]),
        ("helper", ["Ana"]),
    ]
    assert result.usage.requests == 4


async def test_it_shares_the_budget():
    busy = ScriptedModel(lambda r: call("look", n=len(r.history)))
    helper = Agent(busy, name="helper", tools=[tool(lambda n: n, name="look")])
    parent = Agent(delegating("helper"), tools=[helper.as_tool()], limits=Limits(steps=4))
    assert ((await parent.run("go")).reason, len(busy.requests)) == ("step_limit", 3)


async def test_its_own_failure_is_an_observation():
    helper = Agent(ScriptedModel(lambda _: "words"), name="helper", output_type=int)
    result = await Agent(delegating("helper"), tools=[helper.as_tool()]).run("go")
    assert result.status == "completed" and "helper did not finish" in result.output


async def test_it_is_cancelled_with_its_parent():
    async def hang():
        await asyncio.Event().wait()

    helper = Agent(ScriptedModel(call("hang")), name="helper", tools=[hang])
    before = asyncio.all_tasks()
    async with Agent(delegating("helper"), tools=[helper.as_tool()]).stream("go") as run:
        async for event in run:
            if isinstance(event, ActionStarted) and event.call.name == "hang":
                break
    assert (run.result.status, asyncio.all_tasks()) == ("cancelled", before)


async def test_depth_is_bounded():
    agent = Agent(ScriptedModel("bottom"), name="below")
    for _ in range(3):
        agent = Agent(delegating("below"), name="below", tools=[agent.as_tool()])
    assert (await agent.run("go")).output == "bottom"
    assert "2 deep at most" in (await agent.replace(limits=Limits(depth=2)).run("go")).output


async def test_a_users_strategy_is_a_coroutine_over_the_context():
    async def vote(ctx):
        thoughts = await ctx.gather([lambda at: think(at, at.history.fork())] * 3)
        texts = [thought.text for thought in thoughts]
        return int(max(texts, key=texts.count))

    agent = Agent(ScriptedModel("4", "5", "4"), strategy=vote, output_type=int)
    assert (await agent.run("2+2")).output == 4


async def test_it_keeps_to_its_own_limits():
    till = Till()
    charges = playing(*[call("charge", order=f"A{n}") for n in range(10)])
    billing = Agent(charges, name="billing", tools=[till.tool()], limits=Limits(tool_calls=2))
    result = await Agent(playing(call("billing", task="All")), tools=[billing.as_tool()]).run("Go")
    assert (result.status, till.charges) == ("completed", ["A0", "A1"])


async def test_one_that_wrote_before_the_budget_ran_out_is_not_called_not_run():
    billing = Agent(playing(CHARGE), name="billing", tools=[Till().tool()])
    llm = playing(call("billing", task="Charge A1"))
    agent = Agent(llm, tools=[billing.as_tool()], limits=Limits(steps=2))
    assert (await agent.run("Go", conversation="c")).reason == "step_limit"
    assert "already been made" in results_in(await agent.history("c"))[0]


@pytest.mark.parametrize(
    ("limit", "reason", "cost"), [(1, "cost_limit", 1.2), (99, "answered", 14.1)]
)
@instantly
async def test_many_work_at_once_as_far_as_the_cost_limit_has_room(limit, reason, cost):
    scout = Agent(playing(price=0.3, latency=1), name="scout")
    llm = playing([call("scout", task=f"Look at {n}") for n in range(45)], price=0.3)
    result = await Agent(llm, tools=[scout.as_tool()], limits=Limits(cost=limit)).run("Look")
    assert (result.reason, result.usage.cost) == (reason, pytest.approx(cost))
    assert asyncio.get_running_loop().time() < 2  # In simulated seconds.


async def test_the_name_of_a_branch_is_free_only_once_its_result_is_taken():
    till = Till()

    async def strategy(ctx):
        async with ctx.concurrently() as group:
            for _ in range(2):
                group.start("step", lambda branch: branch.ask(Act(call=CHARGE)))
                with pytest.raises(ConfigurationError, match="its own name"):
                    group.start("step", lambda branch: branch.now())
                await group.next()
        return "done"

    result = await Agent(playing(), tools=[till.tool()], strategy=strategy).run("Go")
    assert (result.status, till.charges) == ("completed", ["A1", "A1"])
