import asyncio

import pytest
from databases import database_url
from scenarios import after, crashed
from support import said
from till import CHARGE, Till, playing

from fourfold import Agent, ConflictError, FourfoldError, Limits, Refused, tool
from fourfold.testing import ScriptedModel, call


@pytest.fixture(params=["memory", "sqlite", "postgres"])
def store(request, tmp_path):
    if request.param == "memory":
        yield Agent(ScriptedModel()).store
        return
    with database_url(request.param, tmp_path) as url:
        yield url


@tool(effect="write", approval=True)
async def book() -> str:
    return "booked"


async def users_words(agent):
    return [message.text for message in await agent.history("c") if message.role == "user"]


async def test_a_message_that_comes_during_the_answer_is_answered_too(under):
    async def first(request):
        await agent.send("r", "AISLE")
        return "A window seat."

    agent = under(model := ScriptedModel(first, "An aisle seat."))
    result = await agent.run("Find a seat.", run_id="r", conversation="c")
    assert (result.output, said(model.requests[1]).count("AISLE")) == ("An aisle seat.", 1)
    assert await users_words(agent) == ["Find a seat.", "AISLE"]
    await agent.replay("r")
    with pytest.raises(ConflictError, match="has ended"):
        await agent.send("r", "Too late.")


async def test_a_message_to_a_waiting_run_reaches_the_model_once_whenever_it_crashes(store):
    def build(store):
        return Agent(ScriptedModel(after(call("book"), "Done.")), tools=[book], store=store)

    waiting = await build(store).run("Book", run_id="r")
    await build(store).send("r", "AISLE")
    await build(store).approve("r", waiting.approvals[0].id)
    result = await (agent := build(store)).resume("r")
    assert (result.status, said(agent.model.requests[0]).count("AISLE")) == ("completed", 1)
    (record,) = await agent.store.runs()
    entries = await agent.store.read(record.key)
    received = next(n for n, entry in enumerate(entries, 1) if b"AISLE" in entry)
    for length in range(received, len(entries)):
        later = build(await crashed(record, entries[:length]))
        assert (await later.resume("r")).status == "completed"
        assert all(said(request).count("AISLE") == 1 for request in later.model.requests)


@pytest.mark.parametrize("ticks", range(0, 40, 3))
async def test_a_message_that_races_with_the_end_is_heard_or_refused(store, ticks):
    async with Agent(model := ScriptedModel(lambda _: "Done."), store=store) as agent:
        await agent.start("Go", run_id="r")
        for _ in range(ticks):
            await asyncio.sleep(0 if agent.store.immediate else 0.0002)
        sent = await asyncio.gather(
            *[agent.send("r", f"NOTE-{n}") for n in range(3)], return_exceptions=True
        )
    for n, outcome in enumerate(sent):
        assert isinstance(outcome, ConflictError | None)
        assert said(model.requests[-1]).count(f"NOTE-{n}") == (outcome is None)


async def test_a_run_that_is_cut_short_keeps_its_message_for_the_next_turn():
    agent = Agent(model := ScriptedModel(call("book"), "Hello."), tools=[book])
    await agent.run("Book", run_id="r", conversation="c")
    await agent.send("r", "AISLE")
    assert (await agent.cancel("r")).unheard == ("AISLE",)
    await agent.run("Well?", conversation="c")
    assert said(model.requests[-1]).count("AISLE") == 1


async def test_a_turn_that_is_only_closed_does_not_complete_without_its_message():
    first = Agent(ScriptedModel("Booked."))
    await first.run("Book", run_id="r", conversation="c")
    (record,) = await first.store.runs()
    store = await crashed(record, (await first.store.read(record.key))[:-1])
    agent = Agent(model := ScriptedModel("Hello."), store=store)
    await agent.send("r", "AISLE")
    await agent.run("Well?", conversation="c")
    closed = await agent.result("r")
    assert (closed.status, closed.unheard) == ("cancelled", ("AISLE",))
    assert said(model.requests[-1]).count("AISLE") == 1


async def test_a_turn_that_never_began_keeps_its_message_and_an_earlier_unknown_write():
    async def instructions(deps):
        if deps == "down":
            await agent.send("r", "AISLE")
            raise LookupError("The profile service is away.")
        return "Be brief."

    till, model = Till("times out"), playing(CHARGE)
    agent = Agent(model, instructions=instructions, tools=[till.tool()])
    await agent.run("Pay", conversation="c")
    with pytest.raises(FourfoldError, match="away"):
        await agent.run("Book", run_id="r", conversation="c", deps="down")
    assert await users_words(agent) == ["Pay", "Book", "AISLE"]
    result = await agent.run("Well?", conversation="c")
    assert (result.reason, till.charges) == ("unknown_outcome", ["A1"])
    assert said(model.requests[-1]).count("AISLE") == 1


async def test_a_revived_run_takes_messages_again():
    agent = Agent(model := ScriptedModel(call("book"), "Done."), tools=[book])
    (approval,) = (await agent.run("Book", run_id="r")).approvals
    await agent.cancel("r")
    await agent.resume("r", revive=True)
    await agent.send("r", "AISLE")
    await agent.approve("r", approval.id)
    assert (await agent.resume("r")).unheard == () and "AISLE" in said(model.requests[-1])


async def test_it_is_for_the_agent_and_not_its_sub_agent_even_at_the_last_step():
    async def inner(request):
        await agent.send("r", "AISLE")
        return call("look")

    helper = Agent(
        ScriptedModel(inner, "Found."), name="helper", tools=[tool(lambda: 1, name="look")]
    )
    model = ScriptedModel(call("helper", task="Look"), "Closing words.")
    agent = Agent(model, tools=[helper.as_tool()], limits=Limits(steps=3))
    assert (await agent.run("Go", run_id="r")).unheard == ()
    assert "AISLE" in said(model.requests[1]) and "AISLE" not in said(helper.model.requests[1])


async def test_input_guardrails_screen_it():
    def polite(text):
        if "RUDE" in text:
            raise Refused("Be polite.")
        return text.lower()

    agent = Agent(
        model := ScriptedModel(call("book"), "Done."), tools=[book], input_guardrails=[polite]
    )
    (approval,) = (await agent.run("Book", run_id="r")).approvals
    with pytest.raises(FourfoldError, match="Be polite"):
        await agent.send("r", "RUDE")
    await agent.send("r", "AISLE")
    await agent.deny("r", approval.id)
    await agent.resume("r")
    assert said(model.requests[-1]).endswith("aisle")
