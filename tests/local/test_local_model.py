"""The real model, through an agent and alone."""

import time
from typing import Literal

import httpx
import pytest
from pydantic import BaseModel

from fourfold import Agent, TextDelta
from fourfold.errors import ContextOverflowError
from fourfold.history import History, ToolSpec, ToolSpecs, UserMessage
from fourfold.models import ModelRequest
from fourfold.models.local import LocalModel
from fourfold.tools import calculator


class Total(BaseModel):
    value: int


class Verdict(BaseModel):
    outcome: Literal["zork", "blip"]


def asking(text, **tools):
    specs = [ToolSpec(name=name, description="", parameters=s) for name, s in tools.items()]
    return History([UserMessage(text=text)], tools=ToolSpecs(specs))


async def test_an_agent_calls_a_tool_and_streams_the_answer(model):
    async with Agent(model, tools=[calculator]).stream("What is 1234 * 5678?") as run:
        pieces = [event.text async for event in run if isinstance(event, TextDelta)]
    result = run.result
    assert result.status == "completed"
    assert result.steps[0].action.arguments == {"expression": "1234 * 5678"}
    assert "7006652" in result.output
    assert len(pieces) > 1 and "".join(pieces) == result.output
    assert result.usage.cost == 0.0 and result.usage.input_tokens > 0
    assert "SmolLM2-135M" in model.description and "smoke test" in model.description


async def test_a_typed_answer_follows_a_tool_call(model):
    result = await Agent(model, tools=[calculator], output_type=Total).run("What is 1234 * 5678?")
    assert result.output == Total(value=7006652)


async def test_arguments_fit_a_schema_with_references(model):
    schema = {
        "type": "object",
        "properties": {"verdict": {"$ref": "#/$defs/Verdict"}},
        "required": ["verdict"],
        "$defs": {"Verdict": Verdict.model_json_schema()},
    }
    reply = await model.complete(ModelRequest(asking("Look up order 12", look_up_order=schema)))
    Verdict.model_validate(reply.message.calls[0].arguments["verdict"])


@pytest.mark.parametrize("tools", [{}, {"check": {"type": "object"}}])
async def test_a_schema_is_enforced_when_no_tool_can_be_called(model, tools):
    history = asking("Is the sky blue?", **tools)
    request = ModelRequest(history, use_tools=not tools, schema=Verdict.model_json_schema())
    Verdict.model_validate_json((await model.complete(request)).message.text)


async def test_a_cut_call_is_not_run(smol):
    model = LocalModel(smol, threads=1, max_tokens=14)
    schema = {"type": "object", "properties": {"formula": {"type": "string"}}}
    reply = await model.complete(ModelRequest(asking("What is 123456 * 654321?", work=schema)))
    assert (reply.stop, reply.message.calls, reply.usage.output_tokens) == ("truncated", (), 14)


async def test_overflow(model):
    with pytest.raises(ContextOverflowError):
        await model.complete(ModelRequest(asking("word " * model.context_window)))


async def test_reopening_reuses_the_server(model):
    async with model:
        first = model.server
    start = time.perf_counter()
    async with model:
        assert model.server is first
    assert time.perf_counter() - start < 0.5


async def test_the_server_is_on_loopback_and_needs_its_key(model):
    async with model, httpx.AsyncClient(trust_env=False) as client:
        assert model.server.url.startswith("http://127.0.0.1:")
        body = {"messages": [{"role": "user", "content": "Hi"}], "max_tokens": 1}
        response = await client.post(f"{model.server.url}/v1/chat/completions", json=body)
    assert response.status_code == 401
    assert model.server.key not in repr(model.server)
