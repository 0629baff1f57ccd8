"""Each message of the troubleshooting page is what its mistake really gives."""

import inspect
import re
import socket
from pathlib import Path

import pytest
from pydantic import BaseModel
from running import ROOT, environment
from typer.testing import CliRunner

from fourfold import Agent, Limits, tool
from fourfold.cli import app
from fourfold.cli.options import Scope
from fourfold.cli.stored import find
from fourfold.errors import require
from fourfold.models import OpenAIChatModel
from fourfold.service.importing import load
from fourfold.testing import Raw, ScriptedModel, ScriptedServer, call

PAGE = (ROOT / "docs" / "troubleshooting.md").read_text(encoding="utf-8")
MESSAGES = re.findall(r"^\| `(.+?)` \|", PAGE.partition("## No error")[0], re.MULTILINE)


class Order(BaseModel):
    number: int


@tool(effect="write", approval=True)
def refund(amount: int) -> str:
    return "refunded"


def query(database: socket.socket): ...


def rows():
    yield 1


def agent(reply="Hello.", **settings):
    return Agent(ScriptedModel(lambda request: reply), **settings)


async def answered_with(status):
    async with ScriptedServer(Raw(status, "No.")) as server:
        await Agent(server.chat()).run("Go.")


async def unreachable():
    with socket.socket() as closed:
        closed.bind(("127.0.0.1", 0))
        url = f"http://127.0.0.1:{closed.getsockname()[1]}/v1"
        await Agent(OpenAIChatModel("m", base_url=url, retries=0)).run("Go.")


def not_awaited():
    running = agent().run("Go.")
    running.close()
    return running.output


async def value(running):
    return (await running).value


async def while_waiting(mistake, **options):
    desk = agent(call("refund", amount=5), tools=[refund])
    result = await desk.run("Refund.", run_id="r", conversation="c", **options)
    await mistake(desk, result.approvals[0])


async def change_of_mind(desk, approval):
    await desk.approve("r", approval.id)
    await desk.deny("r", approval.id)


def store_under_a_file():
    Path("file").touch()
    return agent(store="sqlite:///file/runs.db").run("Go.")


def unquoted():
    raise ValueError(CliRunner().invoke(app, ["run", "two", "words"]).output)


MISTAKES = {
    # Opening the model raises, so no request is made.
    "no API key": lambda: Agent("openai:gpt-6-luna").__aenter__(),
    "the API key": lambda: answered_with(401),
    "is not a model": lambda: Agent("gpt-6-luna"),
    "HTTP 404": lambda: answered_with(404),
    "connection failed": unreachable,
    "base_url must": lambda: OpenAIChatModel("m", base_url="localhost:8000"),
    "coroutine": not_awaited,
    "event loop": lambda: agent().run_sync("Go."),
    "not iterable": lambda: list(agent().stream("Go.")),
    "async with": lambda: aiter(agent().stream("Go.")),
    "a task is": lambda: agent().run([{"role": "user", "content": "Go."}]),
    "a task must": lambda: agent().run(" "),
    "keyword": lambda: agent().run("Go.", message_history=[]),
    "takes a list": lambda: agent(tools=refund),
    "takes a Limits": lambda: agent(limits=5),
    "no strategy": lambda: agent(strategy="plan"),
    "no JSON form": lambda: agent(output_type={"type": "object"}),
    "a tool is": lambda: agent(tools=[agent()]),
    "cannot give": lambda: tool(query),
    "yield": lambda: tool(rows),
    "The limit": lambda: value(agent(call("x"), limits=Limits(steps=1)).run("Go.")),
    "is waiting": lambda: while_waiting(lambda desk, _: value(desk.resume("r"))),
    "no usable": lambda: value(agent(output_type=Order).run("Go.")),
    "a store is": lambda: agent(store="runs.db"),
    "the store at": store_under_a_file,
    "own memory": lambda: agent().resume("r"),
    "Check the id": lambda: agent(store="sqlite:///runs.db").resume("r"),
    "with deps": lambda: while_waiting(lambda desk, _: desk.resume("r"), deps=1),
    "different task": lambda: while_waiting(lambda desk, _: desk.run("No.", run_id="r")),
    "waits for": lambda: while_waiting(lambda desk, _: desk.run("And?", conversation="c")),
    "approval's id": lambda: while_waiting(lambda desk, asked: desk.approve("r", asked)),
    "no approval": lambda: while_waiting(lambda desk, _: desk.approve("r", "refund")),
    "other way": lambda: while_waiting(change_of_mind),
    "do not fit": lambda: while_waiting(lambda desk, a: desk.approve("r", a.id, arguments={})),
    "extra argument": unquoted,
    "MODULE:NAME": lambda: load("tools.py"),
    "cannot load": lambda: load("no_such_shop:refund"),
    "there is no run": lambda: find("r", Scope(), "memory"),
    "not installed": lambda: require("no_such_package", extra="chat"),
}


@pytest.mark.parametrize("message", MESSAGES)
async def test_the_mistake_gives_the_message(message, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr("os.environ", environment())
    monkeypatch.syspath_prepend(tmp_path)
    [mistake] = [made for words, made in MISTAKES.items() if words in message]
    with pytest.raises(Exception, match=".*".join(map(re.escape, message.split("…")))):
        if inspect.iscoroutine(begun := mistake()):
            await begun


def test_every_mistake_is_on_the_page():
    assert len(MESSAGES) == len(MISTAKES)


async def test_a_limit_names_its_setting():
    with pytest.raises(Exception, match=r"higher Limits\(steps="):
        await MISTAKES["The limit"]()
