"""Providers by name: their addresses, keys and quirks. Where a vendor's host matters, the model has
a client that answers in memory."""

import json
import re

import httpx
import pytest
from aiohttp import web
from aiohttp.test_utils import RawTestServer
from model_helpers import SSE, ask, chat_stream, refused

from fourfold import Agent, ConfigurationError, Limits, Media, ModelError, tool
from fourfold.history import AssistantMessage, ToolCall, ToolResult, ToolResults, UserMessage
from fourfold.models import AnthropicModel, OpenAIChatModel, OpenAIResponsesModel, resolve_model
from fourfold.models.providers import PROVIDERS
from fourfold.service.config import Config
from fourfold.service.declared.catalogue import Catalogue
from fourfold.testing import Raw, ScriptedServer, call
from fourfold.tools.retrieval import OpenAIEmbedder

IMAGE = Media.of(b"image", "image/png")
KEYS = [name for provider in PROVIDERS.values() for name in provider.key_variables]
HOSTED = {
    "anthropic": ("ANTHROPIC_API_KEY", "api.anthropic.com/v1/messages"),
    "openai": ("OPENAI_API_KEY", "api.openai.com/v1/responses"),
    "openai-chat": ("OPENAI_API_KEY", "api.openai.com/v1/chat/completions"),
    "azure": ("AZURE_OPENAI_API_KEY", "shop.services.ai.azure.com/openai/v1/responses"),
    "azure-chat": ("AZURE_OPENAI_API_KEY", "shop.services.ai.azure.com/openai/v1/chat/completions"),
    "google": (
        "GEMINI_API_KEY",
        "generativelanguage.googleapis.com/v1beta/openai/chat/completions",
    ),
    "groq": ("GROQ_API_KEY", "api.groq.com/openai/v1/chat/completions"),
    "mistral": ("MISTRAL_API_KEY", "api.mistral.ai/v1/chat/completions"),
    "deepseek": ("DEEPSEEK_API_KEY", "api.deepseek.com/chat/completions"),
    "openrouter": ("OPENROUTER_API_KEY", "openrouter.ai/api/v1/chat/completions"),
    "together": ("TOGETHER_API_KEY", "api.together.xyz/v1/chat/completions"),
    "xai": ("XAI_API_KEY", "api.x.ai/v1/responses"),
}
ROUND = [
    AssistantMessage(calls=(ToolCall(name="add", id="toolu_01"), ToolCall(name="add", id="b"))),
    ToolResults(
        results=(ToolResult(call_id="toolu_01", text="1"), ToolResult(call_id="b", text="2"))
    ),
]


@pytest.fixture(autouse=True)
def _azure(monkeypatch):
    monkeypatch.setenv("AZURE_OPENAI_ENDPOINT", "https://shop.services.ai.azure.com/")


@pytest.fixture
def every_key(monkeypatch):
    for name in KEYS:
        monkeypatch.setenv(name, f"key-of-{name}")


async def request_of(spec, *messages, **options):
    seen = []
    transport = httpx.MockTransport(lambda request: seen.append(request) or httpx.Response(404))
    async with httpx.AsyncClient(transport=transport) as client:
        try:
            await resolve_model(spec, client=client, **options).complete(ask(*messages))
        except ModelError as error:
            if error.status != 404:
                raise
    return seen[0]


async def body_of(spec, *messages, **options):
    return json.loads((await request_of(spec, *messages, api_key="k", **options)).content)


@pytest.mark.parametrize("prefix", HOSTED)
async def test_each_provider_gets_its_own_key_at_its_own_address(prefix, every_key, monkeypatch):
    variable, url = HOSTED[prefix]
    request = await request_of(f"{prefix}:a/b:c")
    assert (str(request.url), json.loads(request.content)["model"]) == (f"https://{url}", "a/b:c")
    assert re.findall(r"key-of-(\w+)", str(request.headers.raw)) == [variable]
    for name in PROVIDERS[prefix.partition("-")[0]].key_variables:
        monkeypatch.delenv(name)
    with pytest.raises(ModelError, match=f"set {variable}"):
        await request_of(f"{prefix}:m")


@pytest.mark.parametrize(
    ("spec", "base_url", "key"),
    [
        ("openai:m", "https://api.openai.com.example.test/v1", None),
        ("openai:m", "https://api.openai.com@example.test/v1", None),
        ("openai:m", "https://gateway.test/theirs/v1", None),
        ("openai:m", "https://gateway.test/ours/v1/../../theirs/v1", None),
        ("openai:m", "https://gateway.test:8443/ours/v1", None),
        ("openai:m", "http://gateway.test/ours/v1", None),
        ("openai:m", "https://GATEWAY.test:443/ours/v1/", "OPENAI_API_KEY"),
        ("openai:m", "https://eu.api.openai.com/v1", "OPENAI_API_KEY"),
        ("openai:m", "https://api.groq.com/openai/v1", "GROQ_API_KEY"),
        ("ollama:m", None, None),
        ("ollama:m", "https://ollama.com", "OLLAMA_API_KEY"),
    ],
)
async def test_a_key_goes_only_where_it_belongs(spec, base_url, key, every_key, monkeypatch):
    monkeypatch.setenv("OPENAI_BASE_URL", "https://gateway.test/ours/v1")
    request = await request_of(spec, base_url=base_url)
    assert re.findall(r"key-of-(\w+)", str(request.headers.raw)) == [key] * bool(key)


@pytest.mark.parametrize(
    ("spec", "base_url", "variable"),
    [
        ("azure:m", "https://another.services.ai.azure.com", "AZURE_OPENAI_ENDPOINT"),
        ("groq:m", "https://gateway.test", "GROQ_BASE_URL"),
        ("anthropic:m", "https://gateway.test", "ANTHROPIC_BASE_URL"),
        ("openai:m", "http://api.openai.com/v1", "OPENAI_BASE_URL"),
    ],
)
async def test_a_withheld_key_is_an_error_that_says_what_to_do(spec, base_url, variable, every_key):
    with pytest.raises(ModelError, match=f"pass api_key=, or .* {variable}"):
        await request_of(spec, base_url=base_url)


async def test_a_server_that_wanted_the_withheld_key_says_why_it_had_none(every_key):
    async with ScriptedServer(refused(401)) as server:
        with pytest.raises(ModelError, match="pass api_key=, or set OPENAI_API_KEY"):
            await server.responses(api_key=None).complete(ask())


async def test_the_sdks_headers_from_the_environment_stay_with_its_key(monkeypatch):
    monkeypatch.setenv("ANTHROPIC_CUSTOM_HEADERS", "X-Gateway-Key: canary")
    async with ScriptedServer("a", "b") as server:
        await server.anthropic().complete(ask())
        monkeypatch.setenv("ANTHROPIC_BASE_URL", server.url)
        await server.anthropic().complete(ask())
    assert ["canary" in str(sent) for sent in server.headers] == [False, True]


async def test_an_embedder_keeps_the_key_from_another_address(every_key):
    async def embed(request):
        seen.append(request.headers.get("authorization"))
        return web.json_response({"data": [{"embedding": [1.0]}]})

    seen = []
    async with RawTestServer(embed) as server:
        await OpenAIEmbedder("m", base_url=str(server.make_url("/v1"))).embed(["a"])
    assert seen == [None]


def test_openai_elsewhere_speaks_chat_unless_told(monkeypatch):
    monkeypatch.setenv("OPENAI_BASE_URL", "http://127.0.0.1:8000/v1")
    assert type(resolve_model("openai:m")) is OpenAIChatModel
    assert type(resolve_model("openai-responses:m")) is OpenAIResponsesModel
    monkeypatch.setenv("OPENAI_BASE_URL", "https://api.openai.com/v1/")
    assert type(resolve_model("openai:m")) is OpenAIResponsesModel


@pytest.mark.parametrize(
    ("spec", "named"),
    [
        ("azure:m", "AZURE_OPENAI_ENDPOINT"),
        ("bedrock:m", "AWS_REGION"),
        ("vertex:m", "CLOUD_ML_REGION"),
        ("groq:m", "GROQ_BASE_URL"),
        ("gemini:m", "google, groq"),
        ("groq-responses:m", "not a model"),
    ],
)
def test_what_is_missing_is_named(spec, named, monkeypatch):
    monkeypatch.delenv("AZURE_OPENAI_ENDPOINT")
    monkeypatch.setenv("GROQ_BASE_URL", "api.groq.com")
    with pytest.raises(ConfigurationError, match=named):
        resolve_model(spec)


async def test_the_services_configuration_names_providers(monkeypatch):
    monkeypatch.setenv("OURS", "our-key")
    async with ScriptedServer("Hi") as server:
        entry = {"model": "xai:m", "base_url": server.url, "api_key_env": "OURS", "max_tokens": 9}
        model = Catalogue(Config.parse({"models": {"main": entry}})).model("main")
        await model.complete(ask())
    assert (model.provider, server.requests[0]["max_output_tokens"]) == ("x_ai", 9)
    assert server.headers[0]["authorization"] == "Bearer our-key"


async def test_another_models_calls_get_what_each_provider_insists_on():
    mistral = await body_of("mistral:m", "Go.", *ROUND, base_url="https://gateway.test")
    ids = [made["id"] for made in mistral["messages"][2]["tool_calls"]]
    assert ids == [message["tool_call_id"] for message in mistral["messages"][3:]]
    assert re.fullmatch("[a-z0-9]{9} [a-z0-9]{9}", " ".join(ids))
    assert "stream_options" not in mistral and "signature" not in str(mistral)
    first, second = (await body_of("google:m", "Go.", *ROUND))["messages"][2]["tool_calls"]
    assert "skip_thought_signature_validator" in str(first) and "extra_content" not in second
    assert (await body_of("deepseek:m", "Go.", *ROUND))["messages"][2]["reasoning_content"] == ""


@pytest.mark.parametrize(
    ("url", "field"),
    [
        ("https://shop.cognitiveservices.azure.com/openai/v1", "max_completion_tokens"),
        ("https://api.openai.com/v1", "max_completion_tokens"),
        ("http://127.0.0.1:11434/v1", "max_tokens"),
    ],
)
async def test_the_limit_has_the_name_that_the_host_takes(url, field):
    assert (await body_of("openai-chat:m", base_url=url, max_tokens=5))[field] == 5


async def test_user_and_assistant_take_turns_unless_any_order_will_do():
    shown = ToolResults(results=(ToolResult(call_id="c", text="1", media=(IMAGE,)),))
    history = [
        *(AssistantMessage(text="Welcome."), 'One "a"', "Two", "Three", *ROUND, "Four"),
        *(UserMessage(text="Five", media=(IMAGE,)), AssistantMessage(text="Well.")),
        *(AssistantMessage(calls=(ToolCall(name="add", id="c"),)), shown, "Six"),
    ]
    messages = (await body_of("ollama:m", *history))["messages"][1:]
    spoken = [m["role"] for m in messages if m["role"] != "tool" and "tool_calls" not in m]
    assert spoken == ["user", "assistant"] * (len(spoken) // 2) + ["user"]
    assert messages[2]["content"] == 'One "a"\n\nTwo\n\nThree'
    assert "tool user" not in " ".join(message["role"] for message in messages)
    assert "Noted" not in str(await body_of("openai-chat:m", *history))


@pytest.mark.parametrize(
    ("finish", "stop"),
    [
        ("content_filter: PROHIBITED_CONTENT", "refusal"),
        ("function_call_filter: MALFORMED_FUNCTION_CALL", "invalid"),
        ("MAX_TOKENS", "truncated"),
        ("eos", "answer"),
    ],
)
async def test_a_finish_reason_is_read_without_its_details(finish, stop):
    body = chat_stream({"content": "So"}, finish=finish)
    async with ScriptedServer(Raw(200, body, {"content-type": SSE})) as server:
        assert (await server.chat().complete(ask())).stop == stop


async def test_a_call_that_the_provider_rejects_goes_back_to_the_model_but_not_for_ever(dialect):
    slip = Raw(400, {"error": {"message": "no such field", "failed_generation": "add(x)"}})
    async with ScriptedServer(slip, "Two.", lambda _: slip) as server:
        agent = Agent(getattr(server, dialect)())
        assert (await agent.run("Go.")).output == "Two."
        assert (await agent.run("Go.")).reason == "invalid_output"
    assert "no such field" in str(server.requests[1]) and len(server.requests) == 5


async def test_an_array_always_says_what_its_items_are(dialect):
    def nearest(default: tuple[float, float], type: list[tuple[int, str]] | None = None):
        return repr(default)

    async with ScriptedServer(call("nearest", default=[1, 2, 3]), "Sorry.") as server:
        agent = Agent(getattr(server, dialect)(), tools=[nearest], limits=Limits(steps=2))
        result = await agent.run("Go.")
    assert result.steps[0].observation.error_type == "invalid_arguments"


async def test_a_failed_write_still_shows_its_image(dialect):
    click = tool(lambda: ["Clicked.", IMAGE], name="click", effect="write", verify=lambda: False)
    async with ScriptedServer(call("click"), "Not saved.") as server:
        await Agent(getattr(server, dialect)(), tools=[click]).run("Go.")
    assert IMAGE.data in str(server.requests[1])


async def test_a_range_in_no_proxy_is_reached_directly(dialect, monkeypatch):
    async with ScriptedServer("direct") as server, ScriptedServer("proxied") as proxy:
        monkeypatch.setenv("HTTP_PROXY", proxy.url)
        for ranges, expected in ("not/a/range, 127.0.0.0/8", "direct"), ("10.0.0.0/8", "proxied"):
            monkeypatch.setenv("NO_PROXY", ranges)
            assert (await getattr(server, dialect)().complete(ask())).message.text == expected


def test_a_known_host_is_traced_as_its_vendor():
    assert OpenAIChatModel("m", base_url="https://api.mistral.ai/v1").provider == "mistral_ai"
    assert AnthropicModel("m", base_url="https://gateway.test").provider == "anthropic"
