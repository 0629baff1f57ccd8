"""Who may decide a waiting call, and what they see."""

import pytest
from databases import database_url
from scripts import results
from serving import events_in, service

from fourfold import Agent, Context, tool
from fourfold.testing import ScriptedModel, call

RUNS, ML = "/v1/agents/desk/runs", "/_plugins/_ml"


def refunding(request):
    return "PRIVATE answer" if results(request) else ["PRIVATE thought", call("refund", order="A1")]


def refund_tool(made, **options):
    async def refund(ctx: Context, order: str, amount: int = 1) -> str:
        made.append((ctx.owner, amount))
        return "PRIVATE result"

    return tool(refund, approval=True, **options)


def desk(made, **options):
    return Agent(ScriptedModel(refunding), name="desk", tools=[refund_tool(made, **options)])


async def listed(client, **params):
    return (await client.get("/v1/approvals", params=params)).json()["approvals"]


def path(waiting, verb):
    return f"/v1/runs/{waiting['run_id']}/approvals/{waiting['id']}/{verb}"


async def register(client, **body):
    return (await client.post(f"{ML}/agents/_register", json={"name": "a"} | body)).json()[
        "agent_id"
    ]


@pytest.mark.parametrize("kind", ["sqlite", "postgres"])
@pytest.mark.parametrize("verb", ["approve", "deny"])
async def test_an_approver_decides_another_users_call_and_sees_only_that(verb, kind, tmp_path):
    made = []
    with database_url(kind, tmp_path) as url:
        async with service(agents=[desk(made)], store=url) as s:
            await s.ana.post(RUNS, json={"task": "PRIVATE task", "conversation": "PRIVATE"})
            [waiting] = await listed(s.approver)
            assert await listed(s.ana) == [waiting]
            assert await listed(s.bob) == await listed(s.admin) == []
            for who, body, status in (
                (s.ana, {}, 403),
                (s.bob, {"owner": "ana"}, 404),
                (s.approver, {"mode": "stream"}, 403),
            ):
                assert (await who.post(path(waiting, "approve"), json=body)).status_code == status
            assert not made
            decided = (await s.approver.post(path(waiting, verb))).json()
            run = (await s.ana.get(f"/v1/runs/{waiting['run_id']}")).json()
            assert await listed(s.approver) == []
    record = {"id": waiting["id"], "yes": verb == "approve", "by": "approver", "reason": ""}
    assert (waiting["owner"], waiting["arguments"]) == ("ana", {"order": "A1"})
    assert decided == waiting | record and "PRIVATE" not in str(decided)
    assert (run["status"], run["decisions"]) == ("completed", [record])
    assert made == [("ana", 1)] * (verb == "approve")


async def test_a_decision_reaches_only_its_own_run_where_the_ids_are_the_same():
    made = []
    async with service(agents=[desk(made)]) as s:
        for user in (s.ana, s.bob):
            await user.post(RUNS, json={"task": "Refund", "run_id": "r"})
        approve = path((await listed(s.approver))[1], "approve")
        assert (await s.approver.post(approve, json={"owner": "ana"})).status_code == 404
        await s.approver.post(approve)
    assert made == [("bob", 1)]


async def test_the_list_is_paged_and_leaves_out_what_nobody_here_can_decide():
    async with service(agents=[agent := desk([])]) as s:
        for n in range(5):
            await s.ana.post(RUNS, json={"task": "Refund", "run_id": f"r{n}"})
        await agent.replace(store=s.hub.store).run("Nobody owns it")
        await agent.replace(store=s.hub.store, name="foreign").run("Go", owner="ana")
        pages, offset = [], 0
        while offset is not None:
            page = (await s.approver.get(f"/v1/approvals?limit=3&offset={offset}")).json()
            pages.append([waiting["run_id"] for waiting in page["approvals"]])
            offset = page["next_offset"]
        assert await listed(s.approver, agent="foreign") == []
    assert pages == [["r0", "r1", "r2"], ["r3", "r4"], []]


@pytest.mark.parametrize(("approver", "status"), [("owner", 200), ("approver", 403)])
async def test_a_declared_tool_keeps_its_approver_and_shows_what_the_caller_fills(approver, status):
    made, settings = [], {"amount": "${parameters.amount}"}
    models = {"m": ScriptedModel(refunding)}
    async with service(models=models, tools=[refund_tool(made, approver=approver)]) as s:
        llm = {"model_id": "m", "parameters": {"system_prompt": "${parameters.tone}"}}
        tools = [{"type": "refund", "parameters": settings}]
        agent_id = await register(s.admin, type="conversational", llm=llm, tools=tools)
        body = {"parameters": {"question": "Refund", "amount": 5000, "tone": "dry"}}
        assert (await s.ana.post(f"{ML}/agents/{agent_id}/_execute", json=body)).status_code == 409
        [waiting] = await listed(s.approver)
        assert (await s.ana.post(path(waiting, "approve"))).status_code == status
        await s.approver.post(path(waiting, "approve"))
        task = (await s.ana.get(f"{ML}/tasks/{waiting['run_id']}")).json()
    assert waiting["parameters"] == {"amount": 5000}
    assert (task["state"], made) == ("COMPLETED", [("ana", 5000)])


async def test_an_approver_can_only_deny_a_hidden_agents_call():
    async with service(tools=[refund_tool(made := [])]) as s:
        agent_id = await register(s.superadmin, type="flow", tools=[{"type": "refund"}])
        await s.ana.post(f"/v1/agents/{agent_id}/runs", json={"parameters": {"order": "A1"}})
        [waiting] = await listed(s.approver)
        assert (await s.approver.post(path(waiting, "approve"))).status_code == 403
        denied = (await s.approver.post(path(waiting, "deny"))).json()
    assert (denied["tool"], denied["arguments"], denied["yes"], made) == ("", {}, False, [])


async def test_a_front_end_cannot_approve_and_hears_what_the_approver_allowed():
    made = []
    turn = {
        "threadId": "t",
        "runId": "r",
        "messages": [{"id": "1", "role": "user", "content": "Go"}],
    }
    async with service(agents=[desk(made)]) as s:
        first = events_in((await s.ana.post("/v1/agents/desk/ag-ui", json=turn)).text)
        [interrupt] = first[-1]["outcome"]["interrupts"]
        entry = {
            "interruptId": interrupt["id"],
            "status": "resolved",
            "payload": {"approved": True},
        }
        turn |= {"runId": "r2", "resume": [entry]}
        assert (await s.ana.post("/v1/agents/desk/ag-ui", json=turn)).status_code == 403
        await s.approver.post(path((await listed(s.approver))[0], "approve"))
        rest = events_in((await s.ana.post("/v1/agents/desk/ag-ui", json=turn)).text)
    assert interrupt["metadata"] == {"approver": "approver"} and made == [("ana", 1)]
    assert [event["type"] for event in rest[:2]] == ["RUN_STARTED", "TOOL_CALL_RESULT"]
    assert "PRIVATE answer" in str(rest) and rest[-1]["outcome"] == {"type": "success"}
