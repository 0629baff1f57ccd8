"""Recorded exchanges with real providers."""

import json
import random
from pathlib import Path

import pytest
from model_helpers import answer_calls, ask, read, split

from fourfold.errors import ContextOverflowError, ModelError
from fourfold.history import AssistantMessage
from fourfold.models.anthropic_codec import AnthropicEncoder
from fourfold.models.chat_codec import ChatEncoder
from fourfold.testing.rules import check_anthropic, check_chat

WIRE = Path(__file__).resolve().parents[2].parent / "shared" / "data" / "wire"
ABSENT = pytest.param(None, None, None, marks=pytest.mark.skip(reason="no ../shared/data/wire"))


def exchanges():
    for file in sorted(WIRE.glob("*.json")):
        recording = json.loads(file.read_text(encoding="utf-8"))
        for number, exchange in enumerate(recording["exchanges"]):
            yield pytest.param(file.stem, recording["api"], exchange, id=f"{file.stem}-{number}")


@pytest.mark.parametrize(("name", "api", "exchange"), list(exchanges()) or [ABSENT])
def test_reads_as_expected_however_it_is_split(name, api, exchange):
    body, expected = exchange["body"].encode(), exchange["expected"]
    rng = random.Random(name)
    for pieces in (0, 5, len(body) // 7):
        chunks, request = split(body, rng.choices(range(len(body)), k=pieces)), ask()
        response = (api, chunks, request, exchange["status"], exchange["content_type"])
        if expected["outcome"] == "error":
            with pytest.raises(ModelError) as raised:
                read(*response)
            limited = exchange["status"] == 429
            assert raised.value.retryable == limited
            overflow = "context_length" in name and not limited
            assert isinstance(raised.value, ContextOverflowError) == overflow
            continue
        reply = read(*response)
        assert reply.stop == expected["outcome"]
        assert reply.message.text == expected["text"] == "".join(request.listener.pieces)
        calls = [{"name": c.name, "arguments": c.arguments} for c in reply.message.calls]
        assert calls == expected["calls"]
        assert reply.usage.input_tokens == expected["input_tokens"]
        assert reply.usage.output_tokens == expected["output_tokens"]

        stored = AssistantMessage.model_validate_json(reply.message.model_dump_json())
        answer_calls(request.history, stored)
        own = {"anthropic": "elsewhere", "openai": "elsewhere", api: "here"}
        claude = AnthropicEncoder({"max_tokens": 1}, own["anthropic"], enforce_schema=False)
        chat = ChatEncoder({"model": "m"}, own["openai"], enforce_schema=False)
        to_claude, to_chat = claude.encode(request).decode(), chat.encode(request).decode()
        check_anthropic(json.loads(to_claude), thinking=False)
        check_chat(json.loads(to_chat))
        for signature in expected["must_echo"]:
            assert signature in to_claude and signature not in to_chat
