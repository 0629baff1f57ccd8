"""The Responses dialect: what is sent, and replies that no recording has."""

import json
from typing import NotRequired

import pytest
from model_helpers import answer_calls, ask, read, sse
from pydantic import BaseModel, Field
from typing_extensions import TypedDict

from fourfold import Agent, ConfigurationError, Media, ModelError, TextDelta, TextDiscarded, tool
from fourfold.messages import ReasoningDelta, ReasoningDiscarded
from fourfold.models import OpenAIResponsesModel, Prices
from fourfold.testing import Raw, ScriptedServer, Streamed, call

IMAGE, PDF = Media.of(b"image", "image/png"), Media.of(b"paper", "application/pdf")
THOUGHT = {"type": "reasoning", "id": "rs_1", "summary": [], "encrypted_content": "secret"}


@tool(effect="read")
def add(a: int, b: int = 1) -> int:
    """Add two integers."""
    return a + b


def message(text, **fields):
    content = [{"type": "output_text", "text": text}]
    return {"type": "message", "role": "assistant", "content": content, **fields}


def function(arguments='{"a": 1}', **fields):
    return {
        "type": "function_call",
        "call_id": "c1",
        "name": "add",
        "arguments": arguments,
        **fields,
    }


def event(kind, index=0, **fields):
    return {"type": f"response.{kind}", "output_index": index, **fields}


def end(*items, kind="completed", **fields):
    return event(kind, response={"output": items, **fields})


async def sent_back(*items, **fields):
    """What the next request has between the task and what answers this reply."""
    async with ScriptedServer(Raw(200, {"output": items, **fields}), "Hi") as server:
        model, request = server.responses(), ask()
        answer_calls(request.history, (await model.complete(request)).message)
        await model.complete(request)
    return server.requests[1]["input"][1:-1]


async def test_a_run_stores_nothing_and_sends_its_reasoning_back():
    turns = ["Adding.", call("add", a=1), call("add", a=2)], "Done."
    async with ScriptedServer(*turns, thinking=True) as server:
        model = server.responses(effort="low", max_tokens=900, prices=Prices(1e6, 0))
        result = await Agent(model, tools=[add], instructions="Be brief.").run("Go.")
    first, second = server.requests
    assert (result.output, result.usage.cost) == ("Done.", result.usage.input_tokens)
    assert (first["store"], first["max_output_tokens"]) == (False, 900)
    assert first["reasoning"] == {"effort": "low"} and "temperature" not in first
    assert first["include"] == ["reasoning.encrypted_content"] and "brief" in first["instructions"]
    assert first["tools"][0]["strict"] is False
    assert first["prompt_cache_key"] == second["prompt_cache_key"]
    kinds = " ".join(item.get("phase") or item["type"] for item in second["input"][1:])
    assert kinds == "reasoning commentary" + " function_call" * 2 + " function_call_output" * 2


async def test_a_conversation_moves_between_all_three_dialects():
    dialects = ["responses", "anthropic", "chat", "responses", "chat", "anthropic", "responses"]
    async with ScriptedServer(*[call("add", a=1), "Two."] * 7, thinking=True) as server:
        agent = Agent(server.chat(), tools=[add])
        for dialect in dialects:
            moved = agent.replace(model=getattr(server, dialect)())
            assert (await moved.run(["Go.", IMAGE], conversation="c")).output == "Two."
    last = server.requests[-1]["input"]
    assert sum(item.get("type") == "function_call_output" for item in last) == 7
    assert sum(item.get("type") == "reasoning" for item in last) == 5
    assert not any("sealed" in json.dumps(sent) for sent in server.requests if "messages" in sent)


async def test_files_go_in_a_task_and_inside_a_result():
    linked = Media(media_type="application/pdf", url="https://example.test/a.pdf")
    look = tool(lambda: [IMAGE, linked], name="look", effect="read")
    async with ScriptedServer(call("look"), "Seen.") as server:
        await Agent(server.responses(), tools=[look]).run(["Look.", PDF])
    task, _, result = server.requests[1]["input"]
    assert task["content"][1]["file_data"] == f"data:application/pdf;base64,{PDF.data}"
    assert result["output"][1]["image_url"].endswith(IMAGE.data)
    assert result["output"][2] == {"type": "input_file", "file_url": linked.url}


class Trip(BaseModel):
    default: str
    note: str | None = None
    stops: list[str] = Field(default_factory=list)


class Loose(TypedDict):
    age: NotRequired[int]


@pytest.mark.parametrize(
    ("kind", "said", "value", "is_enforced"),
    [
        (Trip, '{"default": "a", "note": null, "stops": []}', Trip(default="a"), True),
        (list[int], '{"answer": [1]}', [1], True),
        (Loose, "{}", {}, False),
        (dict[str, int], '{"a": 1}', {"a": 1}, False),
    ],
)
async def test_typed_output_is_enforced_where_strict_mode_can(kind, said, value, is_enforced):
    async with ScriptedServer(said) as server:
        model = server.responses(extra={"text": {"verbosity": "low"}})
        assert (await Agent(model, tools=[add], output_type=kind).run("Go.")).output == value
    text = server.requests[0]["text"]
    assert text["verbosity"] == "low" and ("format" in text) == is_enforced


async def test_items_go_back_whole_even_those_that_are_unknown():
    items = [THOUGHT, {"type": "new_thing", "data": [1]}, function(id="fc_1", namespace="crm")]
    assert await sent_back(*items) == items


async def test_reasoning_that_the_server_would_refuse_does_not_go_back():
    cut = {"status": "incomplete", "incomplete_details": {"reason": "max_output_tokens"}}
    plain = [{"role": "assistant", "content": "So"}]
    assert await sent_back(message("So"), THOUGHT, **cut) == plain
    assert await sent_back(message("So"), THOUGHT) == plain
    only_an_id = {"type": "reasoning", "id": "rs_1", "summary": []}
    assert await sent_back(only_an_id, function(id="fc_1", namespace="n")) == [
        function(namespace="n")
    ]


def test_commentary_is_no_answer():
    talk, answer = message("Looking.", phase="commentary"), message("Two.", phase="final_answer")
    said = [
        event("output_text.delta", n, delta=text) for n, text in enumerate(("Looking.", "Two."))
    ]
    request = ask()
    reply = read("responses", [sse(*said, end(talk, answer))], request)
    assert reply.message.text == "Two." == "".join(request.listener.pieces)
    assert read("responses", [sse(said[0], end(talk))]).stop == "invalid"


@pytest.mark.parametrize(
    ("events", "stop", "calls"),
    [
        ([event("output_item.done", item=function()), end()], "tool_calls", 1),
        ([event("output_item.done", item=function()), end(THOUGHT, function())], "tool_calls", 1),
        ([event("output_item.added", item=function("")), end()], "truncated", 0),
        ([end(function(), kind="incomplete")], "truncated", 0),
        ([end(kind="incomplete", incomplete_details={"reason": "content_filter"})], "refusal", 0),
        ([end(kind="failed", error={"code": "bio_policy", "message": "No."})], "refusal", 0),
    ],
)
def test_a_call_runs_once_and_only_if_the_reply_is_whole(events, stop, calls):
    reply = read("responses", [sse(*events)])
    assert (reply.stop, len(reply.message.calls)) == (stop, calls)


@pytest.mark.parametrize(
    ("last", "is_retried"),
    [
        (event("output_item.done", item=function()), True),
        ({"type": "error", "code": "server_error", "message": "Oops"}, True),
        ({"type": "error", "code": "insufficient_quota", "message": "Pay"}, False),
        (end(kind="failed", error={"code": "invalid_image", "message": "Torn"}), False),
        (end(kind="failed"), True),
    ],
)
def test_a_stream_that_fails_is_retried_only_where_that_can_help(last, is_retried):
    with pytest.raises(ModelError) as raised:
        read("responses", [sse(last)])
    assert raised.value.retryable == is_retried


async def test_a_retry_takes_back_its_own_reasoning_and_text(dialect, no_waiting):
    heard = {TextDelta: "", ReasoningDelta: ""}
    voided = {TextDiscarded: TextDelta, ReasoningDiscarded: ReasoningDelta}
    turns = call("add", a=1), Streamed("void void", fault="drop", after=5), "Two."
    async with ScriptedServer(*turns, thinking=True) as server:
        agent = Agent(getattr(server, dialect)(), tools=[add])
        async with agent.stream("Go.") as run:
            async for item in run:
                if type(item) in heard:
                    heard[type(item)] += item.text
                elif kind := voided.get(type(item)):
                    heard[kind] = heard[kind][: -item.length]
    assert list(heard.values()) == ["Two.", "Let me think." * 2]


def test_state_on_the_server_cannot_be_asked_for():
    with pytest.raises(ConfigurationError, match="previous_response_id"):
        OpenAIResponsesModel("m", extra={"previous_response_id": "resp_1"})
