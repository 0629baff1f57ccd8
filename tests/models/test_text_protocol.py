import asyncio

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from model_helpers import answer_calls, ask, split

from fourfold.history import AssistantMessage, History
from fourfold.models import Model, ModelRequest, Reply, TextProtocol, Usage
from fourfold.testing import ScriptedModel, ScriptedServer, Streamed

ACTION = 'Thought: Sum.\nAction: add\nAction Input: {"a": 1}'


class Writer(Model):
    def __init__(self, pieces, stop="answer"):
        self.pieces, self.stop = pieces, stop

    async def complete(self, request):
        for piece in self.pieces:
            request.listener.text(piece)
        return Reply(AssistantMessage(text="".join(self.pieces)), self.stop, Usage())


async def test_a_round_trip_without_native_tools(no_waiting):
    answer = "Thought: Known.\nFinal Answer: It is one."
    turns = (
        f"{ACTION}\nObservation: 99\nFinal Answer: 99",
        Streamed(answer, fault="end", after=6),
        answer,
    )
    async with ScriptedServer(*turns) as server, TextProtocol(server.chat()) as model:
        request = ask()
        first = await model.complete(request)
        assert (first.stop, first.message.text, request.listener.pieces) == (
            "tool_calls",
            "Sum.",
            [],
        )
        answer_calls(request.history, first.message)
        second = await model.complete(request)
    assert (second.message.text, second.reasoning) == ("It is one.", "Known.")
    assert request.listener.pieces == ["It", " is", " one."]
    system, _, action, observation = (m["content"] for m in server.requests[1]["messages"])
    assert "tools" not in server.requests[1] and "- add: Add." in system
    assert action == 'Thought: Sum.\nAction: add\nAction Input: {"a":1}'
    assert observation == "Observation: ok"


@pytest.mark.parametrize(
    ("text", "count"),
    [
        ('**Action:** `add`\n**Action Input**:\n```json\n{"a": 1}\n```', 1),
        (f"{ACTION}\n{ACTION}", 2),
        (f"{ACTION}\nFinal Answer: 99", 1),
        (f"{ACTION} Observation: 99\n{ACTION}", 1),
        (f"{ACTION}\nobservation 1: 99\n{ACTION}", 1),
    ],
)
async def test_actions_are_read_up_to_the_first_invention(text, count):
    reply = await TextProtocol(Writer([text])).complete(ask())
    assert [(c.name, c.arguments) for c in reply.message.calls] == [("add", {"a": 1})] * count
    assert "99" not in reply.message.model_dump_json()


@pytest.mark.parametrize(
    ("text", "ended", "stop"),
    [
        ("It is probably one.", "answer", "invalid"),
        ("Action: add", "answer", "invalid"),
        ("Action: add\nAction Input: a=1", "answer", "invalid"),
        ("Thought: Hm.\nObservation: a=1\nFinal Answer: a=1", "answer", "invalid"),
        ('Action: add\nAction Input: {"a=1', "truncated", "truncated"),
    ],
)
async def test_a_parse_error_goes_back_to_the_model(text, ended, stop):
    request = ask()
    reply = await TextProtocol(Writer([text], ended)).complete(request)
    assert (reply.stop, reply.message.calls, request.listener.pieces) == (stop, (), [])
    assert reply.problem and "a=1" not in reply.message.model_dump_json()


async def test_a_limit_that_cut_only_inventions_does_no_harm():
    reply = await TextProtocol(Writer([f"{ACTION}\nObservation: 9"], "truncated")).complete(ask())
    assert reply.stop == "tool_calls"


async def test_plain_text_is_an_answer_when_no_tool_can_be_used():
    model = TextProtocol(ScriptedModel("Plain.", "Plain.", ACTION))
    for request in (ModelRequest(History(["Hello"])), ask(use_tools=False)):
        reply = await model.complete(request)
        assert (reply.stop, reply.message.text) == ("answer", "Plain.")
    assert (await model.complete(ask(use_tools=False))).stop == "invalid"


PARTS = ["Thought:", "Action: add", "Action Input: {}", "Final Answer:", "**Final Answer:**"]
PARTS += ["Observation:", "**Observation 2**:", "Observ", "\n", "\n", "\n", " ", "*", "word"]


@settings(max_examples=500, derandomize=True, deadline=None, database=None)
@given(st.lists(st.sampled_from(PARTS), max_size=12), st.booleans(), st.lists(st.integers(0, 200)))
def test_exactly_the_final_answer_is_streamed(parts, answering, cuts):
    text, request = "Final Answer:" * answering + "".join(parts), ask()
    reply = asyncio.run(TextProtocol(Writer(split(text, cuts))).complete(request))
    assert "".join(request.listener.pieces) == (
        reply.message.text if reply.stop == "answer" else ""
    )
    assert reply.stop == "answer" or not answering
    assert "\nObservation:" not in reply.message.text
