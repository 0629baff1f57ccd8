"""Runs that pause, and the service's route."""

import asyncio
from dataclasses import replace

from serving import service

from fourfold import Agent, tool
from fourfold.telemetry.report import Outline, html_report
from fourfold.testing import ScriptedModel, call


@tool(approval=True, approver="owner")
async def pay(order: str):
    raise OSError("db.internal refused")


def payer():
    llm = ScriptedModel(lambda r: call("pay", order="A1") if len(r.history) == 1 else "Sorry")
    return Agent(llm, name="payer", tools=[pay], instructions="Secret instructions")


async def test_a_pause_is_shown_and_cut_from_the_timeline():
    agent = payer().replace(store="memory")
    waiting = await agent.run("Pay", run_id="r")
    assert "Needs approval" in html_report(waiting.events)
    await agent.approve("r", waiting.approvals[0].id)
    events = list((await agent.resume("r")).events)
    for at in range(len(waiting.events), len(events)):
        meta = replace(events[at].meta, at=events[at].meta.at + 36000)
        events[at] = events[at].model_copy(update={"meta": meta})
    outline = Outline.of(events)
    assert (outline.status, outline.approvals) == ("completed", [])
    assert outline.root.last("resumed").title == "10.0 h after it was waiting"
    assert outline.root.end < 3600


async def test_a_cancelled_call_is_not_shown_as_running():
    inside = asyncio.Event()

    @tool(effect="write")
    async def ship():
        inside.set()
        await asyncio.Event().wait()

    agent = Agent(ScriptedModel(call("ship")), tools=[ship], store="memory")
    running = asyncio.create_task(agent.run("Ship", run_id="r"))
    await inside.wait()
    outline = Outline.of((await agent.cancel("r")).events)
    await asyncio.gather(running, return_exceptions=True)
    assert (outline.status, outline.writes[0].outcome) == ("cancelled", "unknown")
    assert outline.root.last("call").status in ("interrupted", "unknown")


async def test_the_service_gives_the_redacted_page():
    async with service(agents=[payer()]) as s:
        run = (await s.ana.post("/v1/agents/payer/runs", json={"task": "Pay"})).json()
        path = f"/v1/runs/{run['run_id']}"
        assert "Needs approval" in (await s.ana.get(f"{path}/report")).text
        await s.ana.post(f"{path}/approvals/{run['approvals'][0]['id']}/approve")
        page = await s.ana.get(f"{path}/report")
    assert page.headers["content-type"].startswith("text/html")
    assert page.headers["content-security-policy"].startswith("default-src 'none'")
    assert "The call failed with OSError" in page.text and "Sorry" in page.text
    assert "db.internal" not in page.text and "Secret instructions" not in page.text


async def test_a_hidden_agents_page_has_only_the_question_and_the_answer():
    tools = [{"type": "calculator", "parameters": {"expression": "6 * 7"}}]
    async with service() as s:
        sums = {"name": "sums", "type": "flow", "tools": tools}
        added = (await s.superadmin.post("/_plugins/_ml/agents/_register", json=sums)).json()
        for client, sees in ((s.ana, False), (s.superadmin, True)):
            run = await client.post(f"/v1/agents/{added['agent_id']}/runs", json={"task": "Sum"})
            page = (await client.get(f"/v1/runs/{run.json()['run_id']}/report")).text
            assert ">42<" in page and "<h1>Sum</h1>" in page
            assert ("6 * 7" in page) == sees != ("Its steps are not shown" in page)
