"""A reader who falls behind loses nothing, and costs little."""

import asyncio
import gc
import os
import tracemalloc
from contextlib import AsyncExitStack, aclosing

import pytest

from fourfold import Agent, Limits, ModelError, TextDelta, tool
from fourfold.messages import TextDiscarded
from fourfold.stores import MemoryStore
from fourfold.testing import ScriptedModel, call


@tool(effect="read")
async def page(n: int) -> str:
    return os.urandom(5000).hex()


def reading(store, steps, words=30):
    def think(request):
        step = len(request.history) // 2
        text = " ".join(f"{step}.{n}" for n in range(words))
        return [text, call("page", n=step)] if step < steps else text

    model = ScriptedModel(think, record=False)
    return Agent(model, tools=[page], limits=Limits(steps=None), store=store)


def text_of(events):
    return "".join(event.text for event in events if isinstance(event, TextDelta))


@pytest.mark.parametrize("naps", [3, 10**6])
async def test_a_slow_reader_gets_every_event_and_all_text_in_order(store, naps):
    """It reads a few events for each of the run's steps, or none until the run has ended."""
    async with reading(store, 40) as agent:
        async with agent.stream("Read") as run:
            prompt = [event async for event in run]
        async with agent.stream("Read") as run:
            slow = []
            async for event in run:
                slow.append(event)
                for _ in range(naps):
                    if not agent.in_flight:
                        break
                    await asyncio.sleep(0.001)

    def between_thoughts(events):
        ends = [at for at, event in enumerate(events) if event.wire_name == "thought"]
        return [text_of(events[a:b]) for a, b in zip([0, *ends], [*ends, None], strict=True)]

    assert [event for event in slow if event.seq] == list(run.result.events)
    assert text_of(slow) == text_of(prompt) and text_of(slow).endswith("40.29")
    assert between_thoughts(slow) == between_thoughts(prompt)


async def test_a_slow_reader_outlasts_its_run_in_the_memory_store():
    async with reading(MemoryStore(keep_runs=1), 30) as agent, agent.stream("Read") as run:
        await agent.run("Read")
        await agent.run("Read")
        assert not await agent.store.runs(run_id=run.run_id)
        events = [event async for event in run]
    assert [event for event in events if event.seq] == list(run.result.events)


async def test_a_slow_reader_is_told_what_to_discard_at_the_right_place():
    def think(request):
        for _ in range(500):
            request.listener.text("wrong ")
        request.listener.retry(ModelError("cut", retryable=True), 0)
        return "right " * 500

    async with Agent(ScriptedModel(think)) as agent, agent.stream("Go") as run:
        while agent.in_flight:  # noqa: ASYNC110
            await asyncio.sleep(0.005)
        shown = ""
        async for event in run:
            shown = shown[: -event.length] if isinstance(event, TextDiscarded) else shown
            shown += text_of([event])
    assert shown.split() == ["right"] * 500


async def test_readers_who_stall_do_not_each_hold_the_journal(tmp_path):
    model = ScriptedModel(
        *[[call("page", n=m * 100 + n) for n in range(100)] for m in range(6)], "."
    )
    async with Agent(model, tools=[page], store=f"sqlite:///{tmp_path}/runs.db") as agent:
        await agent.run("Read", run_id="r")
        journal = sum(map(len, await agent.store.read(agent.registry.key("r", None))))
        tracemalloc.start()
        try:
            async with AsyncExitStack() as stack:
                for _ in range(10):
                    await anext(await stack.enter_async_context(aclosing(agent.events("r"))))
                gc.collect()
                assert tracemalloc.get_traced_memory()[0] < journal
        finally:
            tracemalloc.stop()
