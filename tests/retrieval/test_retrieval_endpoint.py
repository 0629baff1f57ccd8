from types import SimpleNamespace

import pytest
from aiohttp import web
from aiohttp.test_utils import TestServer
from retrieval_helpers import write

from fourfold import ConfigurationError, ModelError
from fourfold.tools.retrieval import Index, OpenAIEmbedder, resolve_embedder

KEY = "a-very-secret-key"


@pytest.fixture
async def endpoint(monkeypatch):
    state = SimpleNamespace(keys=[], replies=[])

    async def embeddings(request):
        state.keys.append(request.headers["authorization"])
        texts = (await request.json())["input"]
        data = [{"index": n, "embedding": [len(text), 1]} for n, text in enumerate(texts)]
        return state.replies.pop(0) if state.replies else web.json_response({"data": data[::-1]})

    app = web.Application()
    app.router.add_post("/v1/embeddings", embeddings)
    async with TestServer(app) as server:
        monkeypatch.setenv("OPENAI_BASE_URL", str(server.make_url("/v1")))
        monkeypatch.setenv("OPENAI_API_KEY", KEY)
        monkeypatch.setenv("no_proxy", "127.0.0.1")
        yield state


async def test_vectors_keep_their_order_through_batches_and_a_retry(endpoint):
    endpoint.replies.append(web.Response(status=429, headers={"retry-after": "0"}))
    vectors = await resolve_embedder("openai:m").embed(["x" * n for n in range(70)])
    assert vectors.dtype == "float32" and vectors[:, 0].tolist() == list(range(70))
    assert endpoint.keys == [f"Bearer {KEY}"] * 4


@pytest.mark.parametrize(
    ("reply", "problem"),
    [
        ({"status": 401, "text": f"wrong key {KEY}"}, r"HTTP 401: wrong key \*\*\*$"),
        ({"status": 307, "headers": {"location": "/v1/embeddings"}}, "HTTP 307"),
        ({"text": "<html>"}, "not a list of embeddings"),
        ({"text": '{"data": []}'}, "one embedding for each"),
    ],
)
async def test_a_bad_reply_is_explained(endpoint, reply, problem):
    endpoint.replies.append(web.Response(**reply))
    with pytest.raises(ModelError, match=problem):
        await OpenAIEmbedder("m").embed(["x"])


async def test_an_index_file_never_chooses_a_server(endpoint, tmp_path):
    path = tmp_path / "index.db"
    await Index(path, "openai:m").update(write(tmp_path / "d", {"a.txt": "apples"}))
    assert KEY.encode() not in path.read_bytes() and b"127.0.0.1" not in path.read_bytes()
    endpoint.keys.clear()
    with pytest.raises(ConfigurationError, match="openai:m, which is used only when you name it"):
        await Index(path).search("apples")
    assert not endpoint.keys
    assert (await Index(path, "openai:m").search("apples"))[0].source == "a.txt"
