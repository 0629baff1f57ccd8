"""One agent for many threads that each have their own event loop, as under Django or Celery."""

import asyncio
import sys
import threading
from concurrent.futures import ThreadPoolExecutor
from contextlib import nullcontext
from pathlib import Path

import pytest
from scenarios import after

from fourfold import Actor, Agent, LoopLocal
from fourfold.messages import RunEnded
from fourfold.testing import ScriptedModel, ScriptedServer, call
from fourfold.tools.mcp import MCPTools

MCP_SERVER = Path(__file__).parents[1] / "mcp_tools" / "mcp_fake.py"


async def in_threads(work, threads=4, times=3):
    """All that `asyncio.run(work())` gave, several times over in each thread."""
    together = threading.Barrier(threads)

    def handle_requests():
        together.wait()
        return [asyncio.run(asyncio.wait_for(work(), 60)) for _ in range(times)]

    with ThreadPoolExecutor(threads) as pool:
        ends = [asyncio.wrap_future(pool.submit(handle_requests)) for _ in range(threads)]
        return [end for own in await asyncio.gather(*ends) for end in own]


@pytest.mark.parametrize("api", ["anthropic", "chat"])
async def test_threads_share_a_model(api):
    async with ScriptedServer(lambda _: "Done.") as server:
        agent = Agent(getattr(server, api)())
        assert [end.output for end in await in_threads(lambda: agent.run("Go"))] == ["Done."] * 12


@pytest.mark.parametrize("is_open_here", [False, True])
async def test_threads_share_a_conversation_and_a_subscriber(store, is_open_here):
    heard = []

    class Audit(Actor):
        async def hear(self, event: RunEnded):
            await asyncio.sleep(0.001)
            heard.append(event.output)

    model = ScriptedModel(lambda request: str(len(request.history)), latency=0.005)
    agent = Agent(model, actors=[Audit()], store=store)
    async with agent if is_open_here else nullcontext():
        ends = await in_threads(lambda: agent.run("Go", conversation="chat"))
    expected = sorted(str(n) for n in range(1, 24, 2))
    assert sorted(end.output for end in ends) == sorted(heard) == expected
    assert agent.in_flight == 0


async def test_threads_share_mcp_tools(store, tmp_path):
    tools = MCPTools(sys.executable, MCP_SERVER, tmp_path / "calls")
    agent = Agent(ScriptedModel(after(call("look"), "Done.")), tools=[tools], store=store)
    ends = await in_threads(lambda: agent.run("Go"), threads=3, times=2)
    assert [end.steps[0].observation.status for end in ends] == ["ok"] * 6


async def test_threads_that_start_one_id_make_one_run(store):
    agent = Agent(model := ScriptedModel("Done.", latency=0.05), store=store)
    ends = await in_threads(lambda: agent.run("Go", run_id="r"))
    assert ({end.output for end in ends}, len(model.requests)) == ({"Done."}, 1)


async def test_a_thread_cancels_the_run_of_another(store):
    async with Agent(model := ScriptedModel("Too late.", latency=600), store=store) as agent:
        run_id = await agent.start("Go")
        while not model.requests:  # noqa: ASYNC110
            await asyncio.sleep(0.005)
        (end,) = await in_threads(lambda: agent.cancel(run_id), threads=1, times=1)
    assert end.status == "cancelled"


async def test_an_actor_that_is_per_loop_is_opened_and_closed_on_each():
    found = []

    class Client(Actor):
        per_loop = True
        loop = LoopLocal()

        async def open(self):
            self.loop = asyncio.get_running_loop()

        async def hear(self, event: RunEnded):
            found.append(self.loop is asyncio.get_running_loop())

        async def close(self):
            found.append(self.loop is asyncio.get_running_loop())

    agent = Agent(ScriptedModel(lambda _: "Done.", latency=0.01), actors=[Client()])
    await in_threads(lambda: agent.run("Go"))
    assert found == [True] * 24
