"""What is sent, checked by a server that refuses what the real ones refuse."""

import json

import pytest
from model_helpers import answer_calls, ask, chat_stream, claude_reply, fragment, streamed
from pydantic import BaseModel, Field

from fourfold.errors import ConfigurationError, ModelError
from fourfold.history import AssistantMessage, Media, ToolCall, ToolResult, ToolResults, UserMessage
from fourfold.models import AnthropicModel, OpenAIChatModel, resolve_model
from fourfold.models.strict_schema import strict_schema
from fourfold.testing import Raw, ScriptedServer, call

IMAGE, PDF = Media.of(b"image", "image/png"), Media.of(b"paper", "application/pdf")


class City(BaseModel):
    name: str
    twin: str | None = None


class Trip(BaseModel):
    stops: list[City]


@pytest.mark.parametrize(
    ("name", "adaptive"),
    [
        ("claude-opus-5-6", True),
        ("claude-sonnet-5", True),
        ("global.anthropic.claude-opus-4-6-v1", True),
        ("claude-haiku-4-5-20251001", False),
        ("claude-sonnet-4-20250514", False),
        ("glm-5", False),
    ],
)
async def test_claude_thinks_where_it_can_and_caches(name, adaptive):
    async with ScriptedServer("Hi") as server:
        await server.anthropic(name).complete(ask())
    (sent,) = server.requests
    assert ("thinking" in sent) == adaptive
    assert sent.get("output_config") == ({"effort": "high"} if adaptive else None)
    assert sent["cache_control"] == sent["system"][0]["cache_control"] == {"type": "ephemeral"}


async def test_chat_options_pass_through():
    async with ScriptedServer("a", "b") as server:
        extra = {"seed": 1, "stream_options": None}
        await server.chat(temperature=0, max_tokens=9, extra=extra).complete(ask())
        await server.chat(max_tokens=9, limit_field="max_completion_tokens").complete(ask())
    first, second = server.requests
    assert (first["temperature"], first["max_tokens"], first["seed"]) == (0, 9, 1)
    assert "stream_options" not in first
    assert second["max_completion_tokens"] == 9 and "temperature" not in second


async def test_forbidding_tools_keeps_them_in_the_request(dialect):
    async with ScriptedServer(["Done", call("add")]) as server:
        reply = await getattr(server, dialect)().complete(ask(use_tools=False))
    assert server.requests[0]["tools"] and reply.stop == "answer"
    assert server.requests[0]["tool_choice"] in ("none", {"type": "none"})


async def test_an_awkward_history_is_accepted(dialect):
    calls = (
        ToolCall(name="made.up name", id="a", arguments={"n": 2**70}),
        ToolCall(name="add", id="b"),
    )
    results = (
        ToolResult(call_id="a", text="", media=(IMAGE,)),
        ToolResult(call_id="b", text=" ", is_error=True),
    )
    request = ask(
        UserMessage(text="", media=(IMAGE, PDF)),
        "",
        AssistantMessage(),
        "Again",
        AssistantMessage(text="\n", calls=calls, origin="another", native={"private": 1}),
        ToolResults(results=results),
        "And?",
    )
    async with ScriptedServer("Hi") as server:
        await getattr(server, dialect)().complete(request)
    sent = json.dumps(server.requests[0])
    assert (sent.count(IMAGE.data), sent.count(PDF.data)) == (2, 1)
    assert str(2**70) in sent and "private" not in sent


async def test_a_turn_of_only_thinking_can_be_sent_back():
    thinking = {"type": "thinking", "thinking": "", "signature": "sig"}
    empty = claude_reply("end_turn", thinking, {"type": "text", "text": ""})
    async with ScriptedServer(Raw(200, empty), "Hi") as server:
        model, request = server.anthropic(), ask()
        answer_calls(request.history, (await model.complete(request)).message)
        await model.complete(request)
    assert server.requests[1]["messages"][1]["content"][0] == thinking


async def test_thinking_returns_intact_and_only_to_its_issuer():
    async with (
        ScriptedServer(lambda _: call("add", a=1), thinking=True) as server,
        ScriptedServer("a", "b") as other,
    ):
        model, request = server.anthropic(), ask()
        for _ in range(3):
            message = (await model.complete(request)).message
            answer_calls(
                request.history, AssistantMessage.model_validate_json(message.model_dump_json())
            )
        await other.anthropic().complete(request)
        await other.chat().complete(request)
        with pytest.raises(ModelError, match="bound to a different conversation"):
            await model.complete(ask("Another start", *request.history.messages[1:]))
    assert json.dumps(server.requests[2]).count("signature") == 2
    assert "Let me think" not in json.dumps(other.requests)


async def test_ids_are_never_empty_or_reused(dialect):
    reused = ToolCall(name="add", id="c0")
    odd = ToolCall(name="add", id="functions.add:0")
    nameless = [{"type": "tool_use", "id": "", "name": "add", "input": {}}] * 2
    first = {
        "anthropic": Raw(200, claude_reply("tool_use", *nameless)),
        "chat": streamed(chat_stream(*(fragment("{}", "add", id="", index=i) for i in (0, 1)))),
        "responses": Raw(200, {"output": [{"type": "function_call", "name": "add"}] * 2}),
    }[dialect]
    async with ScriptedServer(first, reused, [reused, odd], "Done", thinking=True) as server:
        model, request = getattr(server, dialect)(), ask()
        for _ in range(4):
            answer_calls(request.history, (await model.complete(request)).message)
    assert len(request.history.call_ids) == 5 and "c0" in request.history.call_ids


async def test_provider_fields_return_to_their_provider():
    detail = {"type": "reasoning.text", "index": 0}
    body = chat_stream(
        {"reasoning_content": "I ", "reasoning_details": [{**detail, "text": "I "}]},
        {"reasoning_content": "add", "reasoning_details": [{**detail, "text": "add"}]},
        {"reasoning_details": [{**detail, "signature": "s"}], "channel": "analysis"},
        fragment("{}", "add", id="", extra_content={"google": {"thought_signature": "t"}}),
    )
    async with ScriptedServer(streamed(body), "a", "b") as server:
        request = ask()
        stored = (await server.chat().complete(request)).message.model_dump_json()
        answer_calls(request.history, AssistantMessage.model_validate_json(stored))
        await server.chat().complete(request)
        await server.chat("another-model").complete(request)
    own, foreign = (sent["messages"][2] for sent in server.requests[1:])
    assert own["reasoning_content"] == "I add" and "channel" not in own
    assert own["reasoning_details"] == [{**detail, "text": "I add", "signature": "s"}]
    assert own["tool_calls"][0]["extra_content"] == {"google": {"thought_signature": "t"}}
    assert set(foreign) == {"role", "content", "tool_calls"} and "google" not in str(foreign)


async def test_a_schema_is_enforced_only_where_that_is_safe():
    schema = Trip.model_json_schema()
    async with ScriptedServer(lambda _: "{}") as server:
        await server.anthropic().complete(ask(schema=schema))
        await server.anthropic("glm-5").complete(ask(schema=schema))
        await server.chat(enforce_schema=True).complete(ask(schema=schema, use_tools=False))
        await server.chat(enforce_schema=True).complete(ask(schema=schema))
    config = server.requests[0]["output_config"]
    city = config["format"]["schema"]["properties"]["stops"]["items"]
    assert config["effort"] == "high" and city["additionalProperties"] is False
    assert ["json_schema" in str(sent) for sent in server.requests] == [True, False, True, False]


def test_schemas_outside_the_supported_subset_are_left_to_the_prompt():
    class Tree(BaseModel):
        children: list["Tree"]

    class Bounded(BaseModel):
        age: int = Field(ge=0)

    class Open(BaseModel):
        tags: dict[str, str]

    assert [strict_schema(m.model_json_schema()) for m in (Tree, Bounded, Open)] == [None] * 3


async def test_names_resolve_with_the_vendors_variables(monkeypatch):
    async with ScriptedServer("a", "b") as server:
        monkeypatch.setenv("ANTHROPIC_BASE_URL", server.url)
        monkeypatch.setenv("OPENAI_BASE_URL", f"{server.url}/v1/")
        monkeypatch.setenv("ANTHROPIC_API_KEY", "first\n")
        monkeypatch.setenv("OPENAI_API_KEY", "second")
        await resolve_model("anthropic:claude-opus-5-6").complete(ask())
        await resolve_model("openai:qwen3:4b").complete(ask())
    assert [sent["model"] for sent in server.requests] == ["claude-opus-5-6", "qwen3:4b"]
    assert [sent["authorization"] for sent in server.headers] == ["Bearer first", "Bearer second"]


@pytest.mark.parametrize(
    "build",
    [
        lambda: resolve_model("gpt-6-luna"),
        lambda: resolve_model("openai:"),
        lambda: OpenAIChatModel("m", base_url="localhost:8000"),
        lambda: OpenAIChatModel("m", extra={"messages": []}),
        lambda: AnthropicModel("m", api_key="two\nlines"),
        lambda: AnthropicModel("m", retries=-1),
    ],
)
def test_a_setting_that_cannot_work_is_refused(build):
    with pytest.raises(ConfigurationError):
        build()
