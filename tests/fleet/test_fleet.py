import ast
import asyncio
import os
import ssl
import subprocess
import sys
import time
from contextlib import asynccontextmanager

import hpack
import httpx
import pytest
import trustme
from databases import database_url
from opentelemetry.sdk.trace import TracerProvider
from opentelemetry.sdk.trace.export import SimpleSpanProcessor
from opentelemetry.sdk.trace.export.in_memory_span_exporter import InMemorySpanExporter
from running import ROOT
from scenarios import after, crash_again
from scripts import model, plan, step
from serving import events_in, service
from temporal_server import TemporalServer

from fourfold import (
    Agent,
    Approval,
    ConfigurationError,
    ConflictError,
    Context,
    FourfoldError,
    Limits,
    ModelError,
    Refused,
    Telemetry,
    Verifier,
    tool,
)
from fourfold.errors import LeaseLostError
from fourfold.fleet import Fleet, FleetError, Worker
from fourfold.service import User, create_app
from fourfold.service.config import Config
from fourfold.stores import PostgresStore
from fourfold.testing import ScriptedModel, ScriptedServer, call


@pytest.fixture(scope="module")
def temporal(tmp_path_factory):
    with TemporalServer(tmp_path_factory.mktemp("temporal")) as server:
        yield server


@pytest.fixture
def store(tmp_path):
    with database_url("postgres", tmp_path) as url:
        yield url


@pytest.fixture
def fleet(temporal):
    return Fleet(temporal.address, task_queue=os.urandom(4).hex())


@asynccontextmanager
async def working(fleet, agent, **options):
    stop = asyncio.Event()
    own = Fleet(fleet._target, task_queue=fleet.task_queue)  # A client serves one worker a queue.
    task = asyncio.create_task(Worker(own, [agent], **options).run(stop))
    try:
        async with fleet.agent(agent.replace()) as remote:
            yield remote
    finally:
        stop.set()
        await task


async def test_a_run_has_its_result_events_deps_and_trace_and_only_ids_reach_temporal(fleet, store):
    async def whose(ctx: Context[str]):
        return ctx.deps

    provider, spans = TracerProvider(), InMemorySpanExporter()
    provider.add_span_processor(SimpleSpanProcessor(spans))
    llm, telemetry = ScriptedModel(call("whose"), '["CANARY"]'), Telemetry(tracer_provider=provider)
    agent = Agent(llm, tools=[whose], output_type=list[str], store=store, telemetry=telemetry)
    async with working(fleet, agent, deps=lambda owner: f"CANARY of {owner}") as remote:
        with provider.get_tracer("test").start_as_current_span("submit") as submit:
            handles = [await remote.submit("CANARY", run_id="r", owner="ana") for _ in range(2)]
        events = [event async for event in handles[0].events()]
        result = await handles[1].result()
        with pytest.raises(ConflictError, match="different task"):
            await remote.submit("other", run_id="r", owner="ana")
        with pytest.raises(ConfigurationError, match="factory"):
            await remote.submit("go", deps=1)
        workflow = fleet.client.get_workflow_handle(fleet._id(remote.registry.key("r", "ana")))
        history = b"".join([e.SerializeToString() async for e in workflow.fetch_history_events()])
    assert (result.output, result.steps[0].observation.text) == (["CANARY"], "CANARY of ana")
    assert events == list(result.events)
    assert b"ana" in history and b"CANARY" not in history
    (run,) = [span for span in spans.get_finished_spans() if span.name.startswith("invoke_agent")]
    assert run.parent.span_id == submit.get_span_context().span_id


async def test_a_waiting_run_holds_no_slot_and_a_decision_wakes_it(fleet, store):
    done = []
    ship = tool(lambda: done.append(1), name="ship", approval=True)
    agent = Agent(ScriptedModel(after(call("ship"), "done")), tools=[ship], store=store)
    async with working(fleet, agent, max_runs=1) as remote:
        first, second = await remote.submit("go"), await remote.submit("go")
        waiting = [await first.result(), await second.result()]
        await first.approve(waiting[0].approvals[0].id)
        assert ((await first.result()).status, done) == ("completed", [1])
        assert (await second.cancel()).status == "cancelled"


def no_cards(text, ctx: Context[str]):
    if "idiot" in text:
        raise Refused(f"Be polite, {ctx.deps}.")
    return text.replace("4000", "[card]")


async def test_a_chat_with_guardrails_people_and_hand_offs(fleet, temporal, store):
    made = []

    @tool(effect="write", approval=True)
    async def refund(amount: int):
        made.append(amount)

    ask = tool(lambda: None, name="ask", external=True)
    front = Agent(
        fronts := ScriptedModel(call("billing"), "[0]", "[2]"),
        instructions=lambda deps: f"You serve {deps}.",
        output_type=list[int],
        actors=[Verifier(check=all, retries=1)],
        input_guardrails=[no_cards],
        output_guardrails=[lambda text: text.replace("666", "1")],
        store=store,
    )
    billings = ScriptedModel(call("ask"), call("refund", amount=9), "[666]", call("agent"))
    billing = Agent(billings, name="billing", tools=[ask, refund, front.as_handoff()])
    front = front.replace(tools=[billing.as_handoff()])
    config = {"temporal": temporal.address, "task_queue": fleet.task_queue}
    async with (
        working(fleet, front, deps=str.title) as remote,
        service(config, agents=[front.replace()], store=store, deps=str.title) as s,
    ):
        refused = await s.ana.post("/v1/agents/agent/runs", json={"task": "idiot"})
        chat = {"conversation": "c", "owner": "ana", "deps": "Ana"}
        handle = await remote.submit("Refund 4000", run_id="r", **chat)
        [question] = (await handle.result()).approvals
        rude = await s.ana.post("/v1/runs/r/messages", json={"text": "idiot"})
        await handle.send("To 4000", deps="Ana")
        path = f"/v1/runs/r/approvals/{question.id}/answer"
        [approval] = (await s.ana.post(path, json={"result": "A1"})).json()["approvals"]
        await handle.approve(approval["id"], arguments={"amount": 5})
        first, second = await handle.result(), await remote.run("And now?", **chat)
    assert refused.json()["output"] == rude.json()["detail"] == "Be polite, Ana."
    assert (first.agent, first.value, made) == ("billing", [1], [5])
    assert (second.agent, second.value) == ("agent", [2])
    assert "You serve Ana." in fronts.requests[0].history.system
    said = [message.text for message in billings.requests[1].history if message.role == "user"]
    assert (said[0], said[-1]) == ("Refund [card]", "To [card]")


async def test_a_run_keeps_its_own_model_limits_and_tools(fleet, store, monkeypatch):
    own, other = (tool(lambda: 1, name=name, effect="read") for name in ("own", "other"))
    ask = tool(lambda: None, name="ask", external=True)
    agent = Agent(ScriptedModel(), tools=[own, other], store=store)
    async with (
        ScriptedServer(call("ask"), call("own"), "So far.") as server,
        working(fleet, agent) as remote,
    ):
        monkeypatch.setenv("OPENAI_BASE_URL", f"{server.url}/v1")
        monkeypatch.setenv("OPENAI_API_KEY", "scripted-key")
        options = {"model": "openai:gpt-6-luna", "limits": Limits(steps=2), "tools": [own, ask]}
        waiting = await asyncio.to_thread(
            Fleet(fleet._target, task_queue=fleet.task_queue).agent(agent.replace()).run_sync,
            "Go",
            **options,
        )
        for name, value in options.items():
            with pytest.raises(ConfigurationError, match="keeps"):
                await remote.resume(waiting.run_id, **{name: value})
        for objects in ({"model": ScriptedModel()}, {"tools": [tool(lambda: 1, name="new")]}):
            with pytest.raises(ConfigurationError, match="cannot travel"):
                await remote.submit("Go", **objects)
        await (handle := remote.handle(waiting.run_id)).answer(waiting.approvals[0].id, "Yes")
        assert (await handle.result()).reason == "step_limit"
    offered = {each["function"]["name"] for each in server.requests[1]["tools"]}
    assert offered - {"read_result"} == {"own", "ask"}


async def test_a_frontend_tool_and_a_message_to_a_queued_run(fleet, temporal, store):
    llm = ScriptedModel(call("show"), "Shown.", "Heard.")
    config = {"temporal": temporal.address, "task_queue": fleet.task_queue}
    messages = [{"id": "1", "role": "user", "content": "Go"}]
    turn = {"threadId": "t", "tools": [{"name": "show", "description": ""}], "messages": messages}
    async with service(config, agents=[Agent(llm)], store=store) as s:

        async def post(run_id):
            reply = await s.ana.post("/v1/agents/agent/ag-ui", json=turn | {"runId": run_id})
            return events_in(reply.text)

        async with working(fleet, Agent(llm, store=store)):
            [shown] = (await post("1"))[-1]["outcome"]["pendingToolCallIds"]
            messages.append({"id": "2", "role": "tool", "toolCallId": shown, "content": "ok"})
            assert [event["delta"] for event in await post("2") if "delta" in event] == ["Shown."]
        queued = {"task": "Go", "run_id": "r", "mode": "detach"}
        await s.ana.post("/v1/agents/agent/runs", json=queued)
        assert (await s.ana.post("/v1/runs/r/messages", json={"text": "More"})).status_code == 202
        async with working(fleet, Agent(llm, store=store)) as remote:
            assert (await remote.wait("r", owner="ana")).output == "Heard."
    assert [message.text for message in llm.requests[-1].history] == ["Go", "More"]


async def test_a_decision_that_arrives_early_is_not_lost(fleet, store):
    gate = asyncio.Event()
    tools = [tool(lambda: 1, name="ship", approval=True), tool(gate.wait, effect="read")]
    llm = model(plan=plan(step("a", "ship"), step("b", "wait")), answer="ok")
    agent = Agent(llm, tools=tools, strategy="plan-execute", store=store)
    async with working(fleet, agent) as remote, remote.stream("go") as run:
        async for event in run:
            if isinstance(event, Approval):
                await remote.approve(run.run_id, event.id)
                gate.set()
    assert run.result.status == "completed"


async def test_turns_stay_in_order_across_workers_and_through_an_outage(fleet, store):
    outages = [ModelError("busy", retryable=True)]

    def turn(request):
        return (
            outages.pop()
            if outages
            else f"{request.history.messages[-1].text}/{len(request.history)}"
        )

    agent = Agent(ScriptedModel(turn, latency=0.02), store=store)
    async with (
        working(fleet, agent, max_runs=1) as remote,
        working(fleet, agent.replace(), max_runs=1),
    ):
        handles = [await remote.submit(str(n), conversation="c") for n in range(4)]
        assert [(await handle.result()).output for handle in handles] == [
            "0/1",
            "1/3",
            "2/5",
            "3/7",
        ]


async def test_what_a_retry_cannot_fix_is_not_retried(fleet, store):
    llm = ScriptedModel(lambda _: ModelError("bad key", status=401))
    async with working(fleet, agent := Agent(llm, store=store)) as remote:
        with pytest.raises(FourfoldError, match="bad key") as caught:
            await remote.run("go")
        with pytest.raises(FleetError, match="no agent 'other'"):
            await fleet.agent(agent.replace(name="other")).run("go")
    assert (len(llm.requests), caught.value.result.status) == (1, "failed")


class Slow:
    def __init__(self, store, seconds, lease=15):
        self.store, self.seconds, self.lease = store, seconds, lease
        self.started, self.calls = asyncio.Event(), []

    def agent(self):
        async def charge(n: int):
            self.calls.append(n)
            self.started.set()
            await asyncio.sleep(self.seconds)

        store = PostgresStore(self.store)
        store.lease_seconds = self.lease
        llm = ScriptedModel(after(call("charge", n=1), call("charge", n=2), "done"))
        return Agent(llm, tools=[charge], store=store)


async def test_a_stopping_worker_finishes_its_call_and_hands_the_run_over(fleet, store):
    slow = Slow(store, 0.5)
    async with working(fleet, slow.agent()) as remote:
        await remote.start("go", run_id="r")
        await slow.started.wait()
    assert slow.calls == [1]
    async with working(fleet, slow.agent()) as remote:
        result = await remote.wait("r")
    assert (result.status, slow.calls) == ("completed", [1, 2])
    assert [event.wire_name for event in result.events].count("run_ended") == 1


async def test_accepted_turns_are_answered_in_order_by_the_next_worker(fleet, store):
    stalled = Agent(ScriptedModel(lambda _: "Too late.", latency=600), store=store)
    async with working(fleet, stalled, drain_seconds=0.1) as remote:
        for task in "abc":
            await remote.start(task, run_id=task, conversation="c")
        while not stalled.model.requests:  # noqa: ASYNC110
            await asyncio.sleep(0.01)
    agent = Agent(ScriptedModel(lambda request: str(len(request.history))), store=store)
    async with working(fleet, agent) as remote:
        assert [(await remote.wait(task)).output for task in "abc"] == ["1", "3", "5"]


async def test_a_turn_behind_one_that_comes_to_wait_is_answered_after_the_decision(fleet, store):
    ship = tool(lambda: 1, name="ship", approval=True)
    agent = Agent(ScriptedModel(call("ship"), "Shipped.", "Welcome."), tools=[ship], store=store)
    first, second = [await fleet.agent(agent).submit(t, conversation="c") for t in ("Go", "Thanks")]
    async with working(fleet, agent):
        (approval,) = (await first.result()).approvals
        with pytest.raises(ConflictError, match="waits for a person"):
            await fleet.agent(agent).submit("More", conversation="c")
        await first.approve(approval.id)
        assert (await second.result()).output == "Welcome."


async def test_a_run_that_kills_workers_stays_set_aside_until_it_is_revived(fleet, store):
    agent = Agent(ScriptedModel("Done."), store=store)
    await crash_again(agent, "r", times=5)
    async with working(fleet, agent) as remote:
        for _ in range(2):
            with pytest.raises(FourfoldError, match="set aside"):
                await remote.run("Go", run_id="r")
        assert (await remote.resume("r", revive=True)).output == "Done."


async def test_cancel_reaches_the_worker(fleet, store):
    slow = Slow(store, 60, lease=1)
    async with working(fleet, slow.agent()) as remote:
        handle = await remote.submit("go")
        await slow.started.wait()
        assert (await handle.cancel()).status == (await handle.result()).status == "cancelled"


async def test_the_lease_is_renewed_during_a_slow_tool(fleet, store):
    slow = Slow(store, 3, lease=1)
    async with working(fleet, slow.agent()) as remote, working(fleet, slow.agent()):
        await remote.start("go", run_id="r")
        await slow.started.wait()
        slow.seconds = 0
        while (record := (await remote.store.runs())[0]).state == "running":
            assert record.lease_until > time.time()
            await remote.start("go", run_id="r")
            await asyncio.sleep(0.2)
    assert (record.state, record.epoch, slow.calls) == ("completed", 3, [1, 2])


async def test_a_stale_holder_appends_nothing_and_starts_no_tool(store):
    slow = Slow(store, 0.2)
    async with slow.agent() as stale:
        running = asyncio.create_task(stale.run("go"))
        await slow.started.wait()
        (record,) = await stale.store.runs()
        assert await stale.store.claim(record.key, record.epoch, "elsewhere/1/1", time.time() + 9)
        entries = await stale.store.read(record.key)
        with pytest.raises(LeaseLostError):
            await running
        assert (await stale.store.read(record.key), slow.calls) == (entries, [1])


async def test_any_replica_of_the_service_follows_a_run_on_the_fleet(fleet, temporal, store):
    @asynccontextmanager
    async def replica():
        async def anyone(_):
            return User("ana")

        config = Config(temporal=temporal.address, task_queue=fleet.task_queue)
        agents = [Agent(ScriptedModel())]  # Its model has nothing to say, so it must not be asked.
        app = create_app(config, agents=agents, store=store, authenticate=anyone)
        transport = httpx.ASGITransport(app)
        async with (
            app.lifespan(),
            httpx.AsyncClient(transport=transport, base_url="http://s") as client,
        ):
            yield client

    async with working(fleet, Slow(store, 0.1).agent()), replica() as one, replica() as two:
        body = {"task": "go", "run_id": "r", "mode": "detach"}
        assert (await one.post("/v1/agents/agent/runs", json=body)).is_success
        events = await two.get("/v1/runs/r/events")
        waited = await two.post("/v1/agents/agent/runs", json={"task": "go"})
    assert "run_ended" in events.text and waited.json()["output"] == "done"


async def test_an_approver_decides_through_a_service_on_a_fleet(fleet, temporal, store):
    ship = tool(lambda: "shipped", name="ship", approval=True)
    agent = Agent(ScriptedModel(call("ship"), "done"), tools=[ship], store=store)
    config = {"temporal": temporal.address, "task_queue": fleet.task_queue}
    async with working(fleet, agent), service(config, agents=[agent], store=store) as s:
        await s.ana.post("/v1/agents/agent/runs", json={"task": "go", "run_id": "r"})
        [waiting] = (await s.approver.get("/v1/approvals")).json()["approvals"]
        approve = f"/v1/runs/r/approvals/{waiting['id']}/approve"
        assert (await s.ana.post(approve)).status_code == 403
        assert (await s.approver.post(approve)).status_code == 200
        run = (await s.ana.get("/v1/runs/r")).json()
    assert (run["output"], run["decisions"][0]["by"]) == ("done", "approver")


async def test_a_draining_service_waits_for_its_callers_and_then_names_their_runs(
    fleet, temporal, store
):
    config = {"temporal": temporal.address, "task_queue": fleet.task_queue, "drain_seconds": 30}
    slow = Slow(store, 0.3)
    async with service(config, agents=[Agent(ScriptedModel())], store=store) as s:

        def post():
            return asyncio.create_task(s.ana.post("/v1/agents/agent/runs", json={"task": "go"}))

        async with working(fleet, slow.agent()):
            answered = post()
            await slow.started.wait()
            await s.hub.drain()
            s.hub.hang_up()
            assert (await answered).json()["output"] == "done"
        s.hub.accepting, s.hub.drain_seconds, unanswered = True, 0, post()
        while not await s.hub.store.runs(states=["running"]):  # noqa: ASYNC110
            await asyncio.sleep(0.01)
        await s.hub.drain()
        s.hub.hang_up()
        reply = await unanswered
        assert (reply.status_code, reply.json()["status"]) == (202, "running")


async def test_the_sweep_wakes_a_queued_run_once(fleet, temporal, store, monkeypatch):
    agent, shared = Agent(ScriptedModel(), store=store), PostgresStore(store)
    await fleet.agent(agent).start("go", owner="ana")
    woken, sweeps, runs = [], asyncio.Semaphore(0), shared.runs

    async def wake(_, key):
        woken.append(key)

    async def listed(**filters):
        sweeps.release()
        return await runs(**filters)

    monkeypatch.setattr(Fleet, "wake", wake)
    shared.runs, shared.lease_seconds = listed, 0.01
    config = Config(temporal=temporal.address, task_queue=fleet.task_queue)
    async with create_app(config, agents=[agent], store=shared).lifespan():
        for _ in range(4):
            await sweeps.acquire()
    assert len(woken) == 1


async def test_a_resume_that_a_worker_overtakes_is_no_error(fleet, store):
    ship = tool(lambda: 1, name="ship", approval=True)
    agent = Agent(ScriptedModel(call("ship")), tools=[ship], store=store)
    await agent.run("go", run_id="r")
    claim = agent.store.claim

    async def overtaken(key, epoch, holder, until):
        return await claim(key, epoch, holder, until) and await claim(
            key, epoch + 1, "elsewhere/1/1", until
        )

    agent.store.claim = overtaken
    assert await fleet.agent(agent).start(None, run_id="r") == "r"


async def test_tls_and_an_api_key(temporal, store, tmp_path, monkeypatch):
    """The development server has neither, so a proxy ends TLS and notes what passes."""
    authority, sent = trustme.CA(), []
    tls = ssl.create_default_context(ssl.Purpose.CLIENT_AUTH)
    authority.issue_cert("localhost").configure_cert(tls)
    tls.set_alpn_protocols(["h2"])

    async def pipe(reader, writer, copy):
        while data := await reader.read(65536):
            copy += data
            writer.write(data)
        writer.close()

    async def relay(reader, writer):
        back, forth = await asyncio.open_connection("127.0.0.1", temporal.port)
        sent.append(bytearray())
        both = pipe(reader, forth, sent[-1]), pipe(back, writer, bytearray())
        await asyncio.gather(*both, return_exceptions=True)

    proxy = await asyncio.start_server(relay, "127.0.0.1", 0, ssl=tls)
    authority.cert_pem.write_to_path(tmp_path / "ca.pem")
    monkeypatch.setenv("TEMPORAL_ADDRESS", f"127.0.0.1:{proxy.sockets[0].getsockname()[1]}")
    monkeypatch.setenv("TEMPORAL_TLS_SERVER_CA_CERT_PATH", str(tmp_path / "ca.pem"))
    monkeypatch.setenv("TEMPORAL_TLS_SERVER_NAME", "localhost")
    monkeypatch.setenv("TEMPORAL_API_KEY", "the-key")
    async with working(Fleet(task_queue="tls"), Agent(ScriptedModel("ok"), store=store)) as remote:
        assert (await remote.run("go")).output == "ok"
    proxy.close()
    frames = bytes(sent[0][24:])  # After HTTP/2's preface, up to the first HEADERS frame.
    while frames[3] != 1:
        frames = frames[9 + int.from_bytes(frames[:3]) :]
    headers = hpack.Decoder().decode(frames[9 : 9 + int.from_bytes(frames[:3])])
    assert ("authorization", "Bearer the-key") in headers


def test_a_short_chaos_run(temporal, store):
    env = {name: value for name, value in os.environ.items() if "TEST_POSTGRES" not in name}
    command = [ROOT / ".ci/with-postgres", sys.executable, ROOT / "tests/cluster.py", "12"]
    # Temporal's client prints its warnings among our output.
    lines = subprocess.check_output(command, env=env, text=True).splitlines()
    totals = ast.literal_eval(next(line for line in lines if line.startswith("{")))
    assert totals["runs"] >= 12 and totals["runs that changed hands"]
