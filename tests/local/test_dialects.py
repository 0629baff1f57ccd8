"""Both wire dialects, and native tool calls, against the real llama.cpp server."""

from pathlib import Path

import pytest

from fourfold.errors import ContextOverflowError, ModelError
from fourfold.history import (
    AssistantMessage,
    History,
    ToolCall,
    ToolResult,
    ToolResults,
    ToolSpec,
    ToolSpecs,
    UserMessage,
)
from fourfold.models import AnthropicModel, Listener, ModelRequest, OpenAIChatModel
from fourfold.models.local import LocalModel

TEMPLATE = Path(__file__).with_name("tools.jinja").read_text()
CALCULATE = ToolSpec(
    name="calculate",
    description="Do arithmetic.",
    parameters={"type": "object", "properties": {"sum": {"type": "string"}}, "required": ["sum"]},
)


class Pieces(Listener):
    def __init__(self):
        self.heard = []

    def text(self, piece):
        self.heard.append(piece)


@pytest.fixture
async def local(smol):
    model = LocalModel(smol, threads=1, max_tokens=64, context_window=2048, chat_template=TEMPLATE)
    async with model:
        assert model.server.native_tools
        yield model


def client(dialect, local, key=None):
    if dialect == "local":
        return local
    shared = {"api_key": key or local.server.key, "max_tokens": 64, "extra": {"temperature": 0}}
    if dialect == "anthropic":
        return AnthropicModel("smol", base_url=local.server.url, **shared)
    return OpenAIChatModel("smol", base_url=f"{local.server.url}/v1", **shared)


def with_examples():
    """Without earlier turns to imitate, this model never calls a tool."""
    history = History(system="Use the function.", tools=ToolSpecs([CALCULATE]))
    for number, (asked, value) in enumerate([("6 * 14", 84), ("310 - 45", 265), ("72 + 19", 91)]):
        call = ToolCall(name="calculate", arguments={"sum": asked}, id=f"call_{number}")
        history.append(f"What is {asked}?")
        history.append(AssistantMessage(calls=(call,)))
        history.append(ToolResults(results=(ToolResult(call_id=call.id, text=str(value)),)))
        history.append(AssistantMessage(text=f"The answer is {value}."))
    return history


@pytest.mark.parametrize("dialect", ["anthropic", "chat", "local"])
async def test_a_tool_round_with_streaming(local, dialect):
    history, pieces = with_examples().fork("What is 417 * 23?"), Pieces()
    async with client(dialect, local) as model:
        first = await model.complete(ModelRequest(history))
        assert first.stop == "tool_calls"
        (call,) = first.message.calls
        assert (call.name, call.arguments) == ("calculate", {"sum": "417 * 23"})
        history.append(first.message)
        history.append(ToolResults(results=(ToolResult(call_id=call.id, text="9591"),)))
        second = await model.complete(ModelRequest(history, listener=pieces))
    assert second.stop == "answer" and "9591" in second.message.text
    assert len(pieces.heard) > 1 and "".join(pieces.heard) == second.message.text
    assert second.usage.input_tokens > first.usage.input_tokens > 0
    assert second.usage.cache_read_tokens > 0 and second.usage.output_tokens > 0


@pytest.mark.parametrize("dialect", ["anthropic", "chat"])
async def test_overflow(local, dialect):
    with pytest.raises(ContextOverflowError):
        history = History([UserMessage(text="word " * 2048)])
        await client(dialect, local).complete(ModelRequest(history))


@pytest.mark.parametrize("dialect", ["anthropic", "chat"])
async def test_a_wrong_key(local, dialect):
    with pytest.raises(ModelError) as raised:
        await client(dialect, local, key="mistaken").complete(ModelRequest(with_examples()))
    assert raised.value.status == 401 and not raised.value.retryable
