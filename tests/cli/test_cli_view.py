import asyncio
import io

from fourfold import Agent, tool
from fourfold.cli.view import View
from fourfold.models import TextProtocol
from fourfold.testing import ScriptedModel, ScriptedServer, Streamed, call


async def shown(model, task="Go.", **settings):
    file = io.StringIO()
    view = View(file)
    async with Agent(model, **settings).stream(task) as run:
        async for event in run:
            view.show(event)
    return file.getvalue()


@tool(effect="read")
async def echo(text: str) -> str:
    return text


async def test_markup_and_escapes_stay_text():
    text = "[/bold] [red]x :smile: \x1b[2J\x1b]0;title\x07 \x9b1m \r\u202e\n  status completed"
    output = await shown(ScriptedModel(call("echo", text=text), text), text, tools=[echo])
    assert not set(output) & set("\x1b\x07\x9b\r\u202e")
    assert output.count(r"[/bold] [red]x :smile: \x1b[2J") == 3  # Task, result and answer.
    assert output.splitlines().count("  status completed") == 1


async def test_a_written_thought_is_shown_once_as_a_thought():
    action = 'Thought: Why.\nAction: echo\nAction Input: {"text": "a"}'
    output = await shown(TextProtocol(ScriptedModel(action, "Final Answer: a")), tools=[echo])
    assert [line.split() for line in output.splitlines() if "Why." in line] == [["thought", "Why."]]


async def test_guard_verification_and_unknown_cost():
    save = tool(lambda: "saved", name="save", effect="write", verify=lambda: (False, "no row"))
    model = ScriptedModel(*[call("save"), *[call("missing")] * 4], "I gave up.")
    output = await shown(model, tools=[save])
    for text in ("verify failed", "no row", "   guard ", " refused missing()", "cost unknown"):
        assert text in output
    assert output.count("I gave up.") == 1


async def test_results_of_overlapping_calls_say_whose_they_are_and_long_ones_are_cut():
    model = ScriptedModel([call("echo", text="a"), call("echo", text="b" * 5000)], "Done.")

    async def both(text: str) -> str:
        await asyncio.sleep(0)
        return text

    output = await shown(model, tools=[tool(both, name="echo", effect="read")])
    assert 'result echo(text="a"): a\n' in output and "(3,800 more characters)" in output


async def test_a_small_cost_is_not_shown_as_nothing():
    for price, text in ((0.25, "$0.2500;"), (0.00002, "$0.000020;"), (1e-7, "<$0.000001;")):
        assert text in await shown(ScriptedModel("Hi", price=price))


async def test_discarded_text_is_marked():
    async with ScriptedServer(Streamed("one two three", fault="drop"), "Whole.") as server:
        lines = (await shown(server.chat())).splitlines()
    assert [line.split()[:2] for line in lines[1:4]] == [
        ["model", "one"],
        ["discard", "the"],
        ["model", "Whole."],
    ]
