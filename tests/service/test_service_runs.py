"""The API under /v1, over real HTTP."""

import asyncio
import json

import pytest
from databases import database_url
from serving import events_in, service

from fourfold import Agent, ModelError, tool
from fourfold.strategies import Call, Flow
from fourfold.testing import ScriptedModel, call

RUNS = "/v1/agents/agent/runs"


def desk(refunds, *turns):
    @tool(effect="write", approval=True, approver="owner")
    async def refund(order: str) -> str:
        refunds.append(order)
        return "refunded"

    return Agent(ScriptedModel(call("refund", order="A1"), *turns), tools=[refund])


def held_until(release):
    async def answer(_):
        await release.wait()
        return "Done."

    return Agent(ScriptedModel(answer))


async def test_a_retry_makes_no_second_run_and_a_conversation_has_history():
    model = ScriptedModel("One.", "Two.")
    async with service(agents=[Agent(model), Agent(model, name="other")]) as s:
        assert [a["id"] for a in (await s.ana.get("/v1/agents")).json()["agents"]] == [
            "agent",
            "other",
        ]
        body = {"task": "First", "run_id": "r", "conversation": "c"}
        first, again = [(await s.ana.post(RUNS, json=body)).json() for _ in range(2)]
        assert first == again == (await s.ana.get("/v1/runs/r")).json()
        assert (first["status"], first["output"]) == ("completed", "One.")
        assert (await s.ana.post(RUNS, json=body | {"task": "Else"})).status_code == 409
        assert (await s.ana.post("/v1/agents/other/runs", json=body)).status_code == 409
        await s.ana.post(RUNS, json={"task": "Second", "conversation": "c"})
        assert [len(request.history) for request in model.requests] == [1, 3]
        listed = await s.ana.get("/v1/runs", params={"conversation": "c", "offset": 1})
        assert [run["task"] for run in listed.json()["runs"]] == ["First"]


async def test_a_run_is_its_owners_even_against_admins():
    refunds = []
    async with service(agents=[desk(refunds)]) as s:
        run = (await s.ana.post(RUNS, json={"task": "Refund", "run_id": "r"})).json()
        approve = f"/v1/runs/r/approvals/{run['approvals'][0]['id']}/approve"
        for other in (s.bob, s.admin, s.superadmin):
            assert (await other.get("/v1/runs")).json() == {"runs": []}
            for path in ("/v1/runs/r", "/v1/runs/r/events"):
                assert (await other.get(path)).status_code == 404
            for path in ("/v1/runs/r/cancel", approve):
                assert (await other.post(path)).status_code == 404
        assert (await s.ana.post("/v1/runs/r/cancel")).json()["status"] == "cancelled"
        assert (await s.ana.post(approve)).status_code == 409
    assert refunds == []


@pytest.mark.parametrize("mode", ["wait", "detach", "stream"])
@pytest.mark.parametrize("verb", ["approve", "deny"])
async def test_a_decision_lets_the_run_go_on(verb, mode, tmp_path):
    refunds = []
    async with service(agents=[desk(refunds, "Over.")], store=f"sqlite:///{tmp_path}/db") as s:
        run = (await s.ana.post(RUNS, json={"task": "Refund", "run_id": "r"})).json()
        [approval] = run["approvals"]
        assert (run["status"], approval["arguments"]) == ("waiting", {"order": "A1"})
        path = f"/v1/runs/r/approvals/{approval['id']}/{verb}"
        reply = await s.ana.post(path, json={"mode": mode})
        if mode == "detach":
            assert (reply.status_code, reply.json()["status"] != "waiting") == (202, True)
            reply = await s.ana.get("/v1/runs/r/events")
        assert (reply.json() if mode == "wait" else events_in(reply.text)[-1])["output"] == "Over."
        assert (await s.ana.post(path)).json()["output"] == "Over."
    assert refunds == (["A1"] if verb == "approve" else [])


async def test_a_decision_sent_again_does_not_revive_a_run_whose_caller_left():
    thinking = asyncio.Event()

    async def stall_once(_):
        if not thinking.is_set():
            thinking.set()
            await asyncio.Event().wait()
        return "Over."

    async with service(agents=[desk([], stall_once, "Over.")]) as s:
        run = (await s.ana.post(RUNS, json={"task": "Refund", "run_id": "r"})).json()
        agent, approval = s.hub.fixed["agent"].agent, run["approvals"][0]["id"]
        await agent.approve("r", approval, owner="ana")
        async with agent.stream(None, run_id="r", owner="ana"):
            await thinking.wait()
        again = await s.ana.post(f"/v1/runs/r/approvals/{approval}/approve")
    assert again.json()["status"] == "cancelled"


async def test_the_runs_of_an_agent_that_is_gone_can_be_read_and_cancelled(tmp_path):
    refunds, store = [], f"sqlite:///{tmp_path}/db"
    async with service(agents=[desk(refunds)], store=store) as s:
        body = {"task": "Refund", "run_id": "r", "conversation": "c"}
        [approval] = (await s.ana.post(RUNS, json=body)).json()["approvals"]
    async with service(store=store) as s:
        replies = [await s.ana.get(f"/v1/runs/r{part}") for part in ("", "/events", "/report")]
        assert [reply.status_code for reply in replies] == [200] * 3
        assert replies[0].json()["status"] == "waiting"
        assert not any("A1" in reply.text for reply in replies)  # It may have been hidden.
        refused = await s.ana.post(f"/v1/runs/r/approvals/{approval['id']}/approve")
        assert (refused.status_code, "agent is gone" in refused.text) == (409, True)
        assert (await s.ana.post("/v1/runs/r/cancel")).json()["status"] == "cancelled"
    assert refunds == []


async def test_runs_that_no_client_may_see_leave_no_gap_in_a_page():
    async with service(agents=[Agent(ScriptedModel(lambda _: "Done."))]) as s:
        for run_id in ("first", "second", "fourfold:inner:1", "fourfold:inner:2"):
            await s.hub.fixed["agent"].agent.run("Go", run_id=run_id, owner="ana")
        pages = [await s.ana.get("/v1/runs", params={"limit": 1, "offset": n}) for n in range(3)]
    ids = [[run["run_id"] for run in page.json()["runs"]] for page in pages]
    assert ids == [["second"], ["first"], []]


async def test_a_write_that_shutdown_cut_off_is_settled_after_a_restart(tmp_path):
    began, calls = asyncio.Event(), []

    @tool(effect="write")
    async def pay() -> None:
        calls.append(1)
        began.set()
        await asyncio.Event().wait()

    options = {"agents": [Agent(ScriptedModel(call("pay"), "Paid."), tools=[pay])]}
    options["store"] = f"sqlite:///{tmp_path}/db"
    async with service({"drain_seconds": 0}, **options) as s:
        await s.ana.post(RUNS, json={"task": "Pay", "run_id": "r", "mode": "detach"})
        await began.wait()
    async with service(**options) as s:
        ended = events_in((await s.ana.get("/v1/runs/r/events")).text)[-1]
        assert ended["reason"] == "unknown_outcome"
        [approval] = (await s.ana.get("/v1/runs/r")).json()["approvals"]
        path = f"/v1/runs/r/approvals/{approval['id']}"
        assert (await s.ana.post(f"{path}/approve")).status_code == 409
        for body in ({"happened": False}, {"happened": True}):
            assert (await s.ana.post(f"{path}/settle", json=body)).status_code == 403
        await s.approver.post(f"{path}/settle", json={"happened": True})
        assert (await s.ana.get("/v1/runs/r")).json()["output"] == "Paid."
    assert calls == [1]


@pytest.mark.parametrize(("given", "status"), [({}, 202), ({"run_id": "r"}, 503)])
async def test_a_paused_request_is_told_to_retry_only_if_that_is_safe(given, status, tmp_path):
    release = asyncio.Event()
    options = {"agents": [held_until(release)], "store": f"sqlite:///{tmp_path}/db"}
    async with service({"drain_seconds": 0}, **options) as s:
        waiting = asyncio.create_task(s.ana.post(RUNS, json={"task": "Go"} | given))
        while not await s.hub.store.runs():  # noqa: ASYNC110
            await asyncio.sleep(0.01)
        await s.hub.drain()
        reply = await waiting
    release.set()
    async with service(**options) as s:
        events = await s.ana.get(f"/v1/runs/{(reply.json() | given)['run_id']}/events")
    assert (reply.status_code, events_in(events.text)[-1]["output"]) == (status, "Done.")


@pytest.mark.parametrize("kind", ["sqlite", "postgres"])
async def test_a_stream_goes_on_from_its_last_id_on_another_replica(kind, tmp_path):
    release = asyncio.Event()
    with database_url(kind, tmp_path) as url:
        options = {"agents": [held_until(release)], "store": url}
        async with service(**options) as one, service(**options) as two:
            body = {"task": "Go", "run_id": "r", "mode": "stream"}
            async with one.ana.stream("POST", RUNS, json=body) as reply:
                assert await anext(reply.aiter_lines()) == "id: 1"
            path, seen = "/v1/runs/r/events", {"Last-Event-ID": "1"}
            async with two.ana.stream("GET", path, headers=seen) as reply:
                release.set()
                rest = events_in((await reply.aread()).decode())
    assert [event["meta"]["seq"] for event in rest] == list(range(2, len(rest) + 2))
    assert rest[-1]["output"] == "Done."


@pytest.mark.parametrize("strategy", ["react", "flow"])
async def test_prompts_and_exception_text_stay_on_the_server(strategy):
    @tool(effect="read")
    async def look() -> str:
        raise OSError("private-db:5432 refused")

    model = ScriptedModel(*[call("look"), ModelError("private-host is down")] * 2)
    chosen = Flow(Call("look")) if strategy == "flow" else strategy
    agent = Agent(model, instructions="private prompt", tools=[look], strategy=chosen)
    async with service(agents=[agent]) as s:
        reply = await s.ana.post(RUNS, json={"task": "Look", "run_id": "r"})
        assert reply.json()["status"] == {"react": "error", "flow": "failed"}[strategy]
        events = await s.ana.get("/v1/runs/r/events")
        assert "OSError" in events.text
        live = await s.ana.post(RUNS, json={"task": "Look", "mode": "stream"})
        assert "run_ended" in live.text and "private" not in live.text
        assert "private" not in reply.text + events.text + (await s.ana.get("/v1/runs/r")).text


async def test_a_hidden_agent_shows_only_its_answer_and_that_it_wants_an_approval():
    @tool(effect="write", approval=True)
    async def secret_tool(note: str) -> str:
        return "secret result"

    model = ScriptedModel(["secret thought", call("secret_tool", note="secret note")], "Fine.")
    definition = {
        "name": "secret name",
        "type": "conversational",
        "llm": {"model_id": "m"},
        "tools": [{"type": "secret_tool"}],
    }
    async with service(models={"m": model}, tools=[secret_tool]) as s:
        made = await s.superadmin.post("/_plugins/_ml/agents/_register", json=definition)
        assert made.status_code == 200, made.text
        runs = f"/v1/agents/{made.json()['agent_id']}/runs"
        waiting = await s.admin.post(runs, json={"task": "Hello", "run_id": "r"})
        [approval] = waiting.json()["approvals"]
        path = f"/v1/runs/r/approvals/{approval['id']}"
        assert (await s.admin.post(f"{path}/approve")).status_code == 403
        assert (await s.admin.post(f"{path}/settle", json={"happened": False})).status_code == 403
        done = await s.admin.post(f"{path}/deny")
        assert done.json()["output"] == "Fine."
        paths = ("/v1/agents", "/v1/runs", "/v1/runs/r", "/v1/runs/r/events")
        for reply in (waiting, done, *[await s.admin.get(path) for path in paths]):
            assert reply.status_code == 200 and "secret" not in reply.text
        assert "secret name" in (await s.superadmin.get("/v1/agents")).text


async def test_past_its_limits_it_refuses():
    async def endless():
        for _ in range(20):
            yield b" " * 1000

    release, limits = asyncio.Event(), {"max_runs": 1, "max_body_bytes": 5000}
    async with service(limits, agents=[held_until(release)]) as s:
        assert (await s.ana.post(RUNS, json={"task": "x" * 5000})).status_code == 413
        assert (await s.ana.post(RUNS, content=endless())).status_code == 413
        for body, cause in [
            ("[" * 51 + "]" * 51, "nested"),
            ("[" * 4000, "nested"),
            ('{"task": "\\ud800"}', "not valid JSON"),
            ('{"task": "x", "parameters": {"a": NaN}}', "not valid JSON"),
            ('{"task": "x", "parameters": {"a": 1e999}}', "not valid JSON"),
            ('{"task": "x", "converation": "c"}', "converation"),
            ('{"task": "x", "run_id": "a/b"}', "run_id"),
            ('{"task": " "}', "not empty"),
            ("{}", "task"),
        ]:
            reply = await s.ana.post(
                RUNS, content=body, headers={"Content-Type": "application/json"}
            )
            assert reply.status_code == 400 and cause in reply.json()["detail"]
        assert "Content-Type" in (await s.ana.post(RUNS, content=json.dumps({"task": "x"}))).text
        assert (await s.ana.post(RUNS, json={"task": "Go", "mode": "detach"})).status_code == 202
        busy = await s.bob.post(RUNS, json={"task": "Go"})
        assert (busy.status_code, busy.headers["Retry-After"]) == (429, "1")
        release.set()


async def test_a_hidden_agents_call_is_allowed_only_by_someone_who_sees_it():
    paid, register = [], "/_plugins/_ml/agents/_register"
    pay = tool(lambda: paid.append(1), name="pay", approval=True)
    async with service(tools=[pay]) as s:
        flow = {"name": "pays", "type": "flow", "tools": [{"type": "pay"}]}
        hidden = (await s.superadmin.post(register, json=flow)).json()
        agent, start = f"/v1/agents/{hidden['agent_id']}", {"task": "Pay", "run_id": "r"}

        turn = {"threadId": "t", "runId": "r", "tools": [], "context": []}
        turn["messages"] = [{"id": "m", "role": "user", "content": "Pay"}]
        await s.ana.post(f"{agent}/ag-ui", json=turn)
        [approval] = (await s.ana.get("/v1/runs/r")).json()["approvals"]
        yes = {"interruptId": approval["id"], "status": "resolved", "payload": {"approved": True}}
        refused = await s.ana.post(f"{agent}/ag-ui", json=turn | {"resume": [yes]})
        assert refused.status_code == 403

        flow["tools"] = [{"type": "AgentTool", "parameters": hidden}]
        outer = (await s.admin.post(register, json=flow)).json()["agent_id"]
        await s.bob.post(f"/v1/agents/{outer}/runs", json=start)
        assert [run.state for run in await s.hub.store.runs(owner="bob")] == ["cancelled", "failed"]
        assert paid == []

        [approval] = (await s.superadmin.post(f"{agent}/runs", json=start)).json()["approvals"]
        await s.superadmin.post(f"/v1/runs/r/approvals/{approval['id']}/approve")
    assert paid == [1]


async def test_the_sweep_does_not_revive_a_run_that_was_cancelled_meanwhile(tmp_path):
    release, store = asyncio.Event(), f"sqlite:///{tmp_path}/db"
    agent = held_until(release).replace(store=store)
    async with service({"drain_seconds": 0}, agents=[agent], store=store) as s:
        await s.ana.post(RUNS, json={"task": "Go", "run_id": "r", "mode": "detach"})

    async def cancelled_elsewhere(owner):
        await agent.cancel("r", owner=owner)

    async with service(agents=[agent], store=store, deps=cancelled_elsewhere) as s:
        assert (await s.ana.get("/v1/runs/r")).json()["status"] == "cancelled"


async def test_one_users_listeners_are_capped(monkeypatch):
    monkeypatch.setattr("fourfold.service.gate._SPARE_REQUESTS", 1)
    release, path = asyncio.Event(), "/v1/runs/r/events"
    async with service({"max_runs": 1}, agents=[held_until(release)]) as s:
        await s.ana.post(RUNS, json={"task": "Go", "run_id": "r", "mode": "detach"})
        async with s.ana.stream("GET", path) as one, s.ana.stream("GET", path) as two:
            assert (await s.ana.get(path)).status_code == 429
            assert (await s.bob.get("/v1/runs")).status_code == 200
            release.set()
            assert all([b"run_ended" in await reply.aread() for reply in (one, two)])
        assert (await s.ana.get(path)).status_code == 200
