import asyncio

from scripts import results
from support import observations

from fourfold import ActionStarted, Agent, Context, Limits, tool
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
