"""`history=` in the forms that people keep their messages in."""

import json

import pytest
from anthropic.types import TextBlock, ToolUseBlock

from fourfold import Agent, ConfigurationError, Media
from fourfold.testing import ScriptedModel, ScriptedServer

PNG = Media(media_type="image/png", data="AAAA")
URL = "data:image/png;base64,AAAA"
IMAGE = {"type": "image", "source": {"type": "base64", "media_type": "image/png", "data": "AAAA"}}
FUNCTION = {"name": "count", "arguments": '{"item": "tea"}'}
ASKED, SPOKEN = {"type": "text", "text": "How many?"}, {"role": "assistant", "content": "Seven."}
FORMS = {
    "chat": [
        {"role": "user", "content": [ASKED, {"type": "image_url", "image_url": {"url": URL}}]},
        {
            "role": "assistant",
            "content": "I look.",
            "tool_calls": [{"id": i, "function": FUNCTION} for i in "ab"],
        },
        *[{"role": "tool", "tool_call_id": i, "content": i} for i in "ba"],
        SPOKEN,
    ],
    "anthropic": [
        {"role": "user", "content": [IMAGE, ASKED]},
        {
            "role": "assistant",
            "content": [
                {"type": "thinking", "thinking": "Hm.", "signature": "s"},
                TextBlock(type="text", text="I look."),
                *[
                    ToolUseBlock(type="tool_use", id=i, name="count", input={"item": "tea"})
                    for i in "ab"
                ],
            ],
        },
        {
            "role": "user",
            "content": [{"type": "tool_result", "tool_use_id": i, "content": i} for i in "ab"],
        },
        SPOKEN,
    ],
    "responses": [
        {
            "role": "user",
            "content": [ASKED | {"type": "input_text"}, {"type": "input_image", "image_url": URL}],
        },
        {"type": "reasoning", "summary": [], "encrypted_content": "x"},
        {
            "type": "message",
            "role": "assistant",
            "content": [{"type": "output_text", "text": "I look."}],
        },
        *[{"type": "function_call", "call_id": i, **FUNCTION} for i in "ab"],
        *[{"type": "function_call_output", "call_id": i, "output": i} for i in "ab"],
        SPOKEN,
    ],
}


async def kept(history):
    async with ScriptedServer("ok") as server:
        agent = Agent(server.anthropic())
        await agent.run("Go on.", conversation="c", history=history)
    return (await agent.history("c"))[:-2]


@pytest.mark.parametrize("form", FORMS)
async def test_each_form_gives_the_same_messages_which_survive_json(form):
    asked, said, results, spoken = messages = await kept(FORMS[form])
    assert (asked.text, asked.media) == ("How many?", (PNG,))
    assert (said.text, spoken.text) == ("I look.", "Seven.")
    assert [(made.name, made.arguments) for made in said.calls] == [("count", {"item": "tea"})] * 2
    assert [result.text for result in results.results] == ["a", "b"]
    assert await kept([json.loads(message.model_dump_json()) for message in messages]) == messages


async def test_a_result_keeps_its_image_and_its_error_and_the_words_beside_it():
    use = {"type": "tool_use", "id": "a", "name": "look", "input": {}}
    failed = {"type": "tool_result", "tool_use_id": "b", "content": "No.", "is_error": True}
    seen = {"type": "tool_result", "tool_use_id": "a", "content": [IMAGE]}
    _, _, results, words, _ = await kept(
        [
            {"role": "user", "content": "Look."},
            {"role": "assistant", "content": [use, use | {"id": "b"}]},
            {"role": "user", "content": [seen, failed, ASKED]},
            SPOKEN,
        ]
    )
    assert [(r.media, r.is_error) for r in results.results] == [((PNG,), False), ((), True)]
    assert words.text == "How many?"


@pytest.mark.parametrize(
    ("part", "problem"),
    [
        ({"type": "input_audio"}, "'input_audio' cannot be sent"),
        ({"type": "input_file", "file_id": "f"}, "give its data or a URL"),
        ({"type": "image_url", "image_url": "data:image/bmp;base64,AA"}, "image/png"),
    ],
)
async def test_a_part_that_cannot_be_sent_is_named_and_not_dropped(part, problem):
    with pytest.raises(ConfigurationError, match=rf"history\[0\].*{problem}"):
        await Agent(ScriptedModel()).run("go", history=[{"role": "user", "content": [part]}])
