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
from fourfold.models.responses_codec import ResponsesEncoder
from fourfold.testing.rules import check_anthropic, check_chat, check_responses

DATA = Path(__file__).resolve().parents[2].parent / "shared" / "data"
ABSENT = pytest.param(None, None, None, marks=pytest.mark.skip(reason="no ../shared/data"))
DIALECTS = {
    "anthropic": (AnthropicEncoder, lambda request: check_anthropic(request, thinking=False)),
    "openai": (ChatEncoder, check_chat),
    "responses": (ResponsesEncoder, check_responses),
}
GEMINIS_BILLED_OUTPUT = (74, 34)  # Its recording leaves out the thinking.


def exchanges():
    for file in sorted([*DATA.glob("wire/*.json"), *DATA.glob("responses/*.json")]):
        recording = json.loads(file.read_text(encoding="utf-8"))
        for number, exchange in enumerate(recording["exchanges"]):
            if file.stem == "gemini__compatible_api_with_tool_calls_without_id":
                exchange["expected"]["output_tokens"] = GEMINIS_BILLED_OUTPUT[number]
            if "tool_use_failed" in exchange["body"]:  # The model's slip, and no error of ours.
                nothing = {"text": "", "calls": [], "input_tokens": 0, "output_tokens": 0}
                exchange["expected"] = {"outcome": "invalid", "must_echo": [], **nothing}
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
            assert raised.value.retryable == (limited or "failed_in_stream" in name)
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
        for dialect, (encoder, check) in DIALECTS.items():
            origin = "here" if dialect == api else dialect
            fields = {"max_tokens": 1} if dialect == "anthropic" else {"model": "m"}
            sent = encoder(fields, origin, enforce_schema=False).encode(request).decode()
            check(json.loads(sent))
            assert all((signed in sent) == (dialect == api) for signed in expected["must_echo"])
