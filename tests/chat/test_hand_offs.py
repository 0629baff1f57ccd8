import pytest
from scenarios import after, crashed
from scripts import plan, step
from support import said

from fourfold import (
    Act,
    Actor,
    Agent,
    ConfigurationError,
    Limits,
    Proceed,
    Refused,
    TextDelta,
    tool,
)
from fourfold.strategies import Call, Flow
from fourfold.testing import ScriptedModel, ScriptedServer, call

TO_BILLING = call("billing")


def billing(*turns, **settings):
    return Agent(ScriptedModel(*turns), name="billing", instructions="BILLING", **settings)


def front(other, *turns, tools=(), **settings):
    return Agent(
        ScriptedModel(*turns), name="front", tools=[other.as_handoff(), *tools], **settings
    )


@pytest.mark.parametrize(
    ("strategy", "turns"),
    [
        *[(name, [TO_BILLING]) for name in ("react", "reflexion", "auto")],
        ("plan-execute", [plan(step("a", "billing"))]),
        ("plan-execute", [plan(step("a", "Pass it on.")), TO_BILLING]),
        (Flow(Call("billing")), []),
    ],
)
async def test_the_other_agent_answers_and_keeps_the_conversation(strategy, turns):
    other = billing("Which invoice?", "Found it.")
    agent = front(other, *turns, strategy=strategy)
    async with agent.stream("I paid TWICE.", conversation="c", run_id="r") as run:
        text = "".join([event.text async for event in run if isinstance(event, TextDelta)])
    assert (run.result.agent, run.result.output) == ("billing", "Which invoice?")
    assert text.endswith("Which invoice?")
    assert (await agent.run("Number 12.", conversation="c")).agent == "billing"
    assert all(
        fact in said(other.model.requests[1]) for fact in ("BILLING", "TWICE", "Which invoice?")
    )
    assert [m.text for m in await agent.history("c")] == [
        "I paid TWICE.",
        "Which invoice?",
        "Number 12.",
        "Found it.",
    ]
    await agent.replay("r")


async def test_it_can_hand_back_with_valid_thinking_on_both_sides():
    turns = "Hello.", TO_BILLING, "Which?", "Found it.", call("front"), "Anything else?", "Bye."
    async with ScriptedServer(*turns, thinking=True) as server:
        desk = Agent(server.anthropic(), name="front", instructions="FRONT")
        other = Agent(server.anthropic(), name="billing", tools=[desk.as_handoff()])
        agent = desk.replace(tools=[other.as_handoff()])
        results = [await agent.run(f"Turn {n}", conversation="c") for n in range(5)]
    assert [result.agent for result in results] == ["front", "billing", "billing", "front", "front"]
    assert "thinking" in str(server.requests[3]["messages"][-2])
    assert "FRONT" in str(server.requests[-1]["system"]) and "billing" in str(
        server.requests[-2]["tools"]
    )


@pytest.mark.parametrize(("steps", "reason"), [(7, "step_limit"), (None, "guard")])
async def test_a_loop_of_hand_offs_ends(steps, reason):
    desk = Agent(ScriptedModel(lambda _: TO_BILLING), name="front", limits=Limits(steps=steps))
    other = billing(lambda _: call("front"), tools=[desk.as_handoff()])
    result = await desk.replace(tools=[other.as_handoff()]).run("Go")
    assert (result.status, result.reason) == ("stopped", reason)


async def test_the_first_agents_interceptors_guardrails_and_limits_hold_in_later_turns():
    class NoRefunds(Actor):
        async def police(self, request: Act, proceed: Proceed):
            if request.call.name == "refund":
                raise Refused("no refunds")
            return await proceed(request)

    refunds = []
    turns = "hello", call("refund"), "denied", lambda r: call("refund") if r.use_tools else "enough"
    other = billing(*turns, tools=[tool(lambda: refunds.append(1), name="refund")])
    settings = {"actors": [NoRefunds()], "output_guardrails": [lambda text: text.upper()]}
    agent = front(other, TO_BILLING, limits=Limits(steps=2), **settings)
    results = [await agent.run("Go", conversation="c") for _ in range(3)]
    assert [result.output for result in results] == ["HELLO", "DENIED", "ENOUGH"]
    assert (results[2].reason, refunds) == ("step_limit", [])


async def test_whoever_has_the_conversation_screens_what_comes_in_before_it_is_stored():
    seen = []

    def no_secrets(text):
        seen.append(text)
        if "insult" in text:
            raise Refused("Please be polite.")
        return text.replace("hunter2", "[password]")

    ask = tool(lambda: None, name="ask", external=True)
    turns = call("ask"), "Thanks.", "Noted."
    other = billing(*turns, tools=[ask], input_guardrails=[no_secrets])
    agent = front(other, TO_BILLING)
    waiting = await agent.run("Go", conversation="c")
    await agent.send(waiting.run_id, "It is hunter2.")
    await agent.answer(waiting.run_id, waiting.approvals[0].id, "Yes")
    await agent.resume(waiting.run_id)
    assert (await agent.run("An insult.", conversation="c")).reason == "refused"
    assert (await agent.run("Still hunter2.", conversation="c")).output == "Noted."
    assert seen == ["Go", "It is hunter2.", "An insult.", "Still hunter2."]
    stored = [await agent.store.read(record.key) for record in await agent.store.runs()]
    for kept in str(stored), said(other.model.requests[-1]):
        assert (kept.count("[password]") > 1, "hunter2" in kept, "insult" in kept) == (1, 0, 0)


async def test_it_is_told_what_was_done_and_resumes_from_any_point():
    made = []
    note = tool(
        lambda: made.append(1) or "NOTED-7", name="note", effect="write", verify=lambda: True
    )

    def build(store=None):
        other = billing(after(call("note"), "Done."), tools=[note])
        return other, front(other, after(call("note"), TO_BILLING), tools=[note], store=store)

    other, agent = build()
    result = await agent.run("Go", run_id="r")
    assert "NOTED-7" in said(other.model.requests[0]) and made == [1]
    (record,) = await agent.store.runs()
    entries = await agent.store.read(record.key)
    started = next(event.seq for event in result.events if event.wire_name == "action_started")
    for length in range(started, len(entries)):
        result = await build(await crashed(record, entries[:length]))[1].resume("r")
        assert (result.agent, result.output, made) == ("billing", "Done.", [1])


async def test_a_sub_agent_may_hand_off_within_its_own_task():
    helper = front(billing("From billing."), TO_BILLING)
    model = ScriptedModel(call("front", task="Ask"), "Done.")
    result = await Agent(model, tools=[helper.as_tool()]).run("Go")
    assert result.agent == "agent" and "From billing." in said(model.requests[1])


async def test_the_answer_has_the_first_agents_type():
    assert (await front(billing("7"), TO_BILLING, output_type=int).run("Go")).value == 7
    with pytest.raises(ConfigurationError, match="output_type"):
        front(billing(output_type=bool), output_type=int)
    with pytest.raises(ConfigurationError, match="hand off"):
        front(billing(), strategy="lats")
