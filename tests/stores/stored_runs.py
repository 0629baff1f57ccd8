"""Runs that a release left unfinished. Run as a script, it stores them in the current format.

Each function gives an agent's settings, and what its model said before the run paused. No model
here reads a prompt, so the runs can go on however prompts are worded.
"""

import asyncio
import json
from pathlib import Path

from pydantic import BaseModel
from scenarios import SCENARIOS, World
from scripts import plan, step, verdict

from fourfold import Agent, Limits, Reflector, ToolContext, ToolError, Verifier, tool
from fourfold.stores import SQLiteStore, schema
from fourfold.strategies import (
    LATS,
    Auto,
    Call,
    Flow,
    PlanExecute,
    Prompt,
    ReAct,
    Reflexion,
    by_cues,
)
from fourfold.testing import ScriptedModel, call

FIXTURES = Path(__file__).parent / "fixtures"
DONE = "Done."
PRICE, REFUND = call("price", item="tea"), call("refund", amount=12)
CHARGE, BOOK = call("charge", order="A1"), call("book", seat="7C")


class Shop:
    """While it `hangs`, a charge or a booking is applied and never answers."""

    def __init__(self, hangs=False):
        self.hangs, self.made, self.keys, self.hanging = hangs, [], [], asyncio.Event()

    async def _make(self, what):
        self.made.append(what)
        if self.hangs:
            self.hanging.set()
            await asyncio.Event().wait()

    def tools(self):
        @tool(effect="read")
        async def price(item: str) -> int:
            """What an item costs."""
            if item != "tea":
                raise ToolError("No such item.")
            return 12

        @tool(effect="write")
        async def note(text: str) -> str:
            """Write in the log."""
            self.made.append(text)
            return "noted"

        @tool(effect="write", approval=True)
        async def refund(amount: int) -> str:
            """Pay money back."""
            self.made.append(amount)
            return "refunded"

        @tool(effect="write")
        async def charge(order: str, currency: str = "usd") -> None:
            """Charge an order."""
            await self._make(order)

        @tool(effect="idempotent")
        async def book(ctx: ToolContext, seat: str) -> None:
            """Book a seat."""
            self.keys.append(ctx.idempotency_key)
            await self._make(seat)

        return [price, note, charge, book, refund]

    def agent(self, store, *turns, **settings):
        model = ScriptedModel(*turns, lambda _: DONE)
        return Agent(model, **{"name": "shop", "tools": self.tools(), "store": store} | settings)


class Receipt(BaseModel):
    amount: int


def checked():
    return [Verifier(check=lambda answer: answer == DONE)]


def react(shop):
    return {}, [[PRICE, call("note", text="first")], [REFUND, call("price", item="rice")]]


def replanning(shop):
    return {"strategy": ReAct(replan=True)}, [call("price", item="rice"), REFUND]


def typed(shop):
    return {"output_type": Receipt}, ["not JSON", REFUND]


def planned(shop):
    steps = [step(name, "price", item="tea") for name in "abc"]
    steps.append(step("d", "refund", ["b", "c"], amount="${steps.a.output}"))
    return {"strategy": "plan-execute", "limits": Limits(concurrency=2)}, [plan(*steps)]


def in_a_worker(shop):
    steps = step("a", "note", text="first"), step("b", "Refund the tea.", ["a"])
    return {"strategy": "plan-execute"}, [plan(*steps), PRICE, REFUND]


def in_a_revision(shop):
    first = plan(step("a", "note", text="first"), step("b", "price", ["a"], item="rice"))
    turns = ["no plan", first, "Ask for tea.", plan(step("c", "refund", amount=12))]
    return {"strategy": "plan-execute", "actors": [Reflector()]}, turns


def in_a_fallback(shop):
    return {"strategy": PlanExecute(redrafts=0)}, ["no plan", REFUND]


def in_a_later_trial(shop):
    turns = [call("note", text="first"), "Wrong.", "Refund it.", call("note", text="first"), REFUND]
    return {"strategy": "reflexion", "actors": checked()}, turns


def in_a_later_trials_plan(shop):
    turns = [plan(step("a", "price", item="tea")), "Wrong.", "Refund it."]
    turns.append(plan(step("a", "refund", amount=12)))
    return {"strategy": Reflexion(inner=PlanExecute()), "actors": checked()}, turns


def flow(shop):
    refund = Call("refund", {"amount": "${steps.price.output}"})
    steps = Call("price", {"item": "tea"}), Prompt("Word a note."), refund, Prompt("Sum up.")
    return {"strategy": Flow(*steps)}, ["A note."]


def auto(shop):
    return {"strategy": Auto(choose=by_cues)}, [plan(step("a", "refund", amount=12))]


def escalated(shop):
    return {"strategy": "auto", "actors": checked()}, [call("note", text="first"), "Wrong.", REFUND]


def in_a_sub_agent(shop, *turns):
    helper = shop.agent(None, *turns, name="helper")
    return {"tools": [helper.as_tool()]}, [call("helper", task="Refund the tea.")]


def interrupted(shop):
    return {}, [PRICE, CHARGE]


def searching(shop):
    lats = LATS(children=1, snapshot=lambda: [], restore=lambda state: None)
    turns = [PRICE, verdict(True, 0.5), CHARGE]
    return {"strategy": lats, "tools": shop.tools()[:3], "actors": checked()}, turns


AWAITING_APPROVAL = [
    *(react, replanning, typed, planned, in_a_worker, in_a_revision, in_a_fallback),
    *(in_a_later_trial, in_a_later_trials_plan, flow, auto, escalated, in_a_sub_agent),
]
AWAITING_AN_OUTCOME = [interrupted, searching]


async def cut_short(store, build, run_id):
    shop = Shop(hangs=True)
    settings, turns = build(shop)
    async with shop.agent(store, *turns, **settings) as agent:
        await agent.start("Go", run_id=run_id)
        await shop.hanging.wait()
        await agent.drain(0)
    return shop, agent


async def write_fixture(path):
    store = SQLiteStore(path)
    for build in AWAITING_APPROVAL:
        shop = Shop()
        settings, turns = build(shop, PRICE, REFUND) if build is in_a_sub_agent else build(shop)
        task = "First look, then refund." if build is auto else "Refund my tea."
        result = await shop.agent(store, *turns, **settings).run(task, run_id=build.__name__)
        assert result.reason == "approval", (build.__name__, result)
    for build in AWAITING_AN_OUTCOME:
        _, agent = await cut_short(store, build, build.__name__)
        assert (await agent.resume(build.__name__)).reason == "unknown_outcome"
    for decision in ("approve", "deny"):
        agent = Shop().agent(store, REFUND)
        (question,) = (await agent.run("Refund my tea.", run_id=decision)).approvals
        await getattr(agent, decision)(decision, question.id)

    await cut_short(store, interrupted, "crashed")
    shop, _ = await cut_short(store, lambda _: ({}, [BOOK]), "booking")
    path.with_suffix(".json").write_text(json.dumps({"idempotency_key": shop.keys[0]}) + "\n")

    shop = Shop(hangs=True)
    async with shop.agent(store, CHARGE).stream("Charge A1", conversation="left"):
        await shop.hanging.wait()
    chat = Shop().agent(store, "Hello, Ann.", PRICE, "It costs 12.")
    for task in ("I am Ann.", "How much is tea?"):
        await chat.run(task, conversation="chat", owner="ann")

    for build in SCENARIOS:
        await build(World(0)).replace(store=store).run("Go", run_id=build.__name__)


if __name__ == "__main__":
    fixture = FIXTURES / f"runs-{len(schema.MIGRATIONS)}.sqlite"
    assert not fixture.exists(), "a released format's fixture is never written again"
    asyncio.run(write_fixture(fixture))
