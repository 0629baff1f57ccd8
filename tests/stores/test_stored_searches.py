"""Searches that change their world, as 0.1.0 stored them, go on from wherever they were cut off."""

import shutil

import pytest
from scenarios import crashed
from scripts import model, results, verdict
from stored_runs import FIXTURES
from support import said

from fourfold import ActionStarted, Agent, Event, Limits, Verifier, tool
from fourfold.messages import SearchTree
from fourfold.stores import RunKey, SQLiteStore
from fourfold.strategies import LATS, Reflexion
from fourfold.testing import call

GOAL = ["b", "b"]


def pushing(kind, world, store):
    """The agent that the fixture was stored by. It pushes "a" until it has been advised."""

    @tool(effect="write")
    async def push(item: str):
        world.append(item)
        return "".join(world)

    def restore(state):
        world[:] = state

    def turn(request):
        if len(results(request)) == 2:
            return "".join(text[-1] for text in results(request))
        is_advised = ("Lessons" if kind == "plain" else "Try again") in said(request)
        return call("push", item="b" if is_advised else "a")

    rollouts = 8 if kind == "plain" else 1
    search = LATS(children=2, rollouts=rollouts, snapshot=world.copy, restore=restore)
    return Agent(
        model(think=turn, appraise=verdict(True, 0.5)),
        tools=[push],
        strategy=search if kind == "plain" else Reflexion(search),
        actors=[Verifier(check=lambda _: world == GOAL)],
        limits=Limits(steps=500),
        store=store,
    )


def world_after(entries):
    world = []
    for event in map(Event.from_json, entries):
        if isinstance(event, ActionStarted):
            world = ["whatever was being tried"]
        elif isinstance(event, SearchTree):
            world = GOAL.copy() if event.nodes[event.chosen[-1]].passed else []
    return world


@pytest.mark.parametrize("kind", ["plain", "reflexion"])
async def test_it_ends_with_the_world_as_its_verified_path_left_it(kind, tmp_path):
    stored = SQLiteStore(shutil.copy(FIXTURES / "searches-1.sqlite", tmp_path))
    key = RunKey("agent", "", kind)
    record, entries = await stored.get(key), await stored.read(key)
    for length in range(1, len(entries)):
        store, world = await crashed(record, entries[:length]), world_after(entries[:length])
        agent = pushing(kind, world, store)
        result = await agent.resume(kind)
        if isinstance(Event.from_json(entries[length - 1]), ActionStarted):
            assert (result.reason, world) == ("unknown_outcome", ["whatever was being tried"])
            await agent.settle(kind, result.approvals[0].id, happened=False)
            await agent.resume(kind)
            # The process dies once more, with both searches in the journal.
            store = await crashed(await store.get(key), (await store.read(key))[:-1])
            result = await pushing(kind, world, store).resume(kind)
        assert (result.status, world) == ("completed", GOAL), length
