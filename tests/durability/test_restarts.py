"""Shutting down, starting again, and the turns that were accepted in between."""

import asyncio

import pytest
from databases import database_url
from scenarios import after
from serving import events_in, service

from fourfold import Agent, ConflictError, Context, tool
from fourfold.testing import ScriptedModel, call

RUNS = "/v1/agents/agent/runs"


@pytest.fixture(params=["sqlite", "postgres"])
def url(request, tmp_path):
    with database_url(request.param, tmp_path) as url:
        yield url


class Till:
    """Each run pays twice. A payment lasts until `release` is set."""

    def __init__(self, store, **options):
        self.began, self.paid = asyncio.Queue(), []
        self.release = asyncio.Event()

        @tool(effect="write", **options)
        async def pay(ctx: Context, n: int):
            self.began.put_nowait(n)
            await self.release.wait()
            self.paid.append((ctx.run_id, n))

        model = ScriptedModel(after(call("pay", n=1), call("pay", n=2), "Paid."))
        self.agent = Agent(model, tools=[pay], store=store)

    async def drain_during_a_payment(self, *run_ids):
        for run_id in run_ids:
            await self.agent.start("Pay", run_id=run_id)
            await self.began.get()
        asyncio.get_running_loop().call_later(0.01, self.release.set)
        await self.agent.drain(30)


async def ended(agent, run_id, **options):
    async for _ in agent.events(run_id, **options):
        pass
    return await agent.result(run_id, **options)


def stalling():
    return ScriptedModel(lambda _: "Too late.", latency=600)


def counting():
    """Answers with the task and the number of messages before it."""
    return ScriptedModel(lambda r: f"{r.history.messages[-1].text}/{len(r.history) - 1}")


async def test_a_drain_ends_the_write_in_flight_starts_no_other_and_resume_all_goes_on(url):
    till = Till(url)
    async with till.agent:
        await till.drain_during_a_payment("a", "b")
    assert sorted(till.paid) == [("a", 1), ("b", 1)]
    async with till.agent.replace(store=url) as agent:
        assert await agent.resume_all() == ["a", "b"]
        for run_id in "ab":
            result = await ended(agent, run_id)
            assert result.status == "completed"
            assert [event.wire_name for event in result.events].count("suspended") == 1
        assert await agent.resume_all() == []
    assert sorted(till.paid) == [("a", 1), ("a", 2), ("b", 1), ("b", 2)]


@pytest.mark.parametrize(("is_durable", "seconds"), [(True, 10), (False, 300)])
async def test_a_drain_lets_a_write_begin_that_fits_or_that_nobody_could_resume(
    tmp_path, is_durable, seconds
):
    till = Till(f"sqlite:///{tmp_path}/runs.db" if is_durable else "memory", timeout=seconds)
    async with till.agent:
        await till.drain_during_a_payment("a")
    assert (await till.agent.result("a")).status == "completed"


async def test_resume_all_makes_deps_and_passes_over_what_is_held_or_cannot_go_on(url):
    async def whose(ctx: Context):
        return ctx.deps

    async with (
        Agent(stalling(), tools=[whose], store=url) as old,
        old.replace(name="other") as other,
    ):
        for owner in ("nobody", "raises", "ana"):
            await old.start("Go", run_id=owner, owner=owner, deps=1)
        await other.start("Go")
        await asyncio.gather(old.drain(0), other.drain(0))
        await old.start("Go", run_id="held")

        model = ScriptedModel(call("whose"), "Done.")
        async with Agent(model, tools=[whose], store=url) as new:
            deps = {"nobody": None, "ana": "Ana's"}
            assert await new.resume_all(deps=lambda owner: deps[owner]) == ["ana"]
            result = await ended(new, "ana", owner="ana")
            assert result.steps[0].observation.text == "Ana's"
        await old.drain(0)


async def test_resume_all_takes_a_run_over_when_its_process_lets_it_go_later(url):
    async with Agent(stalling(), store=url) as old, Agent(counting(), store=url) as new:
        await old.start("Go", run_id="r")
        new.store.lease_seconds = 1
        assert await new.resume_all() == []
        await old.drain(0)
        while not (result := await new.result("r")):  # noqa: ASYNC110
            await asyncio.sleep(0.05)
        assert result.output == "Go/0"


@pytest.mark.parametrize("mode", ["detach", "wait"])
async def test_accepted_turns_are_answered_in_order_after_a_restart(url, mode):
    turns, posts = [f"{chat}{n}" for n in range(3) for chat in "ab"], []
    async with service({"drain_seconds": 0.05}, agents=[Agent(stalling())], store=url) as old:
        for turn in turns:
            body = {"task": turn, "run_id": turn, "conversation": turn[0], "mode": mode}
            posts.append(asyncio.create_task(old.ana.post(RUNS, json=body)))
            while not await old.hub.store.runs(run_id=turn):  # noqa: ASYNC110
                await asyncio.sleep(0.005)
        await old.hub.drain()
        statuses = {answer.status_code for answer in await asyncio.gather(*posts)}
        assert statuses == {202 if mode == "detach" else 503}
    async with service(agents=[Agent(counting())], store=url) as new:
        for turn in reversed(turns):
            events = events_in((await new.ana.get(f"/v1/runs/{turn}/events")).text)
            assert events[-1]["output"] == f"{turn}/{2 * int(turn[1])}"


async def test_a_new_turn_resumes_the_detached_turns_before_it(url):
    async with Agent(stalling(), store=url) as old:
        for task in "ab":
            await old.start(task, run_id=task, conversation="chat")
        await old.drain(0)
    async with Agent(counting(), store=url) as new:
        assert (await new.run("c", conversation="chat")).output == "c/4"
        assert [(await new.result(run_id)).output for run_id in "ab"] == ["a/0", "b/2"]


async def test_a_dozen_shutdowns_are_no_crash(tmp_path):
    agent = Agent(model := stalling(), store=f"sqlite:///{tmp_path}/runs.db")
    for deploy in range(12):
        async with agent:
            await agent.start("Go", run_id="r")
            while len(model.requests) == deploy:  # noqa: ASYNC110
                await asyncio.sleep(0.005)
            await agent.drain(0)
    assert (await agent.replace(model=ScriptedModel("Done.")).resume("r")).output == "Done."


def refunding(may_ask):
    async def think(request):
        last = request.history.messages[-1]
        if getattr(last, "text", "") != "Refund":
            return f"{len(request.history)} messages"
        await may_ask.wait()
        return call("refund")

    return Agent(
        ScriptedModel(think),
        tools=[tool(lambda: "ok", name="refund", approval=True, approver="owner")],
    )


@pytest.mark.parametrize("restarts", [False, True])
async def test_a_turn_behind_one_that_comes_to_wait_is_answered_after_the_decision(url, restarts):
    agent = refunding(may_ask := asyncio.Event())

    async def decide(s):
        (approval,) = (await s.ana.get("/v1/runs/Refund")).json()["approvals"]
        assert (await s.ana.get("/v1/runs/Thanks")).json()["status"] == "running"
        (await s.ana.post(f"/v1/runs/Refund/approvals/{approval['id']}/approve")).raise_for_status()
        events = events_in((await s.ana.get("/v1/runs/Thanks/events")).text)
        assert events[-1]["output"] == "5 messages"

    async with service(agents=[agent], store=url) as s:
        for task in "Refund", "Thanks":
            body = {"task": task, "run_id": task, "conversation": "c", "mode": "detach"}
            assert (await s.ana.post(RUNS, json=body)).status_code == 202
        may_ask.set()
        await s.ana.get("/v1/runs/Refund/events")
        if not restarts:
            await decide(s)
    if restarts:
        async with service(agents=[agent], store=url) as s:
            await decide(s)


async def test_a_turn_on_a_waiting_conversation_is_refused_before_it_is_accepted():
    (may_ask := asyncio.Event()).set()
    async with service(agents=[refunding(may_ask)]) as s:
        turn = {"task": "Refund", "conversation": "c"}
        assert (await s.ana.post(RUNS, json=turn)).json()["status"] == "waiting"
        for mode in "wait", "stream", "detach":
            assert (await s.ana.post(RUNS, json=turn | {"mode": mode})).status_code == 409
        with pytest.raises(ConflictError, match="waits for a person"):
            await s.hub.fixed["agent"].agent.start("More", conversation="c", owner="ana")
        assert len(await s.hub.store.runs()) == 1
