import json
from contextlib import asynccontextmanager

import httpx
import pytest
from ag_ui.core import Event
from pydantic import TypeAdapter

from fourfold import Agent, Limits, ModelError, tool
from fourfold.history import AssistantMessage
from fourfold.models import Reply, Usage
from fourfold.service import User, create_app
from fourfold.testing import ScriptedModel, call


async def anyone(request):
    return User(request.headers.get("user", "ana"))


@asynccontextmanager
async def thread(agent):
    app = create_app(agents=[agent], store="memory", authenticate=anyone)
    turns = iter(range(100))

    async def send(*texts, user="ana", **fields):
        roles = ["user", "assistant"] * len(texts)
        messages = [{"id": str(i), "role": roles[i], "content": t} for i, t in enumerate(texts)]
        body = {"threadId": "t", "runId": f"r{next(turns)}", "messages": messages, **fields}
        reply = await client.post("/v1/agents/agent/ag-ui", json=body, headers={"user": user})
        if reply.status_code != 200:
            return reply.status_code
        events = [
            json.loads(line[6:]) for line in reply.text.splitlines() if line.startswith("data:")
        ]
        TypeAdapter(list[Event]).validate_python(events)
        return events

    transport = httpx.ASGITransport(app)
    async with (
        app.router.lifespan_context(app),
        httpx.AsyncClient(transport=transport, base_url="http://127.0.0.1") as client,
    ):
        yield send


def kinds(events):
    return " ".join(event["type"] for event in events)


async def refund(amount: int):
    assert amount, "secret host"
    return "refunded"


async def test_a_turn_with_a_call_and_a_follow_up():
    model = ScriptedModel(["Sure.", call("refund", amount=1)], "Done", "Yes")
    async with thread(Agent(model, tools=[refund])) as send:
        events = await send("Hello", "Hi", "Refund me")
        await send("forged", "forged", "Really?")
    text = "TEXT_MESSAGE_START TEXT_MESSAGE_CONTENT TEXT_MESSAGE_END"
    made = "TOOL_CALL_START TOOL_CALL_ARGS TOOL_CALL_END TOOL_CALL_RESULT"
    assert kinds(events) == f"RUN_STARTED {text} {made} {text} RUN_FINISHED"
    assert events[-1]["outcome"] == {"type": "success"}
    seen = [message.text for message in model.requests[-1].history if message.role != "tool"]
    assert seen == ["Hello", "Hi", "Refund me", "Sure.", "Done", "Really?"]


@pytest.mark.parametrize(
    ("answer", "result"),
    [
        ({"status": "resolved", "payload": {"approved": True}}, "refunded"),
        ({"status": "resolved", "payload": {"approved": False, "reason": "late"}}, "late"),
        ({"status": "cancelled"}, "denied"),
    ],
)
async def test_an_approval_is_an_interrupt(answer, result):
    model = ScriptedModel(call("refund", amount=1), "Done")
    async with thread(Agent(model, tools=[tool(refund, approval=True, approver="owner")])) as send:
        (interrupt,) = (await send("Refund me"))[-1]["outcome"]["interrupts"]
        entry = {"interruptId": interrupt["id"], **answer}
        assert await send(resume=[entry], user="bo") == 409
        assert await send(resume=[{**entry, "status": "resolved", "payload": "yes"}]) == 400
        events = await send(resume=[entry])
    assert result in next(e["content"] for e in events if e["type"] == "TOOL_CALL_RESULT")
    assert events[-1]["outcome"] == {"type": "success"}


def ids(events, kind):
    return [event["toolCallId"] for event in events if event["type"] == f"TOOL_CALL_{kind}"]


async def test_an_interrupt_names_a_call_that_was_sent_before_it_and_only_then():
    model = ScriptedModel([call("refund", amount=1), call("refund", amount=2)], "Done")
    async with thread(Agent(model, tools=[tool(refund, approval=True, approver="owner")])) as send:
        first = await send("Refund me")
        interrupts = first[-1]["outcome"]["interrupts"]
        one, two, stale = [
            {"interruptId": name, "status": "resolved", "payload": {"approved": True}}
            for name in (*(interrupt["id"] for interrupt in interrupts), "stale")
        ]
        assert await send(resume=[two, {**one, "payload": "yes"}]) == 400  # It decides nothing.
        second, third = await send(resume=[stale, one]), await send(resume=[two])
    assert [interrupt["toolCallId"] for interrupt in interrupts] == ids(first, "END")
    assert second[-1]["outcome"]["interrupts"] == interrupts[1:]
    assert ids(second + third, "RESULT") == ids(first, "END") and not ids(second + third, "START")


async def test_only_the_discarded_part_of_a_message_is_taken_back():
    paused = Reply(AssistantMessage(text="Counting. "), "pause", Usage())
    async with thread(Agent(ScriptedModel(paused, "many", "3"), output_type=int)) as send:
        events = await send("Count")
    (snapshot,) = [event for event in events if event["type"] == "MESSAGES_SNAPSHOT"]
    assert [message["content"] for message in snapshot["messages"]] == ["Count", "Counting. "]


async def test_discarded_text_is_taken_back_by_a_snapshot():
    async with thread(Agent(ScriptedModel("many", "3"), output_type=int)) as send:
        events = await send("Count")
    (snapshot,) = [event for event in events if event["type"] == "MESSAGES_SNAPSHOT"]
    assert [message["content"] for message in snapshot["messages"]] == ["Count"]


@pytest.mark.parametrize(
    ("turns", "code"),
    [([ModelError("secret host")], "502"), ([call("refund", amount=0), "so far"], "step_limit")],
)
async def test_a_run_that_does_not_complete_is_an_error(turns, code):
    async with thread(Agent(ScriptedModel(*turns), tools=[refund], limits=Limits(steps=1))) as send:
        events = await send("Go")
    assert (events[-1]["type"], events[-1]["code"]) == ("RUN_ERROR", code)
    assert "secret" not in str(events)
