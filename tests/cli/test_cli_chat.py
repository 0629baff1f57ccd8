"""`fourfold chat`, in a pseudo-terminal and from a pipe."""

import io
import re
import signal

import pytest
from rich.console import Console

from fourfold.cli import markdown
from fourfold.testing import Raw, ScriptedServer, Streamed, call

SHOP = """
from fourfold import Agent, tool

@tool(effect="write", approval=True)
async def refund(amount: int) -> str:
    return f"refunded {amount}"

@tool(external=True)
def ask_user(question: str) -> str: ...

def no_cards(text):
    return text.replace("4111", "[card]")

tools = [refund, ask_user]
guarded = Agent("openai:gpt-6-luna", tools=tools, input_guardrails=[no_cards])
"""
CHAT = ("chat", "--tools", "shop:tools", "--model", "openai:gpt-6-luna", "--conversation", "c")
CTRL_C, CTRL_D, CLEAR_LINE, UP = "\x03", "\x04", "\x15", "\x1b[A"


@pytest.fixture(autouse=True)
def project(tmp_path):
    (tmp_path / "shop.py").write_text(SHOP)


async def say(screen, after, keys):
    """Type at the prompt that follows the text `after`."""
    await screen.answer(after, "")
    await screen.answer("you >", keys)


def asked(server):
    return [request["messages"][-1]["content"] for request in server.requests]


async def test_a_chat_outlasts_ctrl_c_and_errors_and_asks_in_place(cli):
    turns = (
        "It is **bold** \x1b]0;title\x07",
        Streamed("one two three", fault="stall"),
        Raw(400, "Not today."),
        call("refund", amount=250),
        call("ask_user", question="Which size?"),
        "Ordered.",
        call("refund", amount=7),
        "Still here.",
    )
    async with ScriptedServer(*turns) as server:
        screen = await cli.at_terminal(*CHAT, server=server, TERM="xterm")
        await say(screen, "/help", "Hello\r")
        await say(screen, "so far", "Count\r")
        await screen.answer("two", "")
        screen.process.send_signal(signal.SIGINT)
        await say(screen, "cancelled", "never sent" + CTRL_C)
        await say(screen, "To leave", "Fail\r")
        await say(screen, "error: ", "Refund\ryes\r")  # Typed ahead, it approves nothing.
        await screen.answer("Allow it?", "e\r")
        await screen.answer("250}", CLEAR_LINE + '{"amount": "lots"}\r')
        await screen.answer("do not fit", "")
        await screen.answer("Allow it?", "edit\r")
        await screen.answer("250}", "\x7f\x7f}\r")
        await screen.answer("Your answer", "XL\r")
        await say(screen, "so far", "Again\r")
        await screen.answer("Allow it?", CTRL_C)
        await say(screen, "cancelled", "Bye\r")
        await say(screen, "Still here.", CTRL_D)
        done = await screen.finish()
    assert done.code == 0 and "--conversation c" in done.out
    assert r"It is bold \x1b]0;title\x07" in re.sub("\x1b\\[[0-9;]*m", "", done.out)
    assert "\x1b]" not in done.out and "refunded 25" in done.out and "refunded 7" not in done.out
    last = str(server.requests[-1])
    assert asked(server)[5] == "XL" and "Hello" in last and "never sent" not in last
    costs = [float(cost) for cost in re.findall(r"\$([0-9.]+) so far", done.out)]
    assert costs == sorted(costs) and 0 < costs[0] < costs[-1]
    history = cli.data / "chat-history"
    assert history.stat().st_mode & 0o777 == 0o600
    assert "+Hello" in history.read_text() and "XL" not in history.read_text()


async def test_a_chat_returns_to_its_question_and_recalls_what_was_typed(cli):
    async with ScriptedServer(call("refund", amount=5), "Refunded.", "Who?") as server:
        screen = await cli.at_terminal(*CHAT, server=server, TERM="xterm")
        await say(screen, "/help", "Refund\r")
        await screen.answer("Allow it?", "later\r")
        left = await screen.finish()
        assert left.code == 3 and "fourfold approve " in left.out
        screen = await cli.at_terminal(*CHAT, server=server, TERM="xterm")
        await screen.answer("Allow it?", "y\r")
        await say(screen, "so far", "/new\r")
        await say(screen, "new conversation", UP + UP + "\r")
        await say(screen, "so far", "")
        screen.process.terminate()
        assert (await screen.finish()).code == 130
    assert asked(server) == ["Refund", "refunded 5", "Refund"]
    assert "refunded 5" not in str(server.requests[2])


async def test_what_a_guardrail_takes_out_is_in_no_file(cli):
    async with ScriptedServer("Noted.") as server:
        screen = await cli.at_terminal("chat", "--agent", "shop:guarded", server=server)
        await say(screen, "/help", "Card 4111 it is\r")
        await say(screen, "rewritten by no_cards", "/exit\r")
        assert (await screen.finish()).code == 0
    assert not any(b"Card 4111" in file.read_bytes() for file in cli.data.iterdir())


async def test_piped_lines_are_turns_until_one_does_not_complete(cli):
    async with ScriptedServer("**One**", "Two", call("refund", amount=1)) as server:
        done = await cli(*CHAT, stdin=b"a\n\n/new\nc\nyes\n", server=server)
    assert (done.code, done.out, asked(server)) == (3, "**One**\nTwo\n", ["a", "/new", "c"])


async def test_commands_edit_a_call_answer_one_and_send_a_message(cli):
    turns = call("refund", amount=250), call("ask_user", question="Size?"), "Done."
    async with ScriptedServer(*turns) as server:
        await cli("run", "Go.", "--agent", "shop:guarded", "--run-id", "r", server=server)
        edit = "--arguments", '{"amount": 20}', "--json"
        waiting = await cli("approve", "r", *edit, server=server)
        assert re.fullmatch(r"fourfold answer r \w+ --result TEXT", waiting.json["next"][0])
        assert (await cli("send", "r", "Use card 4111.", server=server)).code == 0
        done = await cli("answer", "r", "--result-json", '{"size": 44}', server=server)
    assert (done.code, done.out) == (0, "Done.\n")
    told = str(server.requests[-1])
    assert "refunded 20" in told and '"size":44' in told and "Use card [card]." in told


def rendered(text, piece):
    file = io.StringIO()
    stream = markdown.MarkdownStream(Console(file=file, width=60), "model ")
    for at in range(0, len(text), piece):
        stream.write(text[at : at + piece])
    stream.close()
    return [line.rstrip() for line in file.getvalue().splitlines()]


def test_markdown_reads_the_same_however_it_is_cut():
    text = "# T\n\nA *b*\nc\n\n1. x\n\n2. y\n\n```py\nd\n\n# e\n```\n\n|f|\n|-|\n|g|\n\n> h\n\nend"
    whole = rendered(text, len(text))
    assert {"      A b", "      c", "       2 y", "       # e"} <= set(whole)
    assert all(rendered(text, piece) == whole for piece in (1, 2, 7))


def test_markdown_hides_nothing_and_obeys_nothing():
    text = "List<int> &#x202e;\n\n<!-- a -->\n\n[b]: c\n\n[d](http://e) <http://f/%1B%E2%80%AE>\r"
    lines = rendered(text, 3)
    for part in ("List<int> &#x202e;", "<!-- a -->", "[b]: c", "d (http://e)"):
        assert part in "\n".join(lines)
    assert all(line.isprintable() and line[:6] in ("", "model ", " " * 6) for line in lines)


@pytest.mark.parametrize("line", ["A paragraph.\n\n", "    code\n"], ids=["many", "one"])
def test_markdown_takes_work_in_proportion_to_its_length(line, monkeypatch):
    read, parse = [], markdown._PARSER.parse
    monkeypatch.setattr(markdown._PARSER, "parse", lambda t: read.append(len(t)) or parse(t))
    rendered(line * 400, 5)
    assert sum(read) < 20 * len(line) * 400
