import json
from contextlib import asynccontextmanager

import httpx
import pytest
from ag_ui.core import Event
from pydantic import TypeAdapter

from fourfold import Agent, Limits, ModelError, Refused, tool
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


async def test_a_call_is_approved_with_edited_arguments():
    model, made = ScriptedModel([call("refund", amount=1), call("refund", amount=2)], "Done"), []

    @tool(approval=True, approver="owner")
    async def refund(amount: int):
        made.append(amount)

    async with thread(Agent(model, tools=[refund])) as send:
        one, two = (await send("Refund me"))[-1]["outcome"]["interrupts"]

        def edit(interrupt, amount):
            payload = {"approved": True, "editedArgs": {"amount": amount}}
            return {"interruptId": interrupt["id"], "status": "resolved", "payload": payload}

        assert await send(resume=[edit(one, 7), edit(two, "lots")]) == 400  # It decides nothing.
        await send(resume=[edit(one, 5), edit(two, 2)])
    assert "editedArgs" in one["responseSchema"]["properties"]
    assert made == [5, 2]


SCHEMA = {"type": "object", "properties": {"city": {"type": "string"}}, "required": ["city"]}
SHOW = {"name": "show", "description": "Show a map.", "parameters": SCHEMA}


def tool_message(call_id, content, **more):
    return {"id": f"to-{call_id}", "role": "tool", "toolCallId": call_id, "content": content} | more


async def test_a_frontend_tool_is_left_unanswered_and_its_message_is_the_result():
    calls = [call("show", city="Oslo"), call("show", city="Rome")]
    model = ScriptedModel(calls, "Done")
    async with thread(Agent(model, tools=[refund])) as send:
        first = await send("Show them", tools=[SHOW])
        oslo, rome = ids(first, "END")
        answers = [
            tool_message(oslo, [{"type": "text", "text": "shown"}]),
            tool_message(rome, "", error="no tiles"),
        ]
        assert await send(messages=answers, tools=[SHOW], user="bo") == 409
        second = await send(messages=answers, tools=[SHOW])
    assert first[-1]["outcome"] == {"type": "success", "pendingToolCallIds": [oslo, rome]}
    assert not ids(first + second, "RESULT") and not ids(second, "START")
    assert second[-1]["outcome"] == {"type": "success"}
    seen = [result.text for result in model.requests[-1].history.messages[-1].results]
    assert seen == ["shown", "The call failed: no tiles"]


async def test_a_message_after_the_results_is_heard_once_and_later_turns_are_new():
    model = ScriptedModel(call("show", city="Oslo"), "It is cold.", "Bye.")
    async with thread(Agent(model)) as send:
        [oslo] = ids(await send("Show Oslo", tools=[SHOW]), "END")
        messages = [tool_message(oslo, "shown"), {"id": "m", "role": "user", "content": "Warm?"}]
        await send(messages=messages, tools=[SHOW], runId="again")
        assert await send(messages=messages, tools=[SHOW], runId="again") == 409
        await send(messages=[*messages, {"id": "n", "role": "user", "content": "Thanks"}])
    said = [message.text for message in model.requests[-1].history if message.role == "user"]
    assert said == ["Show Oslo", "Warm?", "Thanks"]


@pytest.mark.parametrize(
    "tools",
    [
        [SHOW | {"name": "refund"}],
        [SHOW | {"name": ""}],
        [SHOW, SHOW],
        [SHOW | {"parameters": [1]}],
        [SHOW | {"parameters": {"type": "object", "properties": 1}}],
        [SHOW | {"name": f"show{n}"} for n in range(129)],
    ],
)
async def test_a_bad_frontend_tool_is_refused(tools):
    async with thread(Agent(ScriptedModel(), tools=[refund])) as send:
        assert await send("Go", tools=tools) == 400


async def test_a_frontend_tools_schema_is_never_run():
    links = {f"d{n}": {"allOf": [{"$ref": f"#/$defs/d{n + 1}"}] * 2} for n in range(40)}
    endless = {"properties": {"city": {"$ref": "#/$defs/d0"}}, "$defs": links | {"d40": {}}}
    tools = [SHOW | {"parameters": SCHEMA | endless}]
    async with thread(Agent(ScriptedModel(call("show", city="Oslo"), "Done"))) as send:
        [oslo] = ids(await send("Show Oslo", tools=tools), "END")
        events = await send(messages=[tool_message(oslo, "shown")], tools=tools)
    assert events[-1]["outcome"] == {"type": "success"}


async def test_an_external_tool_that_the_front_end_lacks_is_an_interrupt():
    model = ScriptedModel(call("refund", amount=1), "Done")
    async with thread(Agent(model, tools=[tool(refund, external=True)])) as send:
        [interrupt] = (await send("Refund me"))[-1]["outcome"]["interrupts"]
        entry = {"interruptId": interrupt["id"], "status": "resolved", "payload": "by hand"}
        events = await send(resume=[entry])
    assert interrupt["reason"] == "external"
    assert [e["content"] for e in events if e["type"] == "TOOL_CALL_RESULT"] == ["by hand"]


async def test_a_thread_goes_on_after_its_first_message_was_refused():
    def polite(text):
        if "idiot" in text:
            raise Refused("Be polite.")

    model = ScriptedModel("Hello.")
    async with thread(Agent(model, input_guardrails=[polite])) as send:
        refused, second = await send("idiot"), await send("idiot", "Be polite.", "Sorry")
    assert (refused[-1]["code"], second[-1]["type"]) == ("refused", "RUN_FINISHED")
    assert "idiot" not in str(list(model.requests[0].history))
