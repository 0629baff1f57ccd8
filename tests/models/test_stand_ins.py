import aiohttp
import anthropic
import pytest
from model_helpers import answer_calls, ask

from fourfold.errors import ContextOverflowError, ModelError
from fourfold.testing import ScriptedModel, ScriptedServer, call


async def test_turns_are_played_in_order_and_recorded():
    model = ScriptedModel(["Let me", call("add", name=1), call("add")], "one two", price=0.5)
    request = ask()
    first = await model.complete(request)
    answer_calls(request.history, first.message)
    request.listener.pieces.clear()
    second = await model.complete(request)
    assert (first.stop, second.stop, second.usage.cost) == ("tool_calls", "answer", 0.5)
    assert len(request.history.call_ids) == 2 and request.listener.pieces == ["one ", "two"]
    assert [len(seen.history) for seen in model.requests] == [1, 3]
    with pytest.raises(AssertionError, match="request 3"):
        await model.complete(request)


async def test_a_last_function_is_used_again_and_again():
    async def forever(_):
        return call("add")

    model = ScriptedModel(ModelError("down"), forever, record=False, context_window=100)
    with pytest.raises(ModelError, match="down"):
        await model.complete(ask())
    with pytest.raises(ContextOverflowError):
        await model.complete(ask("x" * 400))
    assert (await model.complete(ask())).stop == "tool_calls"
    assert (await model.complete(ask(use_tools=False))).stop == "answer"
    assert not model.requests


async def test_the_vendors_sdk_reads_the_servers_stream():
    async with (
        ScriptedServer(["Hi", call("add", a=1)], thinking=True) as server,
        anthropic.AsyncAnthropic(base_url=server.url, api_key="k") as client,
        client.messages.stream(model="m", max_tokens=9, messages=[USER]) as stream,
    ):
        thinking, text, use = (await stream.get_final_message()).content
    assert thinking.signature and (text.text, use.input) == ("Hi", {"a": 1})


USER = {"role": "user", "content": "Hello"}
USE = {"role": "assistant", "content": [{"type": "tool_use", "id": "a", "name": "f", "input": {}}]}
RESULT = {"role": "user", "content": [{"type": "tool_result", "tool_use_id": "a", "content": "1"}]}
CALL = {
    "role": "assistant",
    "tool_calls": [{"id": "a", "function": {"name": "f", "arguments": ""}}],
}


@pytest.mark.parametrize(
    ("path", "fields", "complaint"),
    [
        ("messages", {"messages": [USER, USE, USER]}, "no result"),
        ("messages", {"messages": [RESULT]}, "no call"),
        ("messages", {"messages": [USER, USE, RESULT, USE, RESULT]}, "unique"),
        ("messages", {"messages": [{"role": "user", "content": " "}]}, "non-empty"),
        ("messages", {"messages": [USER, {"role": "assistant", "content": "So"}]}, "prefill"),
        ("messages", {"tools": [{"name": "a.b", "input_schema": {"type": "object"}}]}, "a.b"),
        ("messages", {"tools": [{"name": "a", "input_schema": {"type": "array"}}]}, "object"),
        ("messages", {"temperature": 0}, "sampling"),
        ("chat/completions", {"messages": [USER, CALL, USER]}, "no result"),
        ("chat/completions", {"messages": [{"role": "user"}]}, "empty"),
    ],
)
async def test_the_server_refuses_what_the_real_ones_do(path, fields, complaint):
    body = {"model": "m", "max_tokens": 1, "messages": [USER], **fields}
    async with ScriptedServer() as server, aiohttp.ClientSession() as session:
        response = await session.post(f"{server.url}/v1/{path}", json=body)
        assert response.status == 400 and complaint in await response.text()


async def test_a_script_that_runs_out_fails_the_test_that_used_it():
    with pytest.raises(AssertionError, match="0 turn"):
        async with ScriptedServer() as server:
            with pytest.raises(ModelError):
                await server.chat().complete(ask())
