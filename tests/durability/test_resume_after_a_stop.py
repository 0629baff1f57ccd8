"""A process dies after its strategy was stopped, and before the run's end is stored."""

import asyncio
import json
from functools import partial

from clock import instantly
from scenarios import crashed

from fourfold import Act, Agent, Limits, Verifier, tool
from fourfold.strategies import LATS
from fourfold.testing import ScriptedModel, call


@tool(effect="read")
async def look(seconds: float) -> str:
    await asyncio.sleep(seconds)
    return "seen"


async def without_its_end(agent):
    (record,) = await agent.store.runs()
    return agent.replace(store=await crashed(record, (await agent.store.read(record.key))[:-1]))


@instantly
async def test_a_branch_that_was_stopped_is_the_first_to_finish_again():
    async def looking(delay, ctx):
        await asyncio.sleep(delay)
        return await ctx.ask(Act(call=call("look", seconds=5)))

    async def strategy(ctx):
        async with ctx.concurrently() as group:
            for name in range(3):
                group.start(name, partial(looking, 0))
            group.start("one too many", partial(looking, 1))
            while group:
                await group.next()

    model = ScriptedModel("Closing words.")
    agent = Agent(model, tools=[look], strategy=strategy, limits=Limits(tool_calls=3))
    await agent.run("Go", run_id="r")
    result = await (await without_its_end(agent)).resume("r")
    assert (result.reason, result.output) == ("tool_call_limit", "Closing words.")


@instantly
async def test_a_search_that_ran_out_of_time_can_go_on():
    def turn(request):
        return "Found." if request.history.call_ids else call("look", seconds=5)

    async def check(answer):
        return True

    actors, strategy = [Verifier(check=check)], LATS(children=1, model_weight=0)
    agent = Agent(ScriptedModel(turn), tools=[look], strategy=strategy, actors=actors)
    assert (await agent.run("Go", run_id="r", limits=Limits(seconds=1))).reason == "time_limit"
    result = await (await without_its_end(agent)).resume("r", limits=Limits(seconds=60))
    assert (result.output, len(result.tree.nodes)) == ("Found.", 3)


@instantly
async def test_a_plan_that_was_handed_off_starts_no_further_step():
    made = []

    @tool(effect="write")
    async def ship() -> None:
        made.append("ship")

    steps = [
        {"step_id": "look", "action": "look", "params": {"seconds": 5}},
        {"step_id": "pass", "action": "billing"},
        {"step_id": "ship", "action": "ship", "dependencies": ["look"]},
    ]
    tools = [look, ship, Agent(ScriptedModel("Paid."), name="billing").as_handoff()]
    agent = Agent(ScriptedModel(json.dumps(steps)), tools=tools, strategy="plan-execute")
    await agent.run("Go", run_id="r")
    result = await (await without_its_end(agent)).resume("r")
    assert (result.output, made) == ("Paid.", [])
