"""What fuzz.py and long hostile inputs found in the parsers."""

import json

import fuzz
import pytest

from fourfold import ModelError
from fourfold.history import History
from fourfold.models.base import ModelRequest
from fourfold.plans import read_plan
from fourfold.support.values import json_in
from fourfold.testing import Raw, ScriptedServer
from fourfold.testing.streams import frame

DEEP = json.loads("[" * 150 + "]" * 150)
TEXT = {"type": "text", "text": "Hi"}


def anthropic(**fields):
    return "anthropic", {"content": [TEXT], "stop_reason": "end_turn", **fields}


def chat(usage=None, finish="stop", **fields):
    choice = {"message": {"content": "Hi", **fields}, "finish_reason": finish}
    return "chat", {"choices": [choice], "usage": usage}


async def complete(dialect, body):
    async with (
        ScriptedServer(lambda _: Raw(body=body)) as server,
        getattr(server, dialect)(retries=0) as model,
    ):
        return await model.complete(ModelRequest(History(["Hello"])))


@pytest.mark.parametrize(("dialect", "body"), [anthropic(), chat()])
async def test_the_reply_that_the_next_test_spoils_is_sound(dialect, body):
    assert (await complete(dialect, body)).message.text == "Hi"


@pytest.mark.parametrize(
    ("dialect", "body"),
    [
        anthropic(usage={"input_tokens": -1}),
        anthropic(usage={"input_tokens": 10**400}),
        anthropic(usage={"input_tokens": 10**400, "cache_read_input_tokens": 1.5}),
        anthropic(stop_reason=True),
        anthropic(content=[{**TEXT, "citations": DEEP}]),
        chat(usage={"prompt_tokens": -1}),
        chat(usage={"prompt_tokens": 10**400}),
        chat(finish=True),
        chat(refusal={"a": 1}),
        chat(extra=DEEP),
    ],
)
async def test_a_field_of_the_wrong_type_or_size_is_a_model_error(dialect, body):
    with pytest.raises(ModelError, match="malformed"):
        await complete(dialect, body)


@pytest.mark.parametrize("kind", ["text", "thinking"])
def test_a_listener_hears_only_text(kind):
    fuzz.anthropic(json.dumps({"content": [{"type": kind, kind: True}]}).encode())


@pytest.mark.parametrize("name", fuzz.TARGETS)
def test_the_properties_hold_for_the_seeds(name):
    for seed in fuzz.SEEDS[fuzz.TARGETS[name]]:
        fuzz.TARGETS[name](seed.encode())


# Each of the rest took quadratic time.


def test_brackets_that_never_close_are_read_once():
    assert list(json_in("[1," * 500 + "1," * 500_000 + ' so: {"a": 1}')) == [{"a": 1}]


def test_a_fragment_of_a_broken_array_is_not_the_answer():
    assert list(json_in("[1, [2], oops]")) == []


def test_bare_steps_are_numbered_past_the_ids_that_are_taken():
    named = [{"id": number, "action": "a"} for number in range(5001, 10_001)]
    steps = read_plan(json.dumps(named + ["b"] * 5000))
    assert [step.step_id for step in steps[5000:]] == [str(n) for n in range(10_001, 15_001)]


def test_long_white_space_before_a_think_tag():
    blank = [" " * 20] * 50_000
    assert fuzz.untagged([*blank, "<think>a</think>b"]) == ("b", "a")
    assert fuzz.untagged([*blank, "b"]) == ("".join(blank) + "b", "")


def test_long_white_space_inside_a_final_answer():
    blank = ["\n" * 20] * 50_000
    reply, streamed = fuzz.converse(["Final Answer: a", *blank, "b", " \n"])
    assert streamed == reply.message.text == "a" + "".join(blank) + "b"


def test_many_fragments_that_each_might_start_another_call():
    pieces = ['{"a": "', *["{}"] * 20_000, '"}']
    fragments = [{"function": {"name": "add", "arguments": piece}} for piece in pieces]
    event = {"choices": [{"delta": {"tool_calls": fragments}, "finish_reason": "stop"}]}
    [call] = fuzz.read(fuzz.ChatReader, [frame(event)]).message.calls
    assert call.arguments == {"a": "{}" * 20_000}
