"""All that is private to a hidden agent says "canary", and no response to others may."""

import json
from contextlib import asynccontextmanager
from functools import partial
from types import SimpleNamespace

import httpx
import pytest
import serving
from scripts import plan, results, role, step
from support import said

from fourfold import tool
from fourfold.errors import ModelError
from fourfold.testing import ScriptedModel, call

ML = "/_plugins/_ml"
QUESTION = {"question": "What is it?", "verbose": True}


@tool(effect="read")
async def canary_lookup():
    return "canary result"


@tool(effect="read")
async def canary_broken():
    raise OSError("canary failure")


@tool(approval=True)
async def canary_payment():
    return "canary receipt"


def uses(name, then):
    return lambda request: then if results(request) else ["canary thought", call(name)]


def plans(request):
    if role(request) == "plan":
        return plan() if "canary result" in said(request) else plan(step("canary", "canary_lookup"))
    return "The answer." if role(request) == "answer" else "canary reflection"


SCRIPTS = {
    "answers": uses("canary_lookup", "The answer."),
    "raises": uses("canary_lookup", ModelError("canary outage")),
    "pays": uses("canary_payment", "The answer."),
    "loops": lambda r: ["canary thought", call("canary_lookup")] if r.use_tools else "canary part",
    "plans": plans,
    "replies": lambda _: "The answer.",
    "delegates": lambda r: results(r)[0] if results(r) else call("AgentTool", input="What is it?"),
}
LOOKUP = {"type": "canary_lookup", "include_output_in_agent_response": True}
REPLY = {
    "type": "MLModelTool",
    "name": "canary_reply",
    "parameters": {
        "model_id": "replies",
        "prompt": "canary prompt ${parameters.canary_lookup.output} ${parameters.question}",
    },
}


def flow(*tools, kind="flow"):
    return {"name": "agent", "type": kind, "tools": list(tools)}


def thinker(script, kind="conversational", **settings):
    llm = {"model_id": script, "parameters": {"system_prompt": "canary prompt", **settings}}
    return flow(LOOKUP, {"type": "canary_payment"}, kind=kind) | {"llm": llm}


AGENTS = {
    "flow": flow(LOOKUP, REPLY),
    "conversational flow": flow(LOOKUP, REPLY, kind="conversational_flow"),
    "conversational": thinker("answers"),
    "planner": thinker("plans", "plan_execute_and_reflect"),
    "failing tool": flow(LOOKUP, {"type": "canary_broken"}),
    "failing model": thinker("raises"),
    "missing parameter": thinker("answers", prompt="${parameters.canary_name}"),
    "iteration limit": thinker("loops", max_iteration=2),
    "step limit": thinker("loops"),
    "approval": thinker("pays"),
}
ANSWERING = ("flow", "conversational flow", "conversational", "planner")


@asynccontextmanager
async def serve():
    """With clients that call the app directly: there are many requests, and only bodies matter."""
    async with serving.service(
        {"limits": {"steps": 6}},
        models={name: ScriptedModel(script) for name, script in SCRIPTS.items()},
        tools=[canary_lookup, canary_broken, canary_payment],
    ) as s:
        direct = partial(serving.client, s.url, transport=httpx.ASGITransport(s.app))
        yield SimpleNamespace(**{name: direct(token) for name, token in serving.TOKENS.items()})


async def register(client, body):
    answer = await client.post(f"{ML}/agents/_register", json=body)
    assert answer.status_code == 200, answer.text
    return answer.json()["agent_id"]


def asking(agent_id, **parameters):
    return {"type": "AgentTool", "parameters": {"agent_id": agent_id, **parameters}}


async def everything_seen(client, agent_id):
    """Runs the agent in every way, then reads all that there is to read."""
    seen = []

    async def send(verb, path, body=None):
        answer = await client.request(verb, path, json=body)
        seen.append(f"{verb} {path}: {answer.text}")
        return answer

    for query in ("", "?async=true"):
        await send("POST", f"{ML}/agents/{agent_id}/_execute{query}", {"parameters": QUESTION})
    for mode in ("wait", "stream"):
        await send("POST", f"/v1/agents/{agent_id}/runs", {"task": "What is it?", "mode": mode})
    messages = [{"id": "m", "role": "user", "content": "What is it?"}]
    turn = {"threadId": agent_id, "runId": f"ui-{agent_id}", "messages": messages}
    await send("POST", f"/v1/agents/{agent_id}/ag-ui", turn | {"tools": [], "context": []})
    await send("GET", "/v1/approvals")
    for run in (await send("GET", "/v1/runs")).json()["runs"]:
        path = f"/v1/runs/{run['run_id']}"
        await send("GET", f"{path}/events")
        await send("GET", f"{path}/report")
        await send("GET", f"{ML}/tasks/{run['run_id']}")
        await send("GET", f"{ML}/memory/message/{run['run_id']}")
        for approval in (await send("GET", path)).json().get("approvals", ()):
            decide = f"{path}/approvals/{approval['id']}"
            await send("POST", f"{decide}/settle", {"happened": True})
            await send("POST", f"{decide}/approve", {"mode": "stream"})
            await send("POST", f"{decide}/deny", {"mode": "stream"})
        await send("POST", f"{path}/cancel")
    for memory in (await send("GET", f"{ML}/memory")).json()["memories"]:
        await send("GET", f"{ML}/memory/{memory['memory_id']}/messages")
    for path in ("/v1/agents", f"{ML}/agents/_search", f"{ML}/agents/{agent_id}"):
        await send("GET", path)
    await send("PUT", f"{ML}/agents/{agent_id}", {"type": "other"})
    return seen


def leaks(seen):
    return [text for text in seen if "canary" in text.lower()]


@pytest.mark.parametrize("name", AGENTS)
async def test_a_hidden_agent_leaks_nothing_alone_or_wrapped(name):
    async with serve() as s:
        hidden = await register(s.superadmin, AGENTS[name])
        in_flow = await register(s.admin, flow(asking(hidden)))
        chat = flow(asking(hidden), kind="conversational") | {"llm": {"model_id": "delegates"}}
        in_chat = await register(s.admin, chat)
        for client, agent_id in ((s.admin, hidden), (s.ana, in_flow), (s.bob, in_chat)):
            seen = await everything_seen(client, agent_id)
            assert leaks(seen) == []
            assert ("The answer." in seen[0]) == (name in ANSWERING), seen[0]
        # The same requests do show a super-admin the canaries, so they were there to be found.
        shown = leaks(await everything_seen(s.superadmin, hidden))
        assert [text for text in shown if text.startswith("POST")]


@pytest.mark.parametrize("inner_registrar", ["admin", "superadmin"])
async def test_what_a_hidden_agent_asks_of_another_is_one_of_its_steps(inner_registrar):
    async with serve() as s:
        reply = {"type": "MLModelTool", "parameters": {"model_id": "replies"}}
        inner = await register(getattr(s, inner_registrar), flow(reply))
        question = "canary prompt ${parameters.canary_lookup.output}"
        outer = await register(s.superadmin, flow(LOOKUP, asking(inner, input=question)))
        seen = await everything_seen(s.ana, outer)
    assert "The answer." in seen[0]
    assert leaks(seen) == []


async def test_a_search_is_the_same_with_and_without_hidden_agents():
    queries = [{"match_all": {}}, {"match": {"name": "agent"}}, {"term": {"is_hidden": True}}]

    async def searched(client):
        bodies = [{"query": query, "size": size} for query in queries for size in (0, 10)]
        answers = [await client.post(f"{ML}/agents/_search", json=body) for body in bodies]
        return json.dumps([answer.json()["hits"] for answer in answers])

    async with serve() as s:
        await register(s.admin, flow({"type": "calculator"}))
        before = await searched(s.admin)
        hidden = await register(s.superadmin, AGENTS["flow"] | {"is_hidden": False})
        await s.superadmin.put(f"{ML}/agents/{hidden}", json={"is_hidden": False})
        assert await searched(s.admin) == before
        assert hidden in await searched(s.superadmin)
