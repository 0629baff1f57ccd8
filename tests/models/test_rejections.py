"""A turn that the provider will not take does not spoil the turns after it."""

import json
from contextlib import suppress

import pytest
from model_helpers import claude_reply, refused

from fourfold import Agent, Media, ModelError, tool
from fourfold.testing import Raw, ScriptedServer, call

GOOD, BAD = Media.of(b"a whole picture", "image/png"), Media.of(b"half of one", "image/png")


def refusing(needle, refusal, *turns):
    queue = iter(turns)
    return lambda request: refusal if needle in json.dumps(request) else next(queue, "Fine.")


async def last_request(server, dialect, *tasks, **settings):
    """Of a conversation in which only the last turn has to go well."""
    agent = Agent(getattr(server, dialect)(retries=0), **settings)
    for task in tasks:
        with suppress(ModelError):
            await agent.run(task, conversation="c")
    assert (await agent.run("Say hello.", conversation="c")).output == "Fine."
    return json.dumps(server.requests[-1])


@pytest.mark.parametrize("from_a_tool", [True, False])
async def test_only_the_refused_image_is_lost(dialect, from_a_tool):
    screen = tool(lambda: BAD, name="screen", effect="read")
    turns = ["Noted.", call("screen")] if from_a_tool else ["Noted."]
    script = refusing(BAD.data, refused(400, "Could not process it"), *turns)
    async with ScriptedServer(script, thinking=True) as server:
        tasks = ["Order A-1.", GOOD], "And this?" if from_a_tool else ["And this?", BAD]
        sent = await last_request(server, dialect, *tasks, tools=[screen])
    assert all(kept in sent for kept in ("A-1", GOOD.data, "And this?", "attachment was removed"))


@pytest.mark.parametrize("first", [refused(503), "Noted."])
async def test_an_image_of_an_earlier_turn_that_is_refused_later_is_removed(dialect, first):
    script = refusing(BAD.data, refused(400, "Unable to download the file"))
    async with ScriptedServer(first, script, thinking=True) as server:
        assert "A-1" in await last_request(server, dialect, ["Order A-1.", BAD], "Well?")


@pytest.mark.parametrize(
    "turns",
    [
        [refused(503), refused(503)],
        [refused(401), refused(404)],
        [refused(400, "Your credit balance is too low"), "Noted."],
        ["Noted.", refused(400, "Unknown parameter: seed2")],
    ],
)
async def test_an_error_that_is_not_about_an_image_keeps_it(turns):
    async with ScriptedServer(*turns, "Fine.") as server:
        assert GOOD.data in await last_request(server, "chat", ["Look.", GOOD], "Well?")


async def test_reasoning_that_the_server_can_no_longer_read_is_removed():
    script = refusing("sealed", refused(400, "The encrypted content could not be verified."))
    async with ScriptedServer(script, thinking=True) as server:
        assert "A-1" in await last_request(server, "responses", "Order A-1.", "Well?")


@pytest.mark.parametrize(
    ("api", "refusal"),
    [
        ("anthropic", Raw(200, claude_reply("refusal"))),
        ("responses", Raw(400, {"error": {"code": "content_filter", "message": "Filtered."}})),
    ],
)
async def test_a_refused_turn_is_removed_but_for_its_writes(api, refusal):
    pay = tool(lambda amount: "Paid.", name="pay", effect="write")
    page = tool(lambda: "unwelcome words", name="page", effect="read")
    script = refusing("unwelcome", refusal, call("pay", amount=77), call("page"))
    async with ScriptedServer(script, thinking=True) as server:
        agent = Agent(getattr(server, api)(), tools=[pay, page])
        seed = [{"role": "user", "content": "I am Ann."}, {"role": "assistant", "content": "Hi."}]
        assert (await agent.run("Pay.", conversation="c", history=seed)).reason == "refusal"
        assert (await agent.run("Say hello.", conversation="c")).output == "Fine."
    assert all(kept in json.dumps(server.requests[-1]) for kept in ("I am Ann.", "77", "Paid."))
