"""A history stays near its working size: old reads are cleared first, and a summary comes last."""

import json
import re

import pytest

from fourfold import Agent, Limits, tool
from fourfold.history import ToolResults
from fourfold.messages import Cleared, Observation, Summary
from fourfold.testing import ScriptedModel, ScriptedServer, call

LIMITS = Limits(context_tokens=10_000, steps=None)
HANDLE = re.compile(r'read_result\(handle="([^"]+)"')


@tool(effect="read")
async def page(number: int) -> str:
    return f"<page {number}> {'word ' * 800}"


@tool(effect="write")
async def save(name: str) -> str:
    return f"<saved {name}> {'receipt ' * 100}"


def pages(start, stop):
    return [call("page", number=number) for number in range(start, stop)]


def results(request):
    found = (m.results for m in request.history if isinstance(m, ToolResults))
    return [result.text for group in found for result in group]


def read_back(request):
    return call("read_result", handle=HANDLE.search("".join(results(request)))[1])


async def test_old_reads_go_in_batches_and_all_else_stays():
    model = ScriptedModel(call("save", name="a"), *pages(0, 60), read_back, "Done.")
    result = await Agent(model, tools=[page, save], limits=LIMITS).run("Read it all.")
    assert max(request.history.size // 4 for request in model.requests) < 11_000
    assert 5 < len(result.all(Cleared)) < 20
    assert not result.all(Summary)
    first, *shown, got_back = results(model.requests[-1])
    assert first == await save.fn("a")
    assert shown[-2:] == [await page.fn(58), await page.fn(59)]
    assert got_back == await page.fn(0)


async def test_a_result_of_an_earlier_turn_can_be_had_back_in_a_later_one():
    model = ScriptedModel(*pages(0, 6), "One.", *pages(6, 12), "Two.", read_back, "Three.")
    agent = Agent(model, tools=[page], limits=LIMITS)
    for task in "Read.", "Read on.", "What was on the first page?":
        result = await agent.run(task, conversation="c")
    assert result.steps[0].observation.text == await page.fn(0)


@pytest.mark.parametrize("dialect", ["anthropic", "chat", "responses"])
async def test_reading_again_what_was_cleared_is_no_loop(dialect):
    turns = [turn for n in range(1, 60, 12) for turn in (*pages(0, 1), *pages(n, n + 12))]
    async with ScriptedServer(*turns, "Done.", thinking=True) as server:
        agent = Agent(getattr(server, dialect)(), tools=[page], limits=LIMITS)
        result = await agent.run("Read it all.")
    assert {(seen.status, seen.guard) for seen in result.all(Observation)} == {("ok", None)}


async def test_a_loop_of_large_results_is_still_stopped():
    model = ScriptedModel(lambda request: call("page", number=1) if request.use_tools else "Stuck.")
    result = await Agent(model, tools=[page], limits=Limits(context_tokens=3000)).run("Read.")
    assert result.reason == "guard"


async def test_claude_clears_on_the_server_and_keeps_its_thinking():
    turns = call("save", name="a"), *pages(0, 30), pages(30, 35), "Done."
    async with ScriptedServer(*turns, thinking=True) as server:
        model = server.anthropic(headers={"Anthropic-Beta": "mine"})
        await Agent(model, tools=[page, save], limits=LIMITS).run("Read it all.")
    first, last = server.requests[0], server.requests[-1]
    assert ("context_management" in first, server.headers[0]["anthropic-beta"]) == (False, "mine")
    assert server.headers[-1].getall("anthropic-beta") == ["mine,context-management-2025-06-27"]
    [edit] = last["context_management"]["edits"]
    assert (edit["trigger"]["value"], edit["keep"]["value"]) == (10_000, 5)
    assert edit["exclude_tools"] == ["save"]
    assert json.dumps(last).count('"signature"') == 32


async def test_where_the_server_cannot_clear_no_void_thinking_is_sent():
    async with ScriptedServer(*pages(0, 16), "Done.", thinking=True) as server:
        model = server.anthropic(extra={"context_management": None})
        result = await Agent(model, tools=[page], limits=LIMITS).run("Read it all.")
    assert result.output == "Done."
    assert "<page 15>" in json.dumps(server.requests[-1])
    assert "<page 0>" not in json.dumps(server.requests[-1])


async def test_a_summary_comes_only_when_clearing_is_not_enough_and_keeps_words_and_writes():
    names = iter(range(150))

    async def turn(request):
        if not request.use_tools or not request.history.tools.specs:
            return "A summary."
        if (name := next(names, None)) == 3:
            await agent.send("run", "Use metric units.")
        return "Done." if name is None else call("save", name=f"n{name}")

    model = ScriptedModel("Noted.", turn)
    agent = Agent(model, tools=[save], limits=LIMITS)
    await agent.run("My name is on the form.", conversation="c")
    result = await agent.run("Save them all.", conversation="c", run_id="run")
    assert len(result.all(Summary)) > 1
    assert max(request.history.size // 4 for request in model.requests) < 14_000
    shown = "".join(message.model_dump_json() for message in model.requests[-1].history)
    for words in "My name is on the form.", "Save them all.", "Use metric units.", "<saved n0>":
        assert words in shown


async def test_an_overflow_is_met_by_clearing_first():
    async with ScriptedServer(*pages(0, 20), "Done.", context_window=9000) as server:
        result = await Agent(server.chat("unknown"), tools=[page]).run("Read it all.")
    assert (result.output, result.all(Summary)) == ("Done.", [])
