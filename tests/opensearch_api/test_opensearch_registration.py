"""OpenSearch's own examples, sent as they are."""

import json
import re

import pytest
from serving import service

from fourfold.testing import ScriptedModel

REGISTER = "/_plugins/_ml/agents/_register"
REFUSED = {
    "agent_converse_l150": "WebSearchTool",
    "build_chatbot_l207": "PPLTool",
    "register_agent_l371": "credential",
    "register_agent_l418": "credential",
    "register_agent_l492": "credential",
    "scratchpad_tools_l96": "ReadFromScratchPadTool",
    "connector_tool_l81": "ConnectorTool",
    "create_anomaly_detector_l30": "CreateAnomalyDetectorTool",
    "data_distribution_tool_l33": "DataDistributionTool",
    "log_pattern_analysis_tool_l38": "LogPatternAnalysisTool",
    "neural_sparse_tool_l134": "NeuralSparseSearchTool",
    "search_monitors_tool_l24": "SearchMonitorsTool",
}


def mapping(bodies):
    """A service that maps every id in the bodies. Registering contacts none of it."""
    ids = set(re.findall(r'model_id": "([^"]+)"', json.dumps(bodies)))
    nowhere = "http://cluster.invalid"
    embedder = {"model": "openai:any", "base_url": nowhere}
    config = {
        "embedders": dict.fromkeys(ids, embedder),
        "clusters": {"default": {"url": nowhere, "indices": ["*"]}},
        "mcp_servers": {"<MCP_CONNECTOR_ID_FROM_STEP_1>": {"url": nowhere}},
    }
    return service(config, models=dict.fromkeys(ids, ScriptedModel()))


@pytest.mark.filterwarnings("ignore:.*no effect here")
async def test_each_documented_body_registers_or_is_refused_by_name(shared_data):
    files = sorted((shared_data / "opensearch").glob("*.json"))
    bodies = {file.stem.partition("__")[2]: json.loads(file.read_text())["body"] for file in files}
    assert bodies.keys() > REFUSED.keys()
    async with mapping(bodies) as s:
        for name, body in bodies.items():
            answer = await s.admin.post(REGISTER, json=body)
            assert answer.status_code == (400 if name in REFUSED else 200), (name, answer.text)
            if name in REFUSED:
                assert REFUSED[name] in answer.json()["error"]["reason"]
                assert "YOUR_" not in answer.text
        assert len(await s.hub.registry.all()) == len(bodies) - len(REFUSED)
        for body in bodies.values():
            if body.get("model", {}).pop("credential", None):
                assert (await s.admin.post(REGISTER, json=body)).status_code == 200


async def test_the_articles_agent_registers_unchanged_once_its_models_are_mapped(shared_data):
    article = shared_data.parent / "background" / "opensearch-agents.zh.txt"
    if not article.exists():
        pytest.skip("the article is absent")
    body = json.loads(re.search(r"-d '(.*?\n})'", article.read_text(), re.DOTALL)[1])
    async with service() as s:
        refused = await s.admin.post(REGISTER, json=body)
        assert refused.status_code == 400
        assert body["tools"][0]["parameters"]["model_id"] in refused.text
    async with mapping(body) as s:
        agent_id = (await s.superadmin.post(REGISTER, json=body)).json()["agent_id"]
        stored = (await s.superadmin.get(f"/_plugins/_ml/agents/{agent_id}")).json()
        assert stored.items() >= (body | {"is_hidden": True}).items()


@pytest.mark.parametrize(
    "part",
    [
        {"model": {"model_id": "m", "credential": {"key": "CANARY"}}},
        {"parameters": {"api_key": "CANARY"}},
        {"memory": {"type": "remote_agentic_memory", "credential": {"key": "CANARY"}}},
        {"tools": [{"type": "calculator", "config": {"password": "CANARY"}}]},
    ],
)
async def test_inline_credentials_are_neither_stored_nor_returned(part):
    body = {"name": "sums", "type": "flow", "tools": [{"type": "calculator"}]}
    async with service() as s:
        agent_id = (await s.admin.post(REGISTER, json=body)).json()["agent_id"]
        for answer in (
            await s.admin.post(REGISTER, json=body | part),
            await s.admin.put(f"/_plugins/_ml/agents/{agent_id}", json=part),
        ):
            assert (answer.status_code, "CANARY" in answer.text) == (400, False)
        assert "CANARY" not in str(await s.hub.store.documents("agent"))


@pytest.mark.filterwarnings("ignore:.*no effect here")
@pytest.mark.parametrize(
    ("part", "ignored"),
    [
        ({"context_management_name": "short"}, "context_management_name"),
        ({"parameters": {"disable_trace": "true", "max_steps": 3}}, "disable_trace, max_steps"),
        ({"llm": {"model_id": "m"}, "memory": {}}, "llm, memory"),
        ({"parameters": {"disable_trace": False, "_llm_interface": "any"}}, None),
    ],
)
async def test_a_setting_without_effect_is_named_in_a_warning(part, ignored):
    body = {"name": "sums", "type": "flow", "tools": [{"type": "calculator"}]}
    async with service(models={"m": ScriptedModel()}) as s:
        added = await s.admin.post(REGISTER, json=body | part)
        updated = await s.admin.put(f"/_plugins/_ml/agents/{added.json()['agent_id']}", json={})
    warning = ignored and f'299 fourfold "These settings have no effect here: {ignored}"'
    assert added.headers.get("Warning") == updated.headers.get("Warning") == warning


async def test_a_listing_parses_only_the_agents_that_changed():
    async with service() as s:
        for name in "ab":
            body = {"name": name, "type": "flow", "tools": [{"type": "calculator"}]}
            await s.admin.post(REGISTER, json=body)
        a, b = await s.hub.registry.all()
        await s.admin.put(f"/_plugins/_ml/agents/{b.id}", json={"name": "c"})
        same, changed = await s.hub.registry.all()
    assert same is a
    assert changed.body["name"] == "c"
