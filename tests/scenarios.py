"""One agent for each strategy, over a world that counts what is done to it."""

import asyncio
import random
import re
from collections import Counter
from dataclasses import replace

from scripts import by_role, plan, results, step, verdict
from support import said

from fourfold import Agent, Limits, Verifier, tool
from fourfold.messages import Meta, RunEntered
from fourfold.messages.run import FORMAT
from fourfold.runtime.runs import claims
from fourfold.runtime.runs.orders import order_of
from fourfold.stores import MemoryStore, Release
from fourfold.strategies import LATS, Call, Flow, PlanExecute, Prompt, think
from fourfold.testing import ScriptedModel, call


class World:
    def __init__(self, seed):
        self.rng, self.calls, self.requests, self.written = random.Random(seed), Counter(), 0, []

    async def jitter(self):
        for _ in range(self.rng.randrange(12)):
            await asyncio.sleep(0)

    def tools(self):
        @tool(effect="read")
        async def get(key: str):
            self.calls["get", key] += 1
            await self.jitter()
            if key == "bad":
                raise KeyError(key)
            return key.upper()

        @tool(effect="write", verify=lambda key: key in self.written)
        async def put(key: str):
            self.calls["put", key] += 1
            await self.jitter()
            self.written.append(key)
            await self.jitter()

        return [get, put]

    def model(self, **roles):
        script = by_role(**roles)

        async def turn(request):
            self.requests += 1
            await self.jitter()
            return script(request)

        return ScriptedModel(turn, record=False)


def after(*turns):
    """The turn for the number of tool rounds so far."""
    return lambda r: turns[min(sum(m.role == "tool" for m in r.history), len(turns) - 1)]


def get(key):
    return call("get", key=key)


def put(key):
    return call("put", key=key)


def react(world):
    turns = after([get("a"), get("b"), put("x"), get("c")], put("y"), *[get("bad")] * 5, "done")
    return Agent(world.model(think=turns), tools=world.tools())


def stuck(world):
    return Agent(world.model(think=get("bad")), tools=world.tools())


def out_of_steps(world):
    model = world.model(think=lambda r: get(f"k{len(r.history)}") if r.use_tools else "so far")
    return Agent(model, tools=world.tools(), limits=Limits(steps=3))


def plan_execute(world):
    first = plan(
        step("a", "get", key="a"),
        step("b", "Look b up"),
        step("c", "put", key="${steps.a.output}"),
        step("d", "get", ["a", "b", "c"], key="bad"),
        step("e", "get", ["a", "b", "c"], key="e"),
        step("f", "get", ["d"], key="f"),
    )
    second = plan(
        step("g", "put", key="${steps.e.output}"), step("h", "get", key="${steps.b.output}")
    )
    model = world.model(
        plan=lambda r: second if "Steps not yet done" in said(r) else first,
        work=after(get("b"), "bee"),
        answer=lambda r: " ".join(sorted(re.findall(r"^Result: ([A-Z]+)$", said(r), re.M))),
    )
    return Agent(model, tools=world.tools(), strategy=PlanExecute())


def reflexion(world):
    def turn(request):
        return after(put("x"), get("a"), "good" if "Lessons" in said(request) else "bad")(request)

    model = world.model(think=turn, judge=lambda r: verdict("<answer>\ngood" in said(r)))
    return Agent(model, tools=world.tools(), strategy="reflexion")


def lats(world):
    def turn(request):
        way = "right" if "Lessons" in said(request) else "left"
        return results(request)[0] if results(request) else [get(way), get("map")]

    model = world.model(think=turn, appraise=verdict(True, 0.5))
    check = Verifier(check=lambda answer: answer == "RIGHT")
    return Agent(model, tools=world.tools()[:1], strategy=LATS(children=3), actors=[check])


def flow(world):
    steps = Call("get", {"key": "a"}), Call("put", {"key": "${steps.get.output}"}), Prompt("Done?")
    return Agent(world.model(think="yes"), tools=world.tools(), strategy=Flow(*steps))


def auto(world):
    model = world.model(
        think=after(put("x"), get("bad")), plan=plan(step("a", "get", key="a")), answer="done"
    )
    return Agent(model, tools=world.tools(), strategy="auto")


def sub_agent(world):
    helper = plan_execute(world).replace(name="helper")
    turns = after([call("helper", task="Help"), get("z")], "done")
    return Agent(world.model(think=turns), tools=[helper.as_tool(), *world.tools()])


def own(world):
    async def race(ctx):
        began, dice = await ctx.now(), ctx.random().random()
        async with ctx.concurrently() as group:
            for name in "abc":
                group.start(name, lambda at: think(at, at.history.fork()))
            order = [(await group.next())[0] for _ in "abc"]
        # Asking this differently after a resume would be a replay error.
        return (await think(ctx, ctx.history.fork(f"{began} {dice} {order}"))).text

    return Agent(world.model(think="done"), strategy=race)


SCENARIOS = [react, stuck, out_of_steps, plan_execute, reflexion, lats, flow, auto, sub_agent, own]


async def crashed(record, entries):
    """A store as a process would have left it that died after these entries."""
    copy = MemoryStore()
    await copy.create(replace(record, state="running"), entries[0])
    await copy.append(record.key, record.epoch, 2, entries[1:], 0, Release("running"))
    return copy


def essence(result):
    return result.status, result.reason, result.output, result.usage.requests, result.lessons


async def crash_again(agent, run_id, times, **options):
    """Leave a run of the task "Go" as if so many more processes had died on entering it."""
    key, _, start, *_ = order_of(agent.registry, "Go", {"run_id": run_id, **options})
    async with agent.store as store:
        await claims.create(store, key, start, holder="")
        seq = len(await store.read(key)) + 1
        entries = [
            RunEntered(format=FORMAT, meta=Meta(run_id=run_id, seq=seq + n)).to_json()
            for n in range(times)
        ]
        await store.append(key, (await store.get(key)).epoch, seq, entries, 0, Release("running"))
