"""One agent for each feature that features.py times. The models are scripted and never wait."""

import json
import re
from collections.abc import Callable
from dataclasses import dataclass
from itertools import count, cycle
from pathlib import Path

from pydantic import BaseModel

from fourfold import Agent, Limits, Verifier, tool
from fourfold.strategies import LATS
from fourfold.testing import ScriptedModel, call
from fourfold.tools import file_tools


@dataclass(frozen=True)
class Feature:
    build: Callable[[int], Agent]
    usual: int
    turns: bool = False
    """It takes N turns of one conversation."""
    messages: bool = False
    """N messages are sent into it while it waits."""


def agent(turn, **options) -> Agent:
    model = ScriptedModel(turn, record=False)
    return Agent(model, limits=Limits(steps=None), **options)


def then_done(*turns):
    return lambda request: (
        turns[n] if (n := len(request.history.call_ids)) < len(turns) else "Done."
    )


@tool(effect="read")
async def read(n: int, size: int = 1) -> str:
    return f"{n} " + "word " * (size // 5)


@tool(effect="write", approval=True)
async def refund(order: int, amount: int) -> str:
    return "refunded"


@tool(external=True)
def ask_user(question: str) -> str:
    raise NotImplementedError


def tool_search(number):
    about = "Looks a record up by its number, and gives all of its fields. " * 10
    tools = [
        tool(read.fn, name=f"read_{n}", description=about, effect="read") for n in range(number)
    ]
    search = call("search_for_tools", query="read 7")
    found = call("call_found_tool", name="read_7", arguments={"n": 1})
    return agent(then_done(search, found), tools=tools)


def clearing(steps):
    return agent(then_done(*[call("read", n=n, size=8000) for n in range(steps)]), tools=[read])


def loose_arguments(number):
    def total(amounts: list[int]) -> int:
        return sum(amounts)

    return agent(then_done(call("total", amounts=json.dumps([*range(number)]))), tools=[total])


def guardrails(kilobytes):
    def no_cards(text: str) -> str:
        return re.sub(r"\d{4}( \d{4}){3}", "[card]", text)

    answer = "The card 4000 1111 2222 3333 was used. " * (kilobytes * 25)
    return agent(lambda _: answer, input_guardrails=[no_cards], output_guardrails=[no_cards])


class Basket(BaseModel):
    items: list[str]


def typed_answer(number):
    answer = json.dumps({"items": [f"item {n}" for n in range(number)]})
    return agent(lambda _: answer, output_type=Basket)


def failed_checks(number):
    check = Verifier(check=lambda answer: int(answer) > 2 * number, retries=number)
    return agent(lambda request: str(len(request.history)), actors=[check])


def hand_offs(number):
    goes_on = cycle([True] * number + [False])

    def desk(name, other):
        return agent(lambda _: call(other) if next(goes_on) else "Done.", name=name)

    front = desk("agent", "billing")
    billing = desk("billing", "agent").replace(tools=[front.as_handoff()])
    return front.replace(tools=[billing.as_handoff()])


def approvals(number):
    calls = [call("refund", order=n, amount=50) for n in range(number)]
    return agent(then_done(*calls), tools=[refund])


def questions(number):
    calls = [call("ask_user", question=f"And number {n}?") for n in range(number)]
    return agent(then_done(*calls), tools=[ask_user])


def changing_instructions(_):
    turns = count()
    return agent(lambda _: "word " * 100, instructions=lambda _: f"This is turn {next(turns)}.")


def file_edit(kilobytes):
    Path("files").mkdir(exist_ok=True)
    Path("files/notes.txt").write_text("A line of the notes.\n" * (kilobytes * 50) + "Buy tea.\n")
    there = call("edit_file", path="notes.txt", old_text="tea", new_text="rice")
    back = call("edit_file", path="notes.txt", old_text="rice", new_text="tea")
    return agent(then_done(there, back), tools=file_tools("files", write=True))


def plan(size):
    steps = [
        {"step_id": n, "action": "read", "params": {"n": n, "size": 2000}} for n in range(size)
    ]

    def turn(request):
        return (
            json.dumps(steps) if "Plan the work" in request.history.messages[-1].text else "Done."
        )

    return agent(turn, tools=[read], strategy="plan-execute")


def search(depth):
    turn = then_done(*[call("read", n=n) for n in range(depth)])
    check = Verifier(check=lambda answer: answer == "Done.")
    return agent(turn, tools=[read], strategy=LATS(depth=depth + 1), actors=[check])


FEATURES = {
    "Tool search among N tools": Feature(tool_search, 200),
    "N steps of 8 KB, with clearing": Feature(clearing, 100),
    "N numbers sent as a JSON string": Feature(loose_arguments, 1000),
    "Guardrails on an answer of N KB": Feature(guardrails, 10),
    "A streamed, typed answer of N items": Feature(typed_answer, 200),
    "N failed checks": Feature(failed_checks, 3),
    "N hand-offs": Feature(hand_offs, 4),
    "N edited approvals": Feature(approvals, 3),
    "N outside answers": Feature(questions, 3),
    "N sent messages": Feature(lambda _: questions(1), 3, messages=True),
    "N turns, each with new instructions": Feature(changing_instructions, 10, turns=True),
    "Two edits of a file of N KB": Feature(file_edit, 100),
    "A plan of N steps": Feature(plan, 10),
    "A tree search N steps deep": Feature(search, 5),
}
