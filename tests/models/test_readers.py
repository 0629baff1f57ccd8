import json

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from model_helpers import ask, chat_stream, claude_reply, fragment, read, split, sse

from fourfold.errors import ModelError
from fourfold.history import ToolCall
from fourfold.models.sse import MAX_EVENT_BYTES, EventSplitter
from fourfold.testing.streams import Speech, anthropic_events, chat_events, frame

quick = settings(max_examples=100, derandomize=True, deadline=None, database=None)
cuts = st.lists(st.integers(0, 5000), max_size=30)
values = st.recursive(
    st.none() | st.booleans() | st.integers(-(2**90), 2**90) | st.text(max_size=8),
    lambda inner: (
        st.lists(inner, max_size=3) | st.dictionaries(st.text(max_size=3), inner, max_size=3)
    ),
    max_leaves=5,
)
arguments = st.dictionaries(st.text(max_size=4), values, max_size=3)
apis = st.sampled_from(["anthropic", "openai"])
THINKING = {"type": "thinking", "thinking": "Hm.", "signature": "sig"}
TEXT = {"type": "text", "text": "Hi"}
USE = {"type": "tool_use", "id": "t", "name": "add", "input": {"a": 2**70}}


def speak(api, text, calls):
    speech = Speech({"model": "m", "messages": []}, 1, "I think.", text, calls, 5)
    events = anthropic_events(speech) if api == "anthropic" else chat_events(speech)
    return b"".join(frame(event) for event, _ in events)


def read_document(api, document):
    return read(api, [json.dumps(document).encode()], content_type="application/json")


@quick
@given(
    apis, st.text(), st.lists(arguments, max_size=3), st.sampled_from(["\n", "\r\n", "\r"]), cuts
)
def test_a_stream_reads_back_as_it_was_written(api, text, calls, newline, cuts):
    body = speak(api, text, [ToolCall(name="add", arguments=given) for given in calls])
    request = ask()
    reply = read(api, split(body.replace(b"\n", newline.encode()), cuts), request)
    assert reply.message.text == text == "".join(request.listener.pieces)
    assert repr([call.arguments for call in reply.message.calls]) == repr(calls)
    assert reply.reasoning == "I think."


@quick
@given(apis, st.integers(0, 5000))
def test_a_stream_that_stops_early_is_never_a_reply(api, length):
    body = speak(api, "one two", [ToolCall(name="add", arguments={"a": 1})])
    end = body.index(b'"message_stop"' if api == "anthropic" else b'"finish_reason": "tool_calls"')
    with pytest.raises(ModelError) as raised:
        read(api, [body[: length % end]])
    assert raised.value.retryable


@quick
@given(apis, st.integers(0, 30), values)
def test_any_wrong_shape_is_a_reply_or_a_model_error(api, position, junk):
    lines = speak(api, "hi", [ToolCall(name="add")]).splitlines()
    events = [json.loads(line[5:]) for line in lines if line.startswith(b"data: {")]
    event = events[position % len(events)]
    event[list(event)[position % len(event)]] = junk
    try:
        reply = read(api, [sse(*events)])
    except ModelError:
        return
    assert isinstance(reply.model, str) and isinstance(reply.response_id, str)
    ask().history.append(reply.message)


@quick
@given(st.text("ab</> \n", max_size=12), st.text("ab<> \n", max_size=12), cuts)
def test_a_leading_think_section_is_reasoning(thought, answer, cuts):
    pieces = split(f"\n<think>{thought}</think>\n{answer}", cuts)
    request = ask()
    reply = read("openai", [chat_stream(*({"content": piece} for piece in pieces))], request)
    assert reply.message.text == answer.lstrip() == "".join(request.listener.pieces)
    assert reply.reasoning == thought == "".join(request.listener.thoughts)


def test_events_may_have_comments_and_several_data_lines():
    assert EventSplitter().feed(b": ping\n\nid: 1\ndata:[1,\ndata:2]\n\n") == [b"[1,\n2]"]


def test_an_endless_event_is_refused():
    splitter = EventSplitter()
    with pytest.raises(ModelError, match="longer than"):
        for _ in range(MAX_EVENT_BYTES // 1024 + 1):
            splitter.feed(b"x" * 1024)


def test_half_a_character_does_not_lose_the_reply():
    assert read("openai", [chat_stream({"content": "a\ud83d"})]).message.text == "a?"


@pytest.mark.parametrize(
    "fragments",
    [
        [('{"a":', "add", "p", 0), ("1}", None, None, 0), ('{"a":2}', "add", "q", 0)],
        [('{"a":', "add", "p", None), ("1}", None, None, None), ('{"a":2}', "add", "q", None)],
        [('{"a":', "add", "p", 0), ('{"a":', "add", "q", 1), ("1}", "", "", 0), ("2}", "", "", 1)],
        [
            ('{"a":', "add", "p", 0),
            ('{"a":', "add", "q", 0),
            ("1}", "", "p", 0),
            ("2}", "", "q", 0),
        ],
        [('{"a":1}', "add", "", 0), ('{"a":2}', "add", "", 0)],
        [('{"a":1}', "add", "p", 1), ('{"a":2}', "add", "p", 2)],
        [
            ('{"a":', "add", "p", 0),
            ("1}", "add", "p", 0),
            ("", "add", "p", 0),
            ({"a": 2}, "add", "q", 1),
        ],
    ],
    ids=["same-index", "no-index", "interleaved", "by-id", "no-ids", "same-id", "repeated-name"],
)
def test_parallel_calls_stay_apart(fragments):
    deltas = [fragment(text, name, id=call_id, index=i) for text, name, call_id, i in fragments]
    calls = read("openai", [chat_stream(*deltas)]).message.calls
    assert [call.arguments for call in calls] == [{"a": 1}, {"a": 2}]
    assert len({call.id for call in calls}) == 2


@pytest.mark.parametrize(
    ("given", "finish", "stop"),
    [
        ('{"path":"a","body":"hel', "length", "truncated"),
        ('{"path":"a","body":"hel', "tool_calls", "truncated"),
        ('{"path":"a"}', "length", "truncated"),
        ("{'path': 'a'}", "tool_calls", "invalid"),
        ('{"a": NaN}', "tool_calls", "invalid"),
        ("[1]", "stop", "invalid"),
    ],
)
def test_a_cut_or_malformed_call_voids_the_turns_calls(given, finish, stop):
    good, bad = fragment("{}", "add", id="p"), fragment(given, "add", id="q")
    reply = read("openai", [chat_stream(good, bad, finish=finish)])
    assert (reply.stop, reply.message.calls, reply.message.native) == (stop, (), None)
    assert ("cut off" in reply.problem) == (stop == "truncated") and reply.problem


def test_calls_are_dropped_when_the_server_ignores_tool_choice():
    body = chat_stream(fragment("{}", "add", id="p"))
    reply = read("openai", [body], ask(use_tools=False))
    assert (reply.stop, reply.message.calls) == ("invalid", ())


@pytest.mark.parametrize(
    ("reason", "stop"),
    [
        ("tool_use", "tool_calls"),
        ("end_turn", "invalid"),
        ("pause_turn", "pause"),
        ("max_tokens", "truncated"),
        ("model_context_window_exceeded", "truncated"),
        ("refusal", "refusal"),
        ("schema_enforcement_failed", "invalid"),
        ("something_new", "refusal"),
    ],
)
def test_only_tool_use_runs_tools(reason, stop):
    reply = read_document("anthropic", claude_reply(reason, THINKING, TEXT, USE))
    assert reply.stop == stop
    runs = reason == "tool_use"
    assert [call.arguments for call in reply.message.calls] == [USE["input"]] * runs
    assert (USE in (reply.message.native or ())) == runs


def test_plain_text_needs_no_native_form_and_no_problem_when_cut():
    reply = read_document("anthropic", claude_reply("max_tokens", TEXT))
    assert (reply.stop, reply.problem, reply.message.native) == ("truncated", "", None)


def test_unfinished_thinking_is_dropped():
    body = sse(
        {"type": "message_start", "message": {"content": [THINKING, TEXT]}},
        {"type": "content_block_start", "index": 2, "content_block": {**THINKING, "signature": ""}},
        {"type": "message_delta", "delta": {"stop_reason": "max_tokens"}},
        {"type": "message_stop"},
    )
    assert read("anthropic", [body]).message.native == [THINKING, TEXT]


def test_a_page_that_is_not_a_reply_is_an_error(dialect):
    with pytest.raises(ModelError, match="Please log in"):
        read(dialect, [b"<html>Please log in</html>"], content_type="text/html")
