"""The default store stays within its bounds, keeps taking runs, and forgets nothing in silence."""

import gc
import os
import tracemalloc

import pytest
from scenarios import after

from fourfold import Agent, ConflictError, tool
from fourfold.stores import MemoryStore
from fourfold.testing import ScriptedModel, call


async def visitors(agent, count):
    """One turn each, in conversations that nobody comes back to."""
    for _ in range(count):
        assert (await agent.run("Hello", conversation=os.urandom(6).hex())).status == "completed"


async def test_conversations_count_against_its_bytes():
    model = ScriptedModel(lambda _: os.urandom(25_000).hex(), record=False)
    async with Agent(model, store=MemoryStore(keep_bytes=2**20)) as agent:
        tracemalloc.start()
        try:
            await visitors(agent, 100)
            gc.collect()
            assert tracemalloc.get_traced_memory()[0] < 3 * 2**20
        finally:
            tracemalloc.stop()


@pytest.mark.parametrize("bound", [{"max_runs": 50}, {"keep_bytes": 150_000}])
async def test_it_drops_what_is_idle_and_keeps_what_waits_or_is_in_use(bound):
    refund = tool(lambda: "ok", name="refund", approval=True)
    store = MemoryStore(**bound)
    desk = Agent(ScriptedModel(after(call("refund"), "Done.")), tools=[refund], store=store)
    chat = Agent(ScriptedModel(lambda _: "Hello."), name="chat", store=store)
    waiting = await desk.run("Refund A1", conversation="refund")
    await chat.run("My order is A1", conversation="idle")
    for turn in range(15):
        await chat.run(f"Turn {turn}", conversation="in use")
        await visitors(chat, 10)
    assert len(await chat.history("in use")) == 30
    with pytest.raises(ConflictError, match="store="):
        await chat.run("Which is my order?", conversation="idle")
    await desk.approve(waiting.run_id, waiting.approvals[0].id)
    assert (await desk.resume(waiting.run_id)).status == "completed"
