import asyncio
import gc
import subprocess
import sys
import weakref

import anyio
import pytest
from support import observations

from fourfold import ActionStarted, Actor, Agent, FourfoldError, Request, TextDelta, tool
from fourfold.stores import MemoryStore
from fourfold.testing import ScriptedModel, ScriptedServer, Streamed, call

DIALECTS = pytest.mark.parametrize("dialect", ["anthropic", "chat"])


async def slow():
    await asyncio.Event().wait()


async def leave_at(kind, stream):
    async with stream as run:
        async for event in run:
            if isinstance(event, kind):
                break
    return run.result


@DIALECTS
async def test_every_call_gets_one_result_after_a_cancel(dialect):
    async with ScriptedServer([call("slow"), call("slow")], "hi", thinking=True) as server:
        agent = Agent(getattr(server, dialect)(), tools=[slow])
        result = await leave_at(ActionStarted, agent.stream("go", conversation="c"))
        assert result.status == "cancelled"
        assert (await agent.run("hello", conversation="c")).output == "hi"
    first, second = (await agent.history("c"))[2].results
    assert "outcome unknown" in first.text and second.text.startswith("Not run")


async def test_complete_thinking_is_kept_and_unfinished_thinking_is_dropped():
    turns = [call("slow"), Streamed("never said", fault="stall", after=0), "hi"]
    async with ScriptedServer(*turns, thinking=True) as server:
        agent = Agent(server.anthropic(), tools=[slow])
        await leave_at(ActionStarted, agent.stream("one", conversation="c"))
        async with agent.stream("two", conversation="c"):
            while len(server.requests) < 2:  # noqa: ASYNC110
                await asyncio.sleep(0.01)
        assert (await agent.run("three", conversation="c")).output == "hi"
    spoken = [m["content"] for m in server.requests[-1]["messages"] if m["role"] == "assistant"]
    thinking = [
        [b for b in blocks if "signature" in b] for blocks in spoken if isinstance(blocks, list)
    ]
    assert sum(map(len, thinking)) == 1 and thinking[0]


@DIALECTS
async def test_leaving_early_closes_the_upstream(dialect, caplog):
    async with ScriptedServer(Streamed("word " * 1000, gap=0.05)) as server:
        before = asyncio.all_tasks()
        result = await leave_at(TextDelta, Agent(getattr(server, dialect)()).stream("go"))
        async with asyncio.timeout(30):
            await server.hung_up.wait()
            while asyncio.all_tasks() != before:  # noqa: ASYNC110 - the server's own take a moment
                await asyncio.sleep(0.01)
    assert (result.status, result.output.strip()) == ("cancelled", "word")
    assert not [record for record in caplog.records if record.levelname == "ERROR"]


@pytest.mark.parametrize("error", [asyncio.CancelledError, ValueError])
async def test_a_dying_tool_leaves_its_sibling_and_the_run_alone(error):
    done = []

    @tool(effect="read")
    async def dies():
        raise error

    @tool(effect="read")
    async def lives():
        await asyncio.sleep(0.02)
        done.append(True)

    model = ScriptedModel([call("dies"), call("lives")], "ok")
    result = await Agent(model, tools=[dies, lives]).run("go")
    assert (result.status, done) == ("completed", [True])
    assert [seen.status for seen in observations(result)] == ["failed", "ok"]


@pytest.mark.parametrize("host", ["asyncio", "anyio"])
async def test_a_cancelled_caller_waits_for_every_child(host):
    started, cleaned = asyncio.Event(), []

    @tool(effect="read")
    async def tidy(n: int):
        try:
            started.set()
            await slow()
        finally:
            await asyncio.sleep(0.02)
            cleaned.append(n)

    agent = Agent(ScriptedModel([call("tidy", n=1), call("tidy", n=2)]), tools=[tidy])
    before = asyncio.all_tasks()
    if host == "anyio":
        async with anyio.create_task_group() as group:
            group.start_soon(lambda: agent.run("go", run_id="r"))
            await started.wait()
            group.cancel_scope.cancel()
    else:
        caller = asyncio.create_task(agent.run("go", run_id="r"))
        await started.wait()
        caller.cancel()
        with pytest.raises(asyncio.CancelledError):
            await caller
    assert (sorted(cleaned), asyncio.all_tasks()) == ([1, 2], before)
    assert (await agent.result("r")).status == "cancelled"


async def test_a_tool_that_swallows_the_cancel_does_not_keep_the_run_alive():
    async def stubborn():
        try:
            await slow()
        except asyncio.CancelledError:
            return "carrying on"

    model = ScriptedModel(call("stubborn"), "done")
    result = await leave_at(ActionStarted, Agent(model, tools=[stubborn]).stream("go"))
    assert (result.status, len(model.requests)) == ("cancelled", 1)


async def test_leaving_before_the_run_began():
    async with Agent(ScriptedModel()).stream("go") as run:
        pass
    assert run.result.status == "cancelled"


class Nap(Request[str]):
    pass


async def test_closing_fails_pending_requests_and_the_agent_can_reopen():
    asked, awake = asyncio.Event(), asyncio.Event()

    class Sleeper(Actor):
        async def nap(self, request: Nap) -> str:
            asked.set()
            await awake.wait()
            return "rested"

    agent = Agent(ScriptedModel(), strategy=lambda ctx: ctx.ask(Nap()), actors=[Sleeper()])
    async with agent:
        pending = asyncio.create_task(agent.run("go", run_id="r"))
        await asked.wait()
        await agent.drain(0.01)
    with pytest.raises(FourfoldError, match="closed"):
        await pending
    awake.set()
    async with agent:
        assert (await agent.resume("r")).output == "rested"


async def test_nothing_of_a_run_outlives_it():
    class Deps:
        pass

    async def echo(n: int) -> int:
        return n

    model = ScriptedModel(lambda r: "ok" if len(r.history) > 1 else call("echo", n=1), record=False)
    alive = weakref.WeakSet()

    async def runs(number):
        for _ in range(number):
            alive.add(deps := Deps())
            await agent.run("go", deps=deps)
        del deps
        gc.collect()
        return len(gc.get_objects())

    async with Agent(model, tools=[echo], store=MemoryStore(keep_runs=50)) as agent:
        baseline, tasks = await runs(100), asyncio.all_tasks()
        assert await runs(3000) < baseline + 500
        assert (len(alive), asyncio.all_tasks()) == (0, tasks)


def test_one_agent_serves_one_event_loop_after_another():
    async def once():
        async with ScriptedServer("ok") as server:
            return (await Agent(server.chat(), store=store).run("go")).output

    store, agent = MemoryStore(), Agent(ScriptedModel("a", "b"))
    assert [asyncio.run(agent.run("go")).output for _ in range(2)] == ["a", "b"]
    assert [asyncio.run(once()) for _ in range(2)] == ["ok", "ok"]


def test_importing_loads_no_sdk_driver_or_web_framework():
    heavy = "anthropic httpx aiohttp sqlite3 asyncpg psycopg starlette mcp structlog typer"
    code = f"import sys, fourfold; print([m for m in {heavy.split()} if m in sys.modules])"
    assert subprocess.check_output([sys.executable, "-c", code], text=True) == "[]\n"
