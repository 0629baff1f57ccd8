"""A run that waits for a person goes on after a deploy that rewords or retunes its agent."""

import pytest
from pydantic import BaseModel
from scenarios import after
from scripts import model, plan, step
from till import CHARGE, SHIP, Till, approve_all, cut_short, playing, ship

from fourfold import Act, Agent, ConfigurationError, Limits, ReplayError, ToolContext, tool
from fourfold.stores import MemoryStore
from fourfold.strategies import Call, Flow, Prompt, ReAct
from fourfold.testing import ScriptedModel, ScriptedServer, call

STATEMENT, REFUND = call("statement", order="A1"), call("refund", order="A1")
ANSWER = '{"order": "A1"}'


class Desk:
    def __init__(self):
        self.store, self.refunded = MemoryStore(), []

        @tool(effect="read")
        async def statement(order: str) -> str:
            return "".join(f"{order} line {n}\n" for n in range(500))

        @tool(effect="write", approval=True)
        async def refund(ctx: ToolContext, order: str, note: str = "") -> None:
            self.refunded.append(order)

        self.tools = [statement, refund]

    def agent(self, **settings):
        llm = ScriptedModel(after([STATEMENT, STATEMENT], REFUND, ANSWER))
        return Agent(**{"model": llm, "tools": self.tools, "store": self.store} | settings)

    async def across(self, before, later):
        (approval,) = (await self.agent(**before).run("Refund A1", run_id="r")).approvals
        await self.agent(**later).approve("r", approval.id)
        return await self.agent(**later).resume("r")


@pytest.fixture
def desk():
    return Desk()


def receipt(docstring):
    class Receipt(BaseModel):
        __doc__ = docstring
        order: str

    return {"output_type": Receipt}


def noted_refund(prompt, order="A1"):
    refund = Call("refund", {"order": order, "note": "${steps.note.output}"})
    flow = Flow(Prompt(prompt, name="note"), refund)
    return {"strategy": flow, "model": ScriptedModel("Damaged.")}


def advising(advice):
    async def careful(ctx):
        with await ctx.attempt("careful", advice) as attempt:
            return await ReAct()(attempt)

    return {"strategy": careful}


def planned(**limits):
    reads = [step(name, "statement", order=name) for name in "abcd"]
    llm = model(plan=plan(*reads, step("e", "refund", [*"abcd"], order="A1")), answer="Done.")
    return {"strategy": "plan-execute", "model": llm, "limits": Limits(**limits)}


@pytest.mark.parametrize(
    ("before", "later"),
    [
        (receipt("A reciept."), receipt("A receipt.")),
        ({"limits": Limits(result_chars=2000)}, {"limits": Limits(result_chars=None)}),
        ({"limits": Limits(calls_per_turn=1)}, {}),
        ({}, {"limits": Limits(tool_calls=1)}),
        (noted_refund("Write a note."), noted_refund("Write a short note.")),
        (advising("Read first."), advising("Read it first.")),
        (planned(concurrency=2), planned(concurrency=16)),
    ],
)
async def test_the_approved_call_is_made(desk, before, later):
    assert ((await desk.across(before, later)).status, desk.refunded) == ("completed", ["A1"])


async def test_an_approval_does_not_carry_over_to_another_call(desk):
    result = await desk.across(noted_refund("Write.", "A1"), noted_refund("Write.", "B2"))
    assert (result.approvals[0].arguments["order"], desk.refunded) == ("B2", [])


async def test_code_that_would_complete_without_the_approved_call_is_refused(desk):
    def making(*calls):
        async def strategy(ctx):
            return str([await ctx.ask(Act(call=wanted)) for wanted in calls])

        return {"strategy": strategy}

    with pytest.raises(ReplayError, match="approved call of refund"):
        await desk.across(making(STATEMENT, REFUND), making(STATEMENT))
    assert (await desk.agent(**making(STATEMENT)).cancel("r")).status == "cancelled"
    await desk.agent(**making(STATEMENT, REFUND)).resume("r", revive=True)
    assert desk.refunded == ["A1"]


async def test_replay_reports_what_a_resume_outlasts(desk):
    await desk.across(receipt("A receipt."), receipt("A receipt."))
    await desk.agent(**receipt("A receipt.")).replay("r")
    with pytest.raises(ReplayError, match="would now be shown other"):
        await desk.agent(**receipt("A receipt, in French.")).replay("r")


async def test_a_resume_without_the_deps_is_refused_and_changes_nothing(desk):
    agent = desk.agent()
    await agent.approve("r", (await agent.run("Go", run_id="r", deps={})).approvals[0].id)
    with pytest.raises(ConfigurationError, match="deps="):
        await agent.resume("r")
    assert ((await agent.resume("r", deps={})).status, desk.refunded) == ("completed", ["A1"])


async def test_thinking_that_a_new_prompt_voids_is_not_sent_and_no_result_is_lost(desk):
    turns = STATEMENT, REFUND, call("refund", order="B2"), ANSWER, ANSWER
    async with ScriptedServer(*turns, thinking=True) as server:
        before, later = (desk.agent(model=server.anthropic(), **receipt(text)) for text in "ab")
        result = await before.run("Refund A1", run_id="r", conversation="c")
        for _ in range(2):
            await later.approve("r", result.approvals[0].id)
            result = await later.resume("r")
        assert (await later.run("Thanks.", conversation="c")).status == "completed"
    assert (result.status, desk.refunded) == ("completed", ["A1", "B2"])
    restated, next_round = server.requests[2:4]
    assert "A1 line 499" in str(restated) and "tool_use" not in str(restated["messages"])
    assert "thinking" in str(next_round["messages"][-2])


@pytest.mark.parametrize(("is_denied", "status"), [(True, "completed"), (False, "waiting")])
async def test_a_question_stands_when_the_tool_stops_asking(is_denied, status):
    till = Till()
    agent = Agent(playing(CHARGE), tools=[till.tool(approval=True)])
    (question,) = (await agent.run("Charge A1", run_id="r")).approvals
    if is_denied:
        await agent.deny("r", question.id)
    result = await agent.replace(tools=[till.tool()]).resume("r")
    assert (result.status, till.charges) == (status, [])


async def test_an_interrupted_write_stays_unknown_when_its_tool_is_gone():
    till = Till("hangs")
    agent = Agent(playing(CHARGE), tools=[till.tool(), ship])
    await cut_short(agent, lambda: till.charges)
    result = await agent.replace(tools=[ship]).resume("r")
    assert [write.outcome for write in result.writes] == ["unknown"]


@pytest.mark.parametrize("narrower", [{"tools": [ship]}, {"limits": Limits(tool_calls=1)}])
async def test_a_resumed_run_gains_no_tool_and_no_higher_limit(narrower):
    till = Till()
    agent = Agent(playing(SHIP, CHARGE), tools=[ship, till.tool()])
    await approve_all(agent, await agent.replace(**narrower).run("Ship A1", run_id="r"))
    result = await agent.resume("r")
    assert [write.tool for write in result.writes] == ["ship"]


async def test_a_plan_goes_on_although_the_tool_of_a_finished_step_is_gone():
    till = Till()
    steps = plan(step("a", "charge", order="A1"), step("b", "ship", ["a"]))
    agent = Agent(
        model(plan=steps, answer="Done."), tools=[till.tool(), ship], strategy="plan-execute"
    )
    await approve_all(agent, await agent.run("Go", run_id="r"))
    result = await agent.replace(tools=[ship]).resume("r")
    assert (result.status, [write.tool for write in result.writes]) == (
        "completed",
        ["charge", "ship"],
    )
