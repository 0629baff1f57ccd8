"""A store's answer can be out of date by the time that it arrives."""

import asyncio

import pytest
from scenarios import after

from fourfold import Agent, ConflictError, RunEnded, TextDelta, tool
from fourfold.stores import SQLiteStore
from fourfold.testing import ScriptedModel, call


def lagging(path, method, meanwhile, when=lambda *_, **__: True):
    """A store whose `method` once has its answer, and gives it only after `meanwhile`."""
    store, pending = SQLiteStore(path), [meanwhile]
    prompt = getattr(store, method)

    async def late(*args, **options):
        answer = await prompt(*args, **options)
        if pending and when(*args, **options):
            await pending.pop()()
        return answer

    setattr(store, method, late)
    return store


class Desk:
    """Its model waits at a gate and then asks for a refund, which needs approval."""

    def __init__(self, path):
        self.path, self.refunds = path, []
        self.thinking, self.gate = asyncio.Event(), asyncio.Event()

    def agent(self, store=None):
        script = after(call("refund"), "Refunded.")

        async def reply(request):
            self.thinking.set()
            await self.gate.wait()
            return script(request)

        @tool(effect="write", approval=True)
        async def refund() -> None:
            self.refunds.append(1)

        return Agent(ScriptedModel(reply), tools=[refund], store=store or SQLiteStore(self.path))

    async def begin(self, **options):
        """Returns what lets the run go on until it waits for its approval."""
        run = asyncio.create_task(self.agent().run("Refund", run_id="r", **options))
        await self.thinking.wait()

        async def finish():
            self.gate.set()
            return await run

        return finish


@pytest.fixture
def desk(tmp_path):
    return Desk(tmp_path / "runs.db")


async def test_a_follower_gets_the_end_that_was_written_while_it_read(desk):
    follower = desk.agent(lagging(desk.path, "read", await desk.begin()))
    events = [event async for event in follower.events("r")]
    assert isinstance(events[-1], RunEnded)
    assert [event.seq for event in events] == list(range(1, len(events) + 1))


async def test_a_listener_who_comes_late_gets_the_reply_from_its_first_word():
    begun, heard = asyncio.Event(), asyncio.Event()

    class Slow(ScriptedModel):
        async def complete(self, request):
            request.listener.text("Well, ")
            begun.set()
            await heard.wait()
            return await super().complete(request)

    said = []
    async with Agent(Slow("yes.")) as agent:
        run_id = await agent.start("Ready?")
        await begun.wait()
        async for event in agent.events(run_id):
            heard.set()
            said += [event.text] if isinstance(event, TextDelta) else []
    assert "".join(said).startswith("Well, yes.")


async def test_a_queued_turn_does_not_close_one_that_has_just_begun_to_wait(desk):
    finish = await desk.begin(conversation="c")
    second = desk.agent(lagging(desk.path, "runs", finish))
    with pytest.raises(ConflictError, match="waits for a person"):
        await second.run("And then?", conversation="c")
    assert (await second.result("r")).status == "waiting"


@pytest.mark.parametrize("method", ["get", "read", "request_cancel"])
async def test_a_cancel_reaches_a_run_that_is_resumed_at_that_moment(desk, method):
    waiting = await (await desk.begin())()
    desk.gate.clear()
    desk.thinking.clear()
    async with desk.agent(SQLiteStore(desk.path)) as other:
        other.store.lease_seconds = 1  # Its renewals, which bring the news, come sooner.

        async def resume():
            await other.deny("r", waiting.approvals[0].id)
            await other.start(None, run_id="r")
            await desk.thinking.wait()

        async with asyncio.timeout(30):
            result = await desk.agent(lagging(desk.path, method, resume)).cancel("r")
    assert result.status == "cancelled"


async def test_without_revive_a_cancelled_run_stays_cancelled(desk):
    waiting = await (await desk.begin())()
    agent = desk.agent()
    await agent.approve("r", waiting.approvals[0].id)
    await agent.cancel("r")
    assert (await agent.resume("r")).status == "cancelled"
    assert desk.refunds == []
    assert (await agent.resume("r", revive=True)).status == "completed"
    assert desk.refunds == [1]
