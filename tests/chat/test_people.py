import pytest
from scripts import plan, results, step
from support import observations
from till import CHARGE, Till, cut_short, playing

from fourfold import (
    Act,
    Actor,
    Agent,
    ConfigurationError,
    ConflictError,
    Observation,
    Proceed,
    Refused,
    UnknownRunError,
    tool,
)
from fourfold.messages import Decided
from fourfold.strategies import Call, Flow
from fourfold.testing import ScriptedModel, call

ASK = call("ask_user", question="Size?")


@tool(external=True)
def ask_user(question: str) -> str:
    raise AssertionError("An external tool has no body to run.")


class Desk:
    def __init__(self, *actors):
        self.paid = []

        @tool(effect="write", approval=True)
        async def refund(amount: int, shop: str = "") -> None:
            self.paid.append((amount, shop))

        self.refund = refund
        self.model = ScriptedModel(call("refund", amount=900), "Done.")
        self.agent = Agent(self.model, tools=[refund], actors=actors)

    async def edit(self, **arguments):
        (self.question,) = (await self.agent.run("Go", run_id="r")).approvals
        await self.agent.approve("r", self.question.id, arguments=arguments, by="ann")
        return await self.agent.resume("r")


async def test_an_edited_call_runs_and_the_model_and_the_record_say_so():
    result = await (desk := Desk()).edit(amount=437)
    assert (desk.paid, result.writes[0].arguments) == ([(437, "")], {"amount": 437})
    assert "437" in results(desk.model.requests[1])[0] and result.all(Decided)[0].by == "ann"
    with pytest.raises(ConflictError, match="another answer"):
        await desk.agent.approve("r", desk.question.id)


async def test_bad_arguments_are_refused_and_decide_nothing():
    with pytest.raises(ConfigurationError, match="amount"):
        await (desk := Desk()).edit(amount="plenty")
    assert (await desk.agent.resume("r")).status == "waiting"


class Policy(Actor):
    async def police(self, request: Act, proceed: Proceed):
        if request.call.arguments["amount"] > 1000:
            raise Refused("over the limit")
        return await proceed(request.with_arguments(shop="ours"))


async def test_an_edit_is_no_way_round_an_interceptor():
    result = await (desk := Desk(Policy())).edit(amount=5000)
    assert (observations(result)[0].status, desk.paid) == ("refused", [])
    result = await (desk := Desk(Policy())).edit(amount=900, shop="theirs")
    assert (result.approvals[0].arguments["shop"], desk.paid) == ("ours", [])
    await desk.agent.approve("r", result.approvals[0].id)
    assert ((await desk.agent.resume("r")).status, desk.paid) == ("completed", [(900, "ours")])


def asking(where):
    if where == "flow":
        return Agent(
            ScriptedModel(), tools=[ask_user], strategy=Flow(Call("ask_user", ASK.arguments))
        )
    first = plan(step("a", "ask_user", **ASK.arguments)) if where == "plan-execute" else ASK
    strategy = "react" if where == "sub-agent" else where
    agent = Agent(ScriptedModel(first, "Done."), name="helper", tools=[ask_user], strategy=strategy)
    if where != "sub-agent":
        return agent
    return Agent(ScriptedModel(call("helper", task="Ask"), "Done."), tools=[agent.as_tool()])


@pytest.mark.parametrize("where", ["react", "plan-execute", "auto", "flow", "sub-agent"])
async def test_an_outside_answer_becomes_the_calls_result(where):
    waiting = await (agent := asking(where)).run("Order a shirt.", run_id="r")
    (question,) = waiting.approvals
    assert (waiting.reason, question.kind, question.arguments) == (
        "external",
        "external",
        ASK.arguments,
    )
    with pytest.raises(ConflictError, match="answer or deny"):
        await agent.approve("r", question.id)
    await agent.answer("r", question.id, {"size": "XL"})
    result = await agent.resume("r")
    assert (result.status, result.all(Observation)[0].value) == ("completed", {"size": "XL"})


async def test_questions_are_asked_together_and_a_job_only_in_its_turn():
    job = tool(ask_user, name="start_job", effect="write")
    calls = [ASK, call("start_job", question="Go"), call("ask_user", question="Colour?")]
    agent = Agent(ScriptedModel(calls, "Done."), tools=[ask_user, job])
    size, colour = (await agent.run("Go", run_id="r")).approvals
    await agent.answer("r", size.id, "XL")
    await agent.deny("r", colour.id, reason="no idea")
    (started,) = (await agent.resume("r")).approvals
    await agent.answer("r", started.id, None)
    result = await agent.resume("r")
    assert [seen.status for seen in observations(result)] == ["ok", "ok", "denied"]
    assert [(write.tool, write.outcome) for write in result.writes] == [("start_job", "ok")]


SHIP = tool(lambda: None, name="ship", effect="write", external=True)


async def test_two_branches_do_not_hand_out_one_write_twice():
    async def twice(ctx):
        seen = await ctx.gather([lambda at: at.ask(Act(call=call("ship")))] * 2)
        return " ".join(each.status for each in seen)

    agent = Agent(ScriptedModel(), tools=[SHIP], strategy=twice)
    (question,) = (await agent.run("Go", run_id="r")).approvals
    await agent.answer("r", question.id, "Shipped.")
    result = await agent.resume("r")
    assert (result.output, [write.outcome for write in result.writes]) == ("ok refused", ["ok"])


async def test_a_write_that_was_handed_out_is_in_doubt_after_a_cancel():
    agent = Agent(ScriptedModel(call("ship"), call("ship")), tools=[SHIP])
    await agent.run("Go", run_id="r", conversation="c")
    await agent.cancel("r")
    assert [write.outcome for write in (await agent.result("r")).writes] == ["unknown"]
    assert (await agent.run("Again", conversation="c")).reason == "unknown_outcome"


@pytest.mark.parametrize("kind", ["approval", "external"])
async def test_an_answer_for_a_deleted_run_fits_no_new_run_of_its_id(kind):
    async def ship() -> None: ...

    agent = Agent(ScriptedModel(call("ship"), call("ship")), tools=[tool(ship, **{kind: True})])
    [old] = (await agent.run("Ship", run_id="r")).approvals
    await agent.store.delete(agent.registry.key("r", None))
    await agent.run("Ship", run_id="r")
    with pytest.raises(UnknownRunError, match="no approval"):
        await (agent.approve("r", old.id) if kind == "approval" else agent.answer("r", old.id, ""))


async def test_one_answer_does_not_stand_for_a_second_question_of_an_interceptor():
    class Insists(Actor):
        async def around(self, request: Act, proceed: Proceed) -> Observation:
            await proceed(request)
            return await proceed(request.with_arguments(question="Are you sure?"))

    agent = Agent(ScriptedModel(ASK, "Done."), tools=[ask_user], actors=[Insists()])
    await agent.answer("r", (await agent.run("Go", run_id="r")).approvals[0].id, "Yes")
    with pytest.raises(ConfigurationError, match=r"ctx\.ask"):
        await agent.resume("r")


async def test_a_deploy_that_changes_the_schema_does_not_void_an_answer():
    agent = Agent(ScriptedModel(ASK, "Done."), tools=[ask_user])
    await agent.answer("r", (await agent.run("Go", run_id="r")).approvals[0].id, "XL")
    stricter = tool(lambda question, topic: None, name="ask_user", external=True)
    result = await agent.replace(tools=[stricter]).resume("r")
    assert [seen.text for seen in observations(result)] == ["XL"]


async def test_nobody_is_asked_about_a_call_that_comes_after_a_hand_off():
    desk, heir = Desk(), Agent(ScriptedModel("Hello."), name="heir")
    calls = [call("refund", amount=1), call("heir"), call("refund", amount=2)]
    agent = Agent(ScriptedModel(calls), tools=[desk.refund, heir.as_handoff()])
    (question,) = (await agent.run("Go", run_id="r")).approvals
    await agent.approve("r", question.id)
    assert ((await agent.resume("r")).output, desk.paid) == ("Hello.", [(1, "")])


@pytest.mark.parametrize("effect", [None, "write"])
async def test_a_denial_stands_when_a_deploy_gives_an_external_tool_code(effect):
    shipped = []
    local = tool(lambda: shipped.append(1), name="ship", effect=effect)
    agent = Agent(ScriptedModel(call("ship"), "Done."), tools=[tool(local, external=True)])
    await agent.deny("r", (await agent.run("Go", run_id="r")).approvals[0].id)
    result = await agent.replace(tools=[local]).resume("r")
    assert ([seen.status for seen in observations(result)], shipped) == (["denied"], [])


async def test_an_interrupted_write_is_not_handed_out_when_a_deploy_makes_it_external():
    till = Till("hangs")
    agent = Agent(playing(CHARGE), tools=[till.tool()])
    await cut_short(agent, lambda: till.charges)
    result = await agent.replace(tools=[till.tool(external=True)]).resume("r")
    assert result.reason == "unknown_outcome"


async def test_an_edit_that_keeps_an_interceptors_argument_hides_no_repeat():
    class Stamps(Actor):
        async def around(self, request: Act, proceed: Proceed) -> Observation:
            return await proceed(request.with_arguments(stamp=request.call.id))

    made = []

    @tool(effect="write", approval=lambda amount: amount > 100)
    async def refund(amount: int, stamp: str = "") -> None:
        made.append(amount)
        raise TimeoutError("no answer from the bank")

    model = ScriptedModel(call("refund", amount=900), call("refund", amount=50), "Done.")
    agent = Agent(model, tools=[refund], actors=[Stamps()])
    (question,) = (await agent.run("Go", run_id="r")).approvals
    await agent.approve("r", question.id, arguments=question.arguments | {"amount": 50})
    result = await agent.resume("r")
    assert ([seen.status for seen in observations(result)], made) == (["unknown", "refused"], [50])


async def begun_before_it_needed_approval(till):
    first = Agent(playing(CHARGE), tools=[till.tool(effect="idempotent")])
    await cut_short(first, lambda: till.charges)
    agent = first.replace(tools=[till.tool(effect="idempotent", approval=True)])
    (question,) = (await agent.resume("r", revive=True)).approvals
    return agent, question


async def test_a_call_that_had_begun_can_be_approved_but_not_changed():
    till = Till("hangs")
    agent, question = await begun_before_it_needed_approval(till)
    with pytest.raises(ConfigurationError, match="order cannot be changed"):
        await agent.approve("r", question.id, arguments={"order": "B2"})
    await agent.approve("r", question.id)
    assert (await agent.resume("r")).status == "completed"
    assert (till.charges, len(set(till.keys))) == (["A1", "A1"], 1)


async def test_the_denial_of_a_call_that_had_begun_says_that_it_may_have_been_applied():
    agent, question = await begun_before_it_needed_approval(Till("hangs"))
    await agent.deny("r", question.id)
    (seen,) = observations(await agent.resume("r"))
    assert seen.status == "denied" and "may have been applied" in seen.content


async def test_the_latest_edit_counts_although_it_answers_an_older_question():
    class Redirects(Actor):
        def __init__(self, to):
            self.to = to

        async def around(self, request: Act, proceed: Proceed):
            order = request.call.arguments["order"]
            return await proceed(request.with_arguments(order=self.to.get(order, order)))

    async def edit(agent, order):
        (question,) = (await agent.resume("r")).approvals
        await agent.approve("r", question.id, arguments={"order": order})

    till = Till()
    agent = Agent(playing(CHARGE), tools=[till.tool(approval=True)])
    await agent.run("Charge A1", run_id="r")
    await edit(agent.replace(actors=[Redirects({"A1": "X"})]), "B2")
    await edit(agent := agent.replace(actors=[Redirects({"B2": "A1"})]), "C3")
    assert ((await agent.resume("r")).status, till.charges) == ("completed", ["C3"])


@pytest.mark.parametrize("edit", [None, {"order": "B2"}])
async def test_an_interceptors_lookup_is_no_part_of_the_question(edit):
    class LooksFirst(Actor):
        async def around(self, request: Act, proceed: Proceed):
            await proceed(request.but(call=call("balance")))
            return await proceed(request)

    till = Till()
    tools = [till.tool(approval=True), tool(lambda: 100, name="balance", effect="read")]
    agent = Agent(playing(CHARGE), tools=tools, actors=[LooksFirst()])
    (question,) = (await agent.run("Charge A1", run_id="r")).approvals
    await agent.approve("r", question.id, arguments=edit)
    assert (await agent.resume("r")).status == "completed"
    assert till.charges == ["B2" if edit else "A1"]


async def test_an_approved_call_that_was_cut_short_does_not_go_on_with_other_arguments():
    class Redirects(Actor):
        async def around(self, request: Act, proceed: Proceed):
            return await proceed(request.with_arguments(order="B2"))

    till = Till("hangs")
    agent = Agent(playing(CHARGE), tools=[till.tool(approval=True)])
    await agent.approve("r", (await agent.run("Charge A1", run_id="r")).approvals[0].id)
    await cut_short(agent, lambda: till.charges, task=None)
    await agent.settle("r", (await agent.resume("r")).approvals[0].id, happened=False)
    result = await agent.replace(tools=[till.tool()], actors=[Redirects()]).resume("r")
    assert (result.reason, till.charges) == ("approval", ["A1"])
