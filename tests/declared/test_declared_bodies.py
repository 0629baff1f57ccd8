"""OpenSearch's documented agents, unchanged."""

import json
import os
import re
import sys
import urllib.request
import zlib
from pathlib import Path

import numpy as np
import pytest

from fourfold import ConfigurationError
from fourfold.service.config import Config
from fourfold.service.declared import Definition, Environment
from fourfold.testing import ScriptedModel, call
from fourfold.tools.retrieval import Embedder, Index
from tests.support import observations, said, unavailable

QUESTION = "population of Seattle"
FACT = "The population of Seattle is 3,519,000."


class Words(Embedder):
    name = "words"

    async def embed(self, texts):
        vectors = np.zeros((len(texts), 64), np.float32)
        for vector, text in zip(vectors, texts, strict=True):
            for word in text.lower().split():
                vector[zlib.crc32(word.encode()) % 64] += 1
        return vectors


@pytest.fixture
def body(shared_data):
    return lambda name: json.loads((shared_data / f"opensearch/{name}.json").read_bytes())["body"]


@pytest.fixture
async def indexes(tmp_path):
    (folder := tmp_path / "texts").mkdir()
    for name, text in {"a": FACT, "b": "Tea grows on hills.", "c": "Owls hunt at night."}.items():
        (folder / f"{name}.txt").write_text(text)
    await Index(tmp_path / "index.db", Words()).update(folder)
    names = ("my_test_data", "test_population_data", "test_tech_news")
    return {"indexes": dict.fromkeys(names, str(tmp_path / "index.db"))}


@pytest.fixture(scope="module")
def cluster():
    if not (url := os.environ.get("FOURFOLD_TEST_OPENSEARCH")):
        unavailable("FOURFOLD_TEST_OPENSEARCH is not set")

    def send(method, path, content=None):
        headers = {"Content-Type": "application/json"}
        request = urllib.request.Request(url + path, content, headers, method=method)
        urllib.request.urlopen(request).close()

    document = json.dumps({"population_description": FACT}).encode()
    send("PUT", "/test_population_data/_doc/declared?refresh=true", document)
    yield {"clusters": {"main": {"url": url, "indices": ["test_population_data"]}}}
    send("DELETE", "/test_population_data")


async def execute(body, config, *turns, **parameters):
    model = ScriptedModel(*turns)
    ids = re.findall(r'"(\w*model_id)": "([^"]+)"', json.dumps(body))
    is_embedder = re.compile("embedding|zBRy").search
    models = {name: Words() if is_embedder(key + name) else model for key, name in ids}
    async with Environment(Config.parse(config), models=models) as environment:
        declared = environment.build(Definition.parse(body))
        task, given = declared.request({"question": QUESTION} | parameters)
        result = await declared.agent.run(task, parameters=given)
    assert result.status == "completed", result.detail
    assert not any(seen.is_error for seen in observations(result))
    [output] = declared.outputs(result)
    assert "ANSWER" in (output.get("result"), output.get("dataAsMap", {}).get("response"))
    return said(model.requests[-1])


async def test_the_articles_agent_answers_from_an_index(shared_data, indexes):
    article = shared_data.parent / "background/opensearch-agents.zh.txt"
    if not article.exists():
        pytest.skip("the article is absent")
    body = json.loads(re.search(r"-d '(.*)'", article.read_text("utf-8"), re.DOTALL)[1])
    prompt = await execute(body, indexes, "ANSWER")
    assert f'"_source":{{"text":"{FACT}"}}' in prompt
    assert prompt.count('"_index":"my_test_data"') == 2
    assert prompt.endswith(f"Human:{QUESTION}\n\nAssistant:")


@pytest.mark.parametrize(
    ("name", "turns"),
    [
        ("flow__rag_tool_l39", []),
        ("conversational_flow__rag_conversational_agent_l258", []),
        ("conversational__rag_chatbot_l119", [call("tech_news_knowledge_base", input="Seattle")]),
    ],
)
async def test_vector_search(body, indexes, name, turns):
    assert FACT in await execute(body(name), indexes, *turns, "ANSWER")


async def test_a_number_may_be_written_as_text(body, indexes):
    rag = body("flow__rag_tool_l39")
    rag["tools"][0]["parameters"]["doc_size"] = "3"
    assert (await execute(rag, indexes, "ANSWER")).count('"_index"') == 3
    rag["tools"][0]["parameters"]["doc_size"] = "n/a"
    with pytest.raises(ConfigurationError, match="doc_size"):
        await execute(rag, indexes)


async def test_a_prompt_that_would_drop_the_hits_is_refused(body, indexes):
    rag = body("flow__rag_tool_l39")
    rag["tools"][0]["parameters"]["prompt"] = "Answer ${parameters.question}"
    with pytest.raises(ConfigurationError, match="output_field"):
        await execute(rag, indexes, "ANSWER")


async def test_context_management_is_accepted_with_a_warning(body):
    managed = body("conversational__context_management_l212")
    with pytest.warns(UserWarning, match="no effect here: context_management_name$"):
        assert QUESTION in await execute(managed, {}, "ANSWER")


@pytest.mark.parametrize(
    "name", ["flow__mcp_connector_l333", "conversational_flow__mcp_connector_l379"]
)
async def test_mcp_connectors(body, name):
    server = {"command": sys.executable, "args": [str(Path(__file__).parent / "weather_server.py")]}
    config = {"mcp_servers": {"<MCP_CONNECTOR_ID_FROM_STEP_1>": server}}
    with pytest.raises(AssertionError, match="does not take the parameter 'location'"):
        await execute(body(name), config, location="Paris")
    prompt = await execute(body(name), config, "ANSWER")
    assert "5 documents on OpenSearch agentic search" in prompt
    assert "11 celsius in Seattle" in prompt


@pytest.mark.parametrize(
    ("line", "parameters"),
    [
        (527, {"index": "test_population_data", "query": {"query": {"match_all": {}}}}),
        (527, {"index": "test_population_data", "query": '{"query": {"match_all": {}}}'}),
        (583, {"question": 'Seattle"}}, "size": 0'}),
    ],
)
async def test_searching_a_cluster(body, cluster, line, parameters):
    name = f"conversational_flow__rag_conversational_agent_l{line}"
    assert FACT in await execute(body(name), cluster, "ANSWER", **parameters)


@pytest.mark.parametrize("name", ["plan_execute_reflect_l34", "register_agent_l230"])
async def test_planning_over_a_cluster(body, cluster, name):
    index = {"index": "test_population_data"}
    calls = {"ListIndexTool": {}, "IndexMappingTool": index}
    calls["SearchIndexTool"] = index | {"query": {"query": {"match_all": {}}}}
    steps = [{"step_id": tool, "action": tool, "params": params} for tool, params in calls.items()]
    turns = [turn for done in range(3) for turn in (json.dumps({"steps": steps[done:]}), "Go on.")]
    body = body(f"plan_execute_and_reflect__{name}")
    prompt = await execute(body, cluster, *turns, '{"steps": []}', "ANSWER")
    assert FACT in prompt
    assert "mappings" in prompt
