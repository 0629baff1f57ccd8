"""What an execution may send, and QueryPlanningTool."""

import json
from contextlib import asynccontextmanager

import pytest
from aiohttp import test_utils, web
from serving import service
from support import said

from fourfold import Agent
from fourfold.testing import ScriptedModel, call

AGENTS = "/_plugins/_ml/agents"
CHAT = {"name": "a", "type": "conversational", "model": {"model_id": "m"}}
QUERY = {"size": 1, "sort": [{"weight": "desc"}]}


def flow(*tools):
    return {"name": "a", "type": "flow", "tools": list(tools)}


def step(kind, **parameters):
    return {"type": kind, "parameters": parameters}


def text(words):
    return {"type": "text", "text": words}


def image(kind="base64", format="png"):
    return {"type": "image", "source": {"type": kind, "format": format, "data": "aW1hZ2U="}}


def message(role, *content):
    return {"role": role, "content": list(content)}


async def register(client, body):
    answer = await client.post(f"{AGENTS}/_register", json=body)
    assert answer.status_code == 200, answer.text
    return answer.json()["agent_id"]


async def execute(client, agent_id, **body):
    return await client.post(f"{AGENTS}/{agent_id}/_execute", json=body)


def outputs(answer):
    return [entry.get("result") for entry in answer.json()["inference_results"][0]["output"]]


@pytest.mark.parametrize("kind", ["declared", "python"])
async def test_input_is_text_blocks_or_a_conversation(kind):
    model = ScriptedModel(lambda _: "Seen.")
    async with service(models={"m": model}, agents=[Agent(model, name="python")]) as s:
        agent_id = kind if kind == "python" else await register(s.admin, CHAT)
        await execute(s.ana, agent_id, input="Plain.")
        await execute(s.ana, agent_id, input=[text("What is it?"), image()])
        talk = [message("user", text("Red.")), message("assistant", text("Noted."))]
        first = await execute(s.ana, agent_id, input=[*talk, message("user", text("Which?"))])
        await execute(s.ana, agent_id, input="Sure?", parameters={"memory_id": outputs(first)[0]})
    plain, blocks, _, last = [list(request.history) for request in model.requests]
    assert (plain[0].text, blocks[0].media[0].media_type) == ("Plain.", "image/png")
    assert [m.text for m in last] == ["Red.", "Noted.", "Which?", "Seen.", "Sure?"]


@pytest.mark.parametrize(
    ("definition", "body", "cause"),
    [
        (CHAT, {"input": "a", "parameters": {"question": "b"}}, "given twice"),
        (CHAT, {"input": []}, "empty"),
        (CHAT, {"input": [text("a"), image("url")]}, "base64"),
        (CHAT, {"input": [text("a"), image(format="tiff")]}, "image/png"),
        (CHAT, {"input": [{"type": "video"}]}, "video"),
        (CHAT, {"input": [message("system", text("a")), message("user", text("b"))]}, "role"),
        (CHAT, {"input": [message("assistant", text("a"))]}, "the user's"),
        (flow(step("MLModelTool", model_id="m")), {"input": [text("a"), image()]}, "attachments"),
        (flow(step("calculator")), {"input": [message("user", text("a"))] * 2}, "no memory"),
    ],
)
async def test_input_that_cannot_be_used_is_refused(definition, body, cause):
    async with service(models={"m": ScriptedModel()}) as s:
        answer = await execute(s.ana, await register(s.admin, definition), **body)
    assert (answer.status_code, cause in answer.text) == (400, True), answer.text


async def test_an_unread_parameter_is_named_in_each_api_even_behind_a_hidden_agent():
    given = {"parameters": {"expression": "1 / 3", "digits": 2}}
    async with service() as s:
        hidden = await register(s.superadmin, flow(step("calculator")))
        outer = await register(s.admin, flow(step("AgentTool", agent_id=hidden)))
        for agent_id in (hidden, outer):
            for path in (f"{AGENTS}/{agent_id}/_execute", f"/v1/agents/{agent_id}/runs"):
                answer = await s.ana.post(path, json=given)
                assert (answer.status_code, "'digits'" in answer.text) == (400, True)
        assert await s.hub.store.runs() == []


@asynccontextmanager
async def with_a_cluster(model):
    searches = []

    async def answer(request):
        if request.path.startswith("/_resolve"):
            return web.json_response(
                {"indices": [{"name": "orders"}], "aliases": [], "data_streams": []}
            )
        if request.path.endswith("_mapping"):
            return web.json_response({"orders": {"mappings": {"properties": {"weight": {}}}}})
        searches.append(await request.json())
        hit = {"_source": {"note": "${parameters.question}"}}
        return web.json_response({"_shards": {"failed": 0}, "hits": {"hits": [hit]}})

    app = web.Application()
    app.router.add_route("*", "/{path:.*}", answer)
    async with test_utils.TestServer(app) as cluster:
        config = {"clusters": {"main": {"url": str(cluster.make_url("")), "indices": ["orders"]}}}
        async with service(config, models={"m": model}) as s:
            s.searches = searches
            yield s


async def test_a_planned_query_feeds_a_search_and_no_document_goes_to_the_model():
    model = ScriptedModel(f"Here:\n```json\n{json.dumps(QUERY)}\n```", "I cannot.")
    search = step("SearchIndexTool", index="orders", query="${parameters.QueryPlanningTool.output}")
    given = {"question": "Heaviest?", "index_name": "orders", "query_fields": '["kg"]'}
    async with with_a_cluster(model) as s:
        agent_id = await register(s.admin, flow(step("QueryPlanningTool", model_id="m"), search))
        assert (await execute(s.ana, agent_id, parameters=given)).status_code == 200
        for failing in (given, given | {"index_name": "payroll"}):
            assert (await execute(s.ana, agent_id, parameters=failing)).status_code == 424
    [searched] = s.searches
    assert searched.items() >= QUERY.items() and len(model.requests) == 2
    assert all(part in said(model.requests[0]) for part in ("Heaviest?", "weight", '["kg"]'))


async def test_the_query_planner_takes_its_own_prompts_and_its_agents_model():
    asked = call("QueryPlanningTool", question="${parameters.shop}?", index_name="orders")
    model = ScriptedModel(asked, json.dumps(QUERY), "Done.")
    planner = step(
        "QueryPlanningTool",
        query_planner_system_prompt="For ${parameters.shop}.",
        query_planner_user_prompt="${parameters.question} ${parameters.sample_document} "
        "${parameters.embedding_model_id:-none}",
    )
    async with with_a_cluster(model) as s:
        agent_id = await register(s.admin, CHAT | {"tools": [planner]})
        await execute(s.ana, agent_id, input="Go.", parameters={"shop": "${parameters.question}"})
        templates = step("QueryPlanningTool", model_id="m", generation_type="user_templates")
        refused = await s.admin.post(f"{AGENTS}/_register", json=flow(templates))
    assert said(model.requests[1]).split("\n") == [
        "For ${parameters.question}.",
        '${parameters.shop}? {"note":"${parameters.question}"} none',
    ]
    assert (refused.status_code, "generation_type" in refused.text) == (400, True)
