import base64
import json
import os
import uuid

import httpx
import numpy as np
import pytest
from aiohttp import web
from aiohttp.test_utils import RawTestServer
from support import observations, unavailable

from fourfold import Agent
from fourfold.errors import ConfigurationError
from fourfold.testing import ScriptedModel, call
from fourfold.tools import ToolError
from fourfold.tools.opensearch import OpenSearch
from fourfold.tools.retrieval.embedders import Embedder

# Every worker of one test run must collect the same names.
OURS = "t" + os.environ.get("PYTEST_XDIST_TESTRUNUID", uuid.uuid4().hex)[:8]
TEA, ODD, ALIAS, LEAK = (f"{OURS}-shop-{name}" for name in ("tea", "차+%2f", "all", "leak"))
SECRET, SYSTEM = f"{OURS}-secret", f".{OURS}"


@pytest.fixture(scope="module")
def url():
    if not (url := os.environ.get("FOURFOLD_TEST_OPENSEARCH")):
        unavailable("FOURFOLD_TEST_OPENSEARCH is not set: run .ci/with-opensearch pytest")
    document = {"name": "green", "price": 3, "vector": [0.5] * 384}
    odd = ODD.replace("%", "%25").replace("+", "%2B")
    indices = {TEA: [ALIAS], odd: [], SECRET: [LEAK], SYSTEM: [f"{OURS}-system"]}
    with httpx.Client(base_url=url, trust_env=False, timeout=60) as admin:
        for index, aliases in indices.items():
            admin.put(index, json={"aliases": {a: {} for a in aliases}}).raise_for_status()
            admin.put(f"{index}/_doc/1?refresh=true", json=document).raise_for_status()
        yield url
        admin.delete(",".join(indices)).raise_for_status()


@pytest.fixture
def shop(url):
    return OpenSearch(url, indices=[f"{OURS}-shop-*"])


async def test_an_agent_lists_describes_and_searches(shop):
    body = {"query": {"match": {"name": "green"}}, "aggs": {"top": {"max": {"field": "price"}}}}
    model = ScriptedModel(
        call("opensearch_indices"),
        call("opensearch_mapping", index=TEA),
        call("opensearch_search", index=TEA, query=body),
        call("opensearch_search", index=TEA, query={"query": {"mtach": {}}}),
        call("opensearch_search", index=TEA, query={"size": 101}),
        "Done.",
    )
    result = await Agent(model, tools=shop.tools()).run("Find green tea.")
    listed, mapping, found, misspelt, large = (seen.text for seen in observations(result))
    assert listed.split() == [ALIAS, TEA, ODD]
    assert json.loads(mapping)[TEA]["mappings"]["properties"]["price"] == {"type": "long"}
    summary, hit = map(json.loads, found.splitlines())
    assert summary["aggregations"] == {"top": {"value": 3}}
    assert hit["_source"] == {"name": "green", "price": 3, "vector": "(384 numbers, not shown)"}
    assert "unknown query [mtach]" in misspelt
    assert "at most 100" in large
    assert {tool.effect for tool in shop.tools()} == {"read"}


@pytest.mark.parametrize("index", ["*", f"{OURS}*", f"{ALIAS}, {ODD}"])
async def test_patterns_reach_only_what_is_allowed(shop, index):
    assert {hit["_index"] for hit in (await shop.search(index, {}))["hits"]["hits"]} == {TEA, ODD}


@pytest.mark.parametrize(
    "index",
    [
        *(SECRET, SYSTEM, LEAK, f"{TEA},{SECRET}", f"{OURS}-sec*", f"{TEA}%2C{SECRET}", "_all", ""),
        *("..", f"{TEA}/../{SECRET}", f"{TEA}/_doc/2?", f"{TEA}#", f"<{SECRET}>", f"far:{TEA}"),
    ],
)
async def test_an_index_name_stays_an_allowed_index_name(shop, index):
    with pytest.raises(ToolError, match="not an index that may be read"):
        await shop.search(index, {})
    with pytest.raises(ToolError, match="not an index that may be read"):
        await shop.mapping(index)


async def test_system_indices_are_out_of_reach_even_through_an_alias(url):
    names = await OpenSearch(url).list_indices()
    assert SECRET in names
    assert not {SYSTEM, f"{OURS}-system"} & set(names)
    named = OpenSearch(url, indices=[LEAK, f"{OURS}-system", f"{OURS}-absent"])
    assert await named.list_indices() == [LEAK]


def lookup(index):
    return {"terms": {"name": {"index": index, "id": "1", "path": "name"}}}


@pytest.mark.parametrize(
    "body",
    [
        {"query": {"bool": {"filter": [lookup(SECRET)]}}},
        {"aggs": {"a": {"filter": lookup(LEAK)}}},
        {"query": {"more_like_this": {"like": [{"_index": SECRET, "_id": "1"}]}}},
        {"query": {"geo_shape": {"area": {"indexed_shape": {"id": "1"}}}}},
        {"query": {"percolate": {"field": "q", "index": SECRET, "id": "1"}}},
        {"query": {"wrapper": {"query": base64.b64encode(b'{"match_all":{}}').decode()}}},
        {"suggest": {"s": {"phrase": {"collate": {"query": {"source": "{}"}}}}}},
        {"pit": {"id": "x"}},
    ],
)
async def test_a_query_cannot_look_into_other_indices(shop, body):
    with pytest.raises(ToolError, match=r"may be read|not allowed|cannot have"):
        await shop.search(TEA, body)


async def test_allowed_lookups_and_fields_named_index_work(shop):
    either = {"bool": {"should": [lookup(ALIAS), {"term": {"index": SECRET}}]}}
    assert (await shop.search(TEA, {"query": either}))["hits"]["total"]["value"] == 1


class FixedEmbedder(Embedder):
    async def embed(self, texts):
        return np.array([[0.5, 1.0]] * len(texts), dtype=np.float32)


async def test_knn_has_the_documented_shape_and_credentials_go_in_the_header():
    """The test server has no k-NN plugin, so a stand-in records what is sent."""
    sent = []

    async def record(request):
        if request.method == "GET":
            listing = {"indices": [{"name": "tea"}], "aliases": [], "data_streams": []}
            return web.json_response(listing)
        sent.append((request.path, request.headers["Authorization"], await request.json()))
        return web.json_response({"_shards": {"failed": 1}, "hits": {"hits": []}})

    async with RawTestServer(record) as server:
        cluster = OpenSearch(f"http://me:pw@127.0.0.1:{server.port}/os/", embedder=FixedEmbedder())
        assert "incomplete" in await cluster.tools()[-1]("tea", "v", "green")
        await cluster.knn("tea", "parts.v", "green", k=4, size=2, source=["a"], nested_path="parts")
    (path, credentials, flat), (_, _, nested) = sent
    assert (path, credentials) == ("/os/tea/_search", "Basic bWU6cHc=")
    assert flat["query"] == {"knn": {"v": {"vector": [0.5, 1.0], "k": 5}}}
    assert flat["_source"] == {"excludes": ["v"]}
    inner = {"knn": {"parts.v": {"vector": [0.5, 1.0], "k": 4}}}
    assert nested["query"] == {"nested": {"path": "parts", "query": inner, "score_mode": "max"}}
    assert (nested["size"], nested["_source"]) == (2, {"includes": ["a"]})


async def test_another_kind_of_server_is_named_as_such():
    async def reply(_):
        return web.json_response({"ok": True})

    async with RawTestServer(reply) as server:
        with pytest.raises(ToolError, match="not OpenSearch's"):
            await OpenSearch(f"http://127.0.0.1:{server.port}").list_indices()


async def test_vectors_in_a_cluster_are_never_searched_with_a_default_model():
    with pytest.raises(ConfigurationError, match="name the model that made the vectors"):
        await OpenSearch("http://127.0.0.1:1", embedder="local").knn("tea", "v", "green")


def test_an_embedder_may_be_named_and_auth_is_a_pair():
    assert OpenSearch("http://cluster.test", embedder="openai:m").embedder.name == "openai:m"
    with pytest.raises(ConfigurationError, match="auth is a pair"):
        OpenSearch("http://cluster.test", auth="me:pw")


@pytest.mark.parametrize("indices", [[], [".tasks"], ["a,b"], ["*", "-secret"], ["a/b"]])
def test_bad_patterns_fail_at_once(indices):
    with pytest.raises(ConfigurationError, match="indices takes"):
        OpenSearch("http://cluster.test", indices=indices)
