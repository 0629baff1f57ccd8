"""What a reply amounts to: leaked reasoning, calls written as text, and calls that got lost."""

import json

import pytest
from model_helpers import ask, chat_stream, claude_reply, fragment, read, sse, streamed
from pydantic import BaseModel

from fourfold import Agent, TextDelta, TextDiscarded, tool
from fourfold.models import TextProtocol
from fourfold.testing import ScriptedServer, call

ANSWER = "There are 7."
CALL = '{"name": "add", "arguments": {"a": 1}}'


def heard(text, *before, finish="stop", **options):
    """The reply for a text, which is the same in every dialect and however it is split."""
    replies = []
    for size in 1, 3, len(text):
        pieces = [{"content": text[i : i + size]} for i in range(0, len(text), size)]
        request = ask(**options)
        replies.append(read("openai", [chat_stream(*before, *pieces, finish=finish)], request))
        assert "".join(request.listener.pieces) == replies[-1].message.text
    if not before and finish == "stop":
        body = json.dumps(claude_reply("end_turn", {"type": "text", "text": text})).encode()
        replies.append(read("anthropic", [body], ask(**options), content_type="application/json"))
    assert len({(r.stop, r.message.text, r.reasoning, r.problem) for r in replies}) == 1
    return replies[0]


@pytest.mark.parametrize(
    "leak",
    [
        "9 less 2.\n</think>\n\n",
        "9 less 2.</think>",
        "9 less 2. </think> ",
        "<thinking>\n9 less 2.\n</thinking>\n\n",
        "[THINK]9 less 2.[/THINK]",
        "◁think▷9 less 2.◁/think▷",
        "<|channel>thought\n9 less 2.<channel|>",
        "<|channel|>analysis<|message|>9 less 2.<|end|>"
        "<|start|>assistant<|channel|>final<|message|>",
        "<reasoning>9 less 2.</reasoning>",
        "<think>\nAfter `</think>` I give the count: 9 less 2.\n</think>\n\n",
        "<think>\nAfter </think> I give the count: 9 less 2.\n</think>\n\n",
        "<think>\nA stray ` and ```\n9 less 2.</think>",
        "<think></think>\n<think>9 less 2.</think>\n</think>\n",
    ],
)
def test_reasoning_before_the_answer_is_no_part_of_it(leak):
    reply = heard(leak + ANSWER)
    assert (reply.stop, reply.message.text) == ("answer", ANSWER)
    assert "9 less 2." in reply.reasoning


@pytest.mark.parametrize(
    "answer",
    [
        "Split the reply at `</think>` and keep the rest.",
        "Split the reply at </think> and keep the rest.",
        'The tag is "</think>"\nand it ends the section.',
        "It ends like this:\n```\nnotes\n</think>\n```\nRemove that.",
        "It looks like this:\n<think>\nnotes\n</think>\nRemove that.",
        '{"log": "notes.</think>done"}',
        "<thinker> is no tag.",
        "<th",
        f"A call looks like this:\n```\n<tool_call>{CALL}</tool_call>\n```\nThe server parses it.",
        f"The page said:\n> <tool_call>{CALL}</tool_call>",
        f"Write `{CALL}`",
        "Qwen puts calls between <tool_call> and </tool_call>, and Mistral after [TOOL_CALLS] too.",
        '{"name": "tea", "arguments": {"for": "cheap"}}',
        '{"name": "add", "description": "Add.", "parameters": {}}',
        "I used add(a=1) for this.",
        "add(a=1) gave 7.",
        "Like so:\n```python\nimport sums\nadd(a=1)\n```",
    ],
)
def test_an_answer_that_only_mentions_markup_is_kept_whole(answer):
    reply = heard(answer)
    assert (reply.stop, reply.message.text, reply.reasoning) == ("answer", answer, "")


@pytest.mark.parametrize("answer", ["<think> and </think> are tags.", "<think> opens it."])
def test_once_reasoning_has_come_apart_an_answer_may_begin_by_naming_the_tag(answer):
    apart = {"reasoning_content": "Hm."}
    assert heard(answer, apart).message.text == answer
    assert heard(f"<think>\nHm.\n</think>\n{ANSWER}", apart).message.text == ANSWER


def test_a_reasoning_section_that_the_prompt_asks_for_is_part_of_the_answer():
    text = f"<reasoning>9 less 2.</reasoning>{ANSWER}"
    request = ask("Explain in <reasoning> tags.")
    assert read("openai", [chat_stream({"content": text})], request).message.text == text
    assert "".join(request.listener.pieces) == text


def test_half_a_thought_is_no_answer_but_may_lead_to_a_call():
    reply = heard("<think>\nSo far I have")
    assert (reply.stop, reply.message.text) == ("invalid", "")
    assert "reasoning" in reply.problem
    reply = read("openai", [chat_stream({"content": "<think>I add"}, fragment("{}", "add"))])
    assert (reply.stop, reply.message.text, reply.reasoning) == ("tool_calls", "", "I add")


@pytest.mark.parametrize(
    "text",
    [
        f"<tool_call>\n{CALL}\n</tool_call>",
        '<tool_call>{"name": "no_such_tool", "argum',
        f"<tool_call>{CALL}</tool_call>\n<tool_response>40</tool_response>\nThere are 40.",
        f"Let me check: <tool_call>{CALL}</tool_call>",
        "<tool_call>add\n<arg_key>a</arg_key><arg_value>1</arg_value></tool_call>",
        "I will look.\n\n<function=add>\n<parameter=a>\n1\n</parameter>\n</function>",
        '<function_calls>\n<invoke name="add">\n</invoke>\n</function_calls>',
        '<\uff5cDSML\uff5cinvoke name="add">',
        "<\uff5ctool▁calls▁begin\uff5c><\uff5ctool▁call▁begin\uff5c>add",
        "<|tool_calls_section_begin|><|tool_call_begin|>functions.add:0",
        "<|tool_call>call:add{a:1}<tool_call|>",
        '<|channel|>commentary to=functions.add<|message|>{"a": 1}',
        f"[TOOL_CALLS][{CALL}]",
        '[TOOL_CALLS]add[ARGS]{"a": 1}',
        CALL,
        f"[\n  {CALL}\n]",
        f"I will add.\n{CALL}\nThat gives 40.",
        f"```json\n{CALL}\n```",
        '{"type": "function", "function": {"name": "add", "arguments": "{}"}}',
        '{"arguments": {"a": 1}, "name": "add"}',
        "{'name': 'add', 'parameters': {'a': 1}}",
        "[add(a=1)]",
        "add()",
        'functions.add({"a": 1})',
        "```tool_code\nprint(default_api.add(a=1))\n```",
        'Thought: I add.\nAction: add\nAction Input: {"a": 1}',
    ],
)
@pytest.mark.parametrize("use_tools", [True, False])
def test_a_call_written_as_text_is_neither_run_nor_an_answer(text, use_tools):
    reply = heard(text, use_tools=use_tools)
    assert (reply.stop, reply.message.calls) == ("invalid", ())
    assert "written as text" in reply.problem


@pytest.mark.parametrize("finish", ["tool_calls", "function_call", "MALFORMED_FUNCTION_CALL"])
def test_the_words_before_a_call_that_the_server_lost_are_no_answer(finish):
    assert heard("I will look.", finish=finish).stop == "invalid"


@pytest.fixture
def got():
    return []


@pytest.fixture
def add(got):
    @tool(effect="write")
    def add(a: int) -> None:
        got.append(a)

    return add


@pytest.mark.parametrize(
    "text", [f"Like this:\n```json\n{CALL}\n```", f"Send <tool_call>{CALL}</tool_call> to add."]
)
async def test_the_model_says_whether_it_meant_a_call_or_an_example(text, add, got):
    async with ScriptedServer(text, text, text, call("add", a=1), ANSWER) as server:
        agent = Agent(server.chat(), tools=[add])
        assert ((await agent.run("Show me.")).output, got) == (text, [])
        assert ((await agent.run("Add.")).output, got) == (ANSWER, [1])


async def test_a_model_that_can_only_write_its_calls_fails_the_run(add, got):
    async with ScriptedServer(lambda _: CALL) as server:
        result = await Agent(server.chat(), tools=[add]).run("Add.")
    assert (result.reason, result.usage.requests, got) == ("invalid_output", 3, [])


async def test_writing_a_call_can_be_the_task(add):
    class Route(BaseModel):
        name: str
        arguments: dict

    async with ScriptedServer(lambda _: CALL) as server:
        assert (await Agent(server.chat()).run("Go.")).output == CALL
        routed = await Agent(server.chat(), tools=[add], output_type=Route).run("Go.")
    assert routed.output.name == "add"


@pytest.mark.parametrize("wrap", [lambda model: model, TextProtocol])
async def test_a_stream_takes_back_what_turns_out_to_be_reasoning(wrap, add):
    mark = "Final Answer: " * (wrap is TextProtocol)
    pieces = f"{mark}9, or", " less.\n</th", f"ink>\n{mark}", ANSWER
    body, text = chat_stream(*[{"content": piece} for piece in pieces]), ""
    async with (
        ScriptedServer(streamed(body)) as server,
        Agent(wrap(server.chat()), tools=[add]).stream("How many?") as run,
    ):
        async for event in run:
            if isinstance(event, TextDelta):
                text += event.text
            elif isinstance(event, TextDiscarded):
                text = text[: -event.length]
    assert text == run.result.output == ANSWER


@pytest.mark.parametrize(
    "names", [("a", "dd"), ("a", "ad", "add"), ("functions.add",), ("add<|channel|>commentary",)]
)
def test_a_name_in_pieces_or_with_a_templates_marks_is_the_tools(names):
    pieces = [fragment("", name, index=0) for name in names]
    [made] = read("openai", [chat_stream(*pieces, fragment("{}", index=0))]).message.calls
    assert made.name == "add"


@pytest.mark.parametrize(
    "given",
    [
        '{"a": "x\ny"}',
        '{"a": "x\\ny",}',
        json.dumps('{"a": "x\\ny"}'),
        '{}{"a": "x\\ny"}',
        '{"a": "x\\ny"} {"a": "x\\ny"}',
        '{"a": "x\\ny", "a": "x\\ny"}',
        '```json\n{"a": "x\\ny"}\n```',
    ],
)
def test_arguments_with_one_reading_are_read(given):
    [made] = read("openai", [chat_stream(fragment(given, "add"))]).message.calls
    assert made.arguments == {"a": "x\ny"}


@pytest.mark.parametrize("given", ['{"a": 1}{"a": 2}', '{"a": 1, "a": 2}', '{"a": 1}, "b": 2}'])
def test_arguments_with_two_readings_go_back(given):
    assert read("openai", [chat_stream(fragment(given, "add"))]).stop == "invalid"


def test_a_block_may_open_without_its_empty_text():
    body = sse(
        {"type": "message_start", "message": {"content": []}},
        {"type": "content_block_start", "index": 0, "content_block": {"type": "text"}},
        {"type": "content_block_delta", "index": 0, "delta": {"text": ANSWER}},
        {"type": "message_delta", "delta": {"stop_reason": "end_turn"}},
        {"type": "message_stop"},
    )
    assert read("anthropic", [body]).message.text == ANSWER
