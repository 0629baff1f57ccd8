"""Fuzzes the parsers with atheris: `python tests/fuzz.py [SECONDS_PER_TARGET [TARGET ...]]`.

A target takes bytes, and raises if a property does not hold. An input that fails is saved in the
temporary folder; keep it as a test in test_fuzz_findings.py.
"""

import itertools
import json
import random
import subprocess
import sys
import tempfile
from contextlib import nullcontext, suppress
from pathlib import Path
from typing import Any

import pytest
from jsonschema import Draft202012Validator
from pydantic import BaseModel
from pydantic_core import from_json

if __name__ == "__main__":
    import atheris

with atheris.instrument_imports(["fourfold"]) if __name__ == "__main__" else nullcontext():
    from fourfold import ConfigurationError, ModelError
    from fourfold.history import AssistantMessage, History, ToolSpec, ToolSpecs
    from fourfold.messages import PlanDraft
    from fourfold.models import Prices, TextProtocol
    from fourfold.models.anthropic_codec import AnthropicEncoder, AnthropicReader
    from fourfold.models.base import Listener, Model, ModelRequest, Reply, Usage
    from fourfold.models.calls import accept_calls
    from fourfold.models.chat_codec import ChatEncoder, ChatReader
    from fourfold.models.prices import Tariff
    from fourfold.models.reading import Reading
    from fourfold.models.responses_codec import ResponsesEncoder, ResponsesReader
    from fourfold.plans import checked, order, read_plan
    from fourfold.runtime.output_type import OutputType
    from fourfold.runtime.turns.records import imported
    from fourfold.service.declared.parameters import fill_setting
    from fourfold.support.values import canonical
    from fourfold.templates import fill, fill_json, strict_json
    from fourfold.testing import call
    from fourfold.testing.streams import (
        Speech,
        anthropic_events,
        chat_events,
        frame,
        responses_events,
    )
    from fourfold.tools import Tool, tool
    from fourfold.tools.dialects import is_everyday
    from fourfold.tools.toolbox import Toolbox


def add(a: int, b: int) -> int:
    """Add two numbers."""
    return a + b


TOOLS = Toolbox([tool(add)])
SPECS = ToolSpecs([ToolSpec(name="add", description="", parameters={"type": "object"})])
TARIFF = Tariff("model", "http://127.0.0.1", Prices(input=1, output=1))


class Line(BaseModel):
    item: str
    count: int = 1


class Nothing(BaseModel):
    reason: str = ""


def order_lines(lines: list[Line], rush: bool = False, note: str | list[int] | None = None): ...


ORDERS = [
    tool(order_lines),
    Tool(name="order", parameters=tool(order_lines).parameters, fn=lambda **given: given),
]
UNION = OutputType(Line | Nothing)
OUTPUTS = [UNION, *[OutputType(kind) for kind in (dict[str, Any], list[int], str)]]


class Heard(Listener):
    def __init__(self):
        self.pieces = []

    def text(self, piece):
        assert isinstance(piece, str)
        self.pieces.append(piece)

    def reasoning(self, piece):
        assert isinstance(piece, str)

    def discard(self):
        self.pieces.clear()


def split(whole):
    """Pieces whose sizes depend only on the input, so that a failure can be repeated."""
    sizes, start = random.Random(len(whole)), 0
    while start < len(whole):
        end = start + sizes.choice((1, 1, 2, 7, 90))
        yield whole[start:end]
        start = end


def assert_reads_back(value):
    stored = value.model_dump_json()
    assert type(value).model_validate_json(stored).model_dump_json() == stored


def read(reader_type, pieces):
    """The reply, or None for a `ModelError`. What does not open with { is a stream."""
    heard = Heard()
    reader = reader_type(ModelRequest(History(), listener=heard), "origin", TARIFF)
    streamed = not b"".join(pieces).startswith(b"{")
    reader.start(200, {"content-type": "text/event-stream" if streamed else "application/json"})
    try:
        any(map(reader.feed, pieces))
        return reader.finish()
    except ModelError:
        return None


def check_dialect(reader_type, encoder_type, data):
    reply = read(reader_type, [data])
    assert repr(reply) == repr(read(reader_type, list(split(data))))
    if reply:
        assert bool(reply.message.calls) == (reply.stop == "tool_calls")
        assert all(isinstance(t, str) for t in (reply.problem, reply.finish_reason))
        assert all(0 <= count < 2**63 for count in reply.usage.model_dump().values() if count)
        assert_reads_back(reply.message)
        encoder = encoder_type({"model": "model"}, "origin", enforce_schema=False)
        json.loads(encoder.encode(ModelRequest(History([reply.message]))))


def anthropic(data):
    check_dialect(AnthropicReader, AnthropicEncoder, data)


def chat(data):
    check_dialect(ChatReader, ChatEncoder, data)


def responses(data):
    check_dialect(ResponsesReader, ResponsesEncoder, data)


def read_text(pieces, schema=None):
    """The reply that a text amounts to. Its listener must be left with the same text."""
    heard = Heard()
    reading = Reading(ModelRequest(History(tools=SPECS), schema=schema, listener=heard))
    for piece in pieces:
        reading.request.listener.text(piece)
    reply = reading.of(Reply(AssistantMessage(text="".join(pieces)), "answer", Usage()))
    assert "".join(heard.pieces) == reply.message.text
    return reply


def untagged(pieces):
    reply = read_text(pieces)
    return reply.message.text, reply.reasoning


class Speaker(Model):
    def __init__(self, pieces):
        self.pieces = pieces

    async def complete(self, request):
        for piece in self.pieces:
            request.listener.text(piece)
        return Reply(AssistantMessage(text="".join(self.pieces)), "answer", Usage())


def converse(pieces):
    """The text protocol's reply, and what it streamed. Nothing waits, so it needs no loop."""
    heard = Heard()
    request = ModelRequest(History(tools=SPECS), listener=heard)
    try:
        TextProtocol(Speaker(pieces)).complete(request).send(None)
    except StopIteration as end:
        return end.value, "".join(heard.pieces)


def text_protocol(data):
    text = data.decode(errors="replace")
    assert untagged([text]) == untagged(list(split(text)))
    for pieces in [text], list(split(text)):
        reply, streamed = converse(pieces)
        assert_reads_back(reply.message)
        assert streamed == (reply.message.text if reply.stop == "answer" else "")


def reading(data):
    text = data.decode(errors="replace")
    for schema in None, UNION.schema:
        reply = read_text([text], schema)
        assert repr(reply) == repr(read_text(list(split(text)), schema))
        assert reply.message.text in text and not reply.message.calls
        assert bool(reply.problem) == (reply.stop == "invalid")
        assert_reads_back(reply.message)


def arguments(data):
    raw = [("id", "order", data.decode(errors="replace"))]
    calls, _, problem = accept_calls(raw, "tool_calls", ModelRequest(History()), has_text=False)
    assert bool(calls) != bool(problem.encode())
    for made, each in itertools.product(calls, ORDERS):
        plain = each.plain(made.arguments)
        assert_reads_back(made.but(arguments=plain))
        try:
            each.validate(made.arguments)
        except ValueError:
            with pytest.raises(ValueError):
                each.validate(plain)
        else:
            assert each.meaning(plain) == each.meaning(made.arguments)
            assert each.plain(plain) is plain


def loaded(data):
    with suppress(ValueError):
        return from_json(data, allow_inf_nan=False)


def schemas(data):
    with suppress(ConfigurationError):
        made = Tool(name="made", parameters=loaded(data), fn=lambda **given: given)
        if is_everyday(made.shown_parameters):  # Then nothing else has checked it.
            Draft202012Validator.check_schema(made.shown_parameters)
        made.meaning(made.plain({"a": "[1]", "b": None, "c": {"a": "1"}}))


def records(data):
    if isinstance(given := loaded(data), list):
        with suppress(ConfigurationError):
            history = History(messages := imported(given))
            assert imported([json.loads(m.model_dump_json()) for m in messages]) == messages
            for encoder in AnthropicEncoder, ChatEncoder:
                json.loads(
                    encoder({"n": 1}, "", enforce_schema=False).encode(ModelRequest(history))
                )


def plans(data):
    text = data.decode(errors="replace")
    for output in OUTPUTS:
        try:
            answer = output.parse(text)
        except ValueError as error:
            str(error).encode()
        else:
            assert canonical(output.parse(canonical(answer))) == canonical(answer)
    try:
        steps = read_plan(text)
        remaining = checked(steps, {}, TOOLS)
    except ValueError as error:
        assert_reads_back(PlanDraft(problem=str(error)))
        return
    assert_reads_back(PlanDraft(steps=steps))
    sorter, reached = order(remaining, ()), []
    while ready := sorter.get_ready():
        reached += ready
        sorter.done(*ready)
    assert sorted(reached) == sorted(step.step_id for step in steps)


def templates(data):
    template, _, value = data.decode(errors="replace").partition("|")
    asked, asked_plainly = [], []
    with suppress(ValueError):
        filled = fill_setting(template, lambda name: asked.append(name) or value)
        json.dumps(filled, ensure_ascii=False, allow_nan=False).encode()
    with suppress(ValueError):
        fill_setting(template, lambda name: asked_plainly.append(name) or "plain")
    assert asked == asked_plainly  # No value is expanded.
    assert fill(["${a}", "<${a}>"], lambda _: value) == [value, f"<{value}>"]
    assert fill_json('{"a": "<${a}>"}', lambda _: value) == {"a": f"<{value}>"}
    try:
        shaped = fill_json('[${a}, "end"]', lambda _: value)
    except ValueError as error:
        assert "nested" in str(error)
    else:
        assert shaped[1:] == ["end"]
        assert shaped[0] == value or shaped[0] == strict_json(value)


def streams(events):
    for text, calls in ("<think>a</think> Hi é", []), ("So", [call("add", a=1), call("add")]):
        speech = Speech({"model": "model", "messages": []}, 1, "Hm", text, calls, 9)
        stream = b"".join(frame(event) for event, _ in events(speech)).decode()
        yield from (stream, stream.replace("\n", "\r\n"))
    yield 'data: {"type":"error","error":{"type":"overloaded_error","message":"x","code":529}}\n\n'


SEEDS = {
    anthropic: [
        *streams(anthropic_events),
        '{"content":[{"type":"thinking","thinking":"t","signature":"s"},{"type":"text","text":"a",'
        '"citations":[{}]},{"type":"server_tool_use","id":"s","input":{}},{"type":"tool_use",'
        '"id":"i","name":"add","input":{"a":1}}],"stop_reason":"tool_use","usage":'
        '{"input_tokens":1,"cache_read_input_tokens":2,"output_tokens":3}}',
        '{"content":[],"stop_reason":"refusal","stop_details":{"category":"c"}}',
    ],
    chat: [
        *streams(chat_events),
        '{"choices":[{"finish_reason":"stop","message":{"content":[{"type":"text","text":"a"},'
        '{"type":"thinking","thinking":"t"}],"reasoning_details":[{"index":0,"text":"r"}],'
        '"tool_calls":[{"id":"i","extra":{"s":1},"function":{"name":"add","arguments":{}}}]}}],'
        '"usage":{"prompt_tokens":3,"prompt_tokens_details":{"cached_tokens":1}}}',
        '{"choices":[{"finish_reason":"length","message":{"refusal":"no"}}]}',
    ],
    responses: [
        *streams(responses_events),
        '{"status":"completed","output":[{"type":"reasoning","id":"r","summary":[],"content":'
        '[{"text":"t"}]},{"type":"message","phase":"commentary","content":[{"type":"output_text",'
        '"text":"a"}]},{"type":"web_search_call"},{"type":"function_call","call_id":"i","name":'
        '"add","namespace":"n","arguments":"{}"}],"usage":{"input_tokens":3,"output_tokens":1,'
        '"input_tokens_details":{"cached_tokens":1},"output_tokens_details":{}}}',
        '{"status":"incomplete","incomplete_details":{"reason":"content_filter"},"output":[{"type":'
        '"reasoning","id":"r"},{"type":"message","content":[{"type":"refusal","refusal":"no"}]}]}',
        'data: {"type":"response.output_text.delta","delta":"a"}\n\n'
        'data: {"type":"response.failed",'
        '"response":{"error":{"code":"bio_policy","message":"m","failed_generation":"g"}}}\n\n',
    ],
    text_protocol: [
        'Thought: a\nAction: add\nAction Input: ```json\n{"a": [1]}\n```\nObservation: 2',
        "<think> a </think>\n**Thought:** b\n**Final Answer:** c \n\nAction: d\n Observation 2: e",
        "Final Answer:\n\n a\r\nobserve \n**Observation**: b",
    ],
    reading: [
        "<think>\nAfter `</think>` I say\n</think>\n[THINK]a[/THINK] b",
        'a.</think>{"answer": {"item": "tea"}}',
        'So:\n```json\n{"name": "add", "arguments": {"a": 1}}\n```',
        "> <tool_call>add\n<function=add>\n[add(a=1)]\nAction: add\nAction Input: {}",
    ],
    arguments: [
        '{"lines": "[{\\"item\\": \\"a\\", \\"count\\": null}]", "rush": "true", "note": "[1]"}',
        '{}{"lines": [{"item": "a\nb", "count": "2"},], "rush": null, "note": [1.0]}',
    ],
    schemas: [
        '{"type":"dict","required":["a"],"properties":{"a":{"type":"list","items":{"type":"int",'
        '"minimum":"1"},"required":true},"b":{"type":"string","nullable":true,"enum":["x"],'
        '"pattern":"a"},"c":{"anyOf":[{"$ref":"#"},{"$ref":"#/$defs/d"}]}},"$defs":{"d":{}}}',
        '{"type":"object","required":["a"],"properties":{"a":{"type":"array","items":{"enum":[1]},'
        '"minItems":1,"description":"d"},"c":{"anyOf":[{"additionalProperties":false}]}}}',
    ],
    records: [
        '[{"role":"user","content":[{"type":"text","text":"a"},{"type":"image_url","image_url":'
        '{"url":"data:image/png;base64,AA"}}]},{"role":"assistant","content":[{"type":"tool_use",'
        '"id":"a","name":"f","input":{}}]},{"role":"user","content":[{"type":"tool_result",'
        '"tool_use_id":"a","content":"r","is_error":true}]}]',
        '[{"type":"function_call","call_id":"a","name":"f","arguments":"{}"},{"type":'
        '"function_call_output","call_id":"a","output":"r"},{"role":"assistant","text":"a"},'
        '{"role":"assistant","tool_calls":[{"id":"b","function":{"name":"f","arguments":"{}"}}]}]',
    ],
    plans: [
        '{"item": "tea", "count": null} [1]\n```json\n{"item": "tea", "reason": "a",}\n```',
        'See ["a"].\n```json\n["look", "say ${steps.1.output.a[0]}"]\n```',
        '{"steps":[{"id":1,"action":"add","arguments":{"a":1,"b":2.0}},{"step_id":"b","action":'
        '"add","params":{"a":"${steps.1.output}","b":"\\ud83d\\ude00"},"depends_on":[1]}]}',
        "[1, 2] {broken: [3]}",
    ],
    templates: [
        '{"q": "a \\" ${parameters.q}", "n": ${n:-3}, "k": ["$${x}"]}|", "x": "${other}',
        'Hi ${a}, $${b} ${c:-d}|{"a": [1.5e3, "\\ud83d\\ude00", null]}',
    ],
}
TARGETS = {target.__name__: target for target in SEEDS}
# Changing bytes seldom turns a JSON value into one of another type, so `mutate` does that.
ODD_VALUES = [
    *(b"null", b"true", b"-1", b"1.5", b"1e999", b"NaN", b"9" * 400, b'""', b'"a"', b'"\\ud800"'),
    *(b"[]", b"[1]", b'["a"]', b"{}", b'{"a":1}', b"[" * 60 + b"]" * 60, b"[" * 198 + b"]" * 198),
]


def mutate(data, max_size, seed):
    choices = random.Random(seed)
    if choices.random() < 0.5:
        text = data.decode("latin-1")
        start = text.find('":', choices.randrange(len(text) + 1)) + 2
        start += text[start : start + 1] == " "
        with suppress(RecursionError, ValueError):
            end = json.JSONDecoder().raw_decode(text, start)[1]
            return (data[:start] + choices.choice(ODD_VALUES) + data[end:])[:max_size]
    return atheris.Mutate(data, max_size)


def main(seconds="60", *names):
    names = names or list(TARGETS)
    if not seconds.isdigit() or not int(seconds) or set(names) - TARGETS.keys():
        sys.exit(f"usage: fuzz.py [SECONDS_PER_TARGET [{' | '.join(TARGETS)} ...]]")
    failed = []
    for name in names:
        with tempfile.TemporaryDirectory() as corpus:
            for number, seed in enumerate(SEEDS[TARGETS[name]]):
                Path(corpus, str(number)).write_bytes(seed.encode())
            flags = [
                *(f"-max_total_time={seconds}", "-timeout=10", "-max_len=4096", "-verbosity=0"),
                *("-print_final_stats=1", f"-artifact_prefix={tempfile.gettempdir()}/{name}-"),
            ]
            # libFuzzer ends its process, so each target gets one of its own.
            if subprocess.call([sys.executable, __file__, "--child", name, corpus, *flags]):
                failed.append(name)
    if failed:
        sys.exit(f"Failed: {', '.join(failed)}")
    print(f"Clean: {', '.join(names)}")


if __name__ == "__main__":
    if sys.argv[1:2] == ["--child"]:
        atheris.Setup([__file__, *sys.argv[3:]], TARGETS[sys.argv[2]], custom_mutator=mutate)
        atheris.Fuzz()
    main(*sys.argv[1:])
