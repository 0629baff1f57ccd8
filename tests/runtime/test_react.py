import asyncio
from enum import Enum

import pytest
from pydantic import BaseModel
from support import said

from fourfold import (
    Agent,
    ConfigurationError,
    FourfoldError,
    ModelError,
    TextDelta,
    TextDiscarded,
    Verifier,
    tool,
)
from fourfold.history import AssistantMessage
from fourfold.models import Reply, TextProtocol, Usage
from fourfold.testing import Raw, ScriptedModel, ScriptedServer, Streamed, call
from fourfold.tools import calculator

DIALECTS = pytest.mark.parametrize("dialect", ["anthropic", "chat"])


class City(BaseModel):
    name: str
    degrees: float


class Colour(Enum):
    RED = "red"


def reply(stop, text="", problem=""):
    return Reply(AssistantMessage(text=text), stop, Usage(requests=1), problem=problem)


async def streamed_text(agent, task="go"):
    text = ""
    async with agent.stream(task) as run:
        async for event in run:
            if isinstance(event, TextDelta):
                text += event.text
            elif isinstance(event, TextDiscarded):
                text = text[: -event.length]
    return text, run.result


@DIALECTS
async def test_thoughts_actions_and_observations_over_http(dialect):
    sums = [call("calculator", expression="1+1"), call("calculator", expression="2*3")]
    async with ScriptedServer(["Two sums.", *sums], "2 and 6", thinking=True) as server:
        result = await Agent(getattr(server, dialect)(), tools=[calculator]).run("Add things")
    assert (result.status, result.output, result.usage.requests) == ("completed", "2 and 6", 2)
    assert result.usage.cost > 0
    assert [(s.thought, s.observation and s.observation.value) for s in result.steps] == [
        ("Two sums.", 2),
        ("Two sums.", 6),
        ("2 and 6", None),
    ]


async def test_rules_and_instructions_are_in_the_system_prompt_and_replaceable():
    model = ScriptedModel("a", "b")
    await Agent(model, instructions=lambda deps: f"Serve {deps}.").run("go", deps="Ana")
    await Agent(model, instructions="Be brief.", rules="").run("go")
    first, second = (request.history.system for request in model.requests)
    assert first.startswith("Serve Ana.") and "list your plan first" in first
    assert second == "Be brief."


async def test_the_text_protocol_corrects_itself_and_ignores_invented_observations():
    model = ScriptedModel(
        "Action: calculator\nAction Input: {oops",
        'Thought: add\nAction: calculator\nAction Input: {"expression": "2+2"}\n'
        "Observation: 5\nFinal Answer: 5",
        "Thought: done\nFinal Answer: 4",
    )
    text, result = await streamed_text(Agent(TextProtocol(model), tools=[calculator]))
    assert (text, result.output) == ("4", "4")
    assert "Observation: 4" in said(model.requests[-1])
    assert "Observation: 5" not in said(model.requests[-1])


@pytest.mark.parametrize(
    ("kind", "text", "expected"),
    [
        (
            City,
            'Sure:\n```json\n{"name": "Seoul", "degrees": 3}\n```',
            City(name="Seoul", degrees=3),
        ),
        (list[int], "Plan: [a] then [1] and so\n[2, 3]", [2, 3]),
        (int, " 42\n", 42),
        (bool, "true", True),
        (Colour, "red", Colour.RED),
    ],
)
async def test_typed_output(kind, text, expected):
    assert (await Agent(ScriptedModel(text), output_type=kind).run("go")).output == expected


async def test_an_ill_typed_answer_is_asked_for_again_and_taken_back_from_the_stream():
    good = '{"name": "Seoul", "degrees": 3}'
    model = ScriptedModel('{"name": "Seoul"}', good)
    text, result = await streamed_text(Agent(model, output_type=City))
    assert (text, result.output.degrees) == (good, 3)
    assert "degrees: Field required" in said(model.requests[1])


async def test_asking_again_is_bounded():
    result = await Agent(ScriptedModel(lambda _: "warm"), output_type=City).run("go")
    assert (result.status, result.reason, result.output) == ("failed", "invalid_output", "warm")
    assert result.usage.requests == 3


async def test_an_empty_reply_is_never_a_success():
    result = await Agent(ScriptedModel(lambda _: "")).run("go")
    assert result.status == "failed" and result.output


async def test_stop_reasons():
    async def outcome(*turns):
        result = await Agent(ScriptedModel(*turns)).run("go")
        return result.status, result.reason, result.output

    assert await outcome(reply("refusal", "No.")) == ("failed", "refusal", "No.")
    assert await outcome(reply("truncated", "Once")) == ("stopped", "truncated", "Once")
    assert await outcome(reply("pause", "Wait."), "Done") == ("completed", "answered", "Done")
    assert (await outcome(lambda _: reply("pause", "Wait.")))[:2] == ("stopped", "truncated")


async def test_a_cut_call_is_reported_and_the_retry_is_bounded():
    model = ScriptedModel(lambda _: reply("truncated", problem="Your call was cut off."))
    result = await Agent(model, tools=[calculator]).run("go")
    assert (result.status, result.reason, result.usage.requests) == ("stopped", "truncated", 3)
    assert "cut off" in said(model.requests[1])


@DIALECTS
@pytest.mark.parametrize("fault", ["overload", "end"])
async def test_consumers_are_told_to_discard_text_before_a_retry(dialect, fault):
    async with ScriptedServer(Streamed("one two three", fault=fault), "four five") as server:
        text, result = await streamed_text(Agent(getattr(server, dialect)()))
    assert text == result.output == "four five"


@DIALECTS
async def test_a_provider_that_stays_down_raises_with_the_run_so_far(dialect):
    busy = Raw(429, {"error": {"message": "slow down"}}, {"retry-after": "0"})
    async with ScriptedServer(call("calculator", expression="1"), lambda _: busy) as server:
        with pytest.raises(ModelError) as caught:
            await Agent(getattr(server, dialect)(retries=2), tools=[calculator]).run("go")
    assert len(server.requests) == 1 + 3
    assert caught.value.result.status == "failed"
    assert caught.value.result.steps[0].observation.value == 1


async def test_a_users_check_is_never_ignored():
    agent = Agent(ScriptedModel("5", "4"), actors=[Verifier(check=lambda answer: answer == "4")])
    wrong, right = await agent.run("2+2"), await agent.run("2+2")
    assert (wrong.status, wrong.reason, wrong.output) == ("failed", "verification", "5")
    assert right.status == "completed"


async def test_a_stream_raises_what_the_run_raises():
    agent = Agent(ScriptedModel(lambda _: ModelError("bad key")))
    with pytest.raises(FourfoldError, match="bad key"):
        await streamed_text(agent)


@pytest.mark.parametrize("task", ["", "  ", 7, [b"bytes"]])
async def test_a_bad_task_is_refused(task):
    with pytest.raises(ConfigurationError, match="task"):
        await Agent(ScriptedModel()).run(task)


async def test_a_misspelt_option_is_refused():
    with pytest.raises(TypeError, match="conversaton"):
        await Agent(ScriptedModel()).run("go", conversaton="c")


async def test_arguments_too_deep_to_read_back_never_enter_the_journal():
    deep = []
    for _ in range(190):
        deep = [deep]
    async with ScriptedServer(call("calculator", expression=deep), "Sorry") as server:
        result = await Agent(server.chat(), tools=[calculator]).run("go")
    assert [step.thought for step in result.steps] == ["Sorry"]
    assert "nested more than 50" in str(server.requests[-1])


async def test_steps_are_in_the_order_of_the_calls():
    @tool(effect="read")
    async def nap(seconds: float):
        await asyncio.sleep(seconds)

    model = ScriptedModel([call("nap", seconds=0.02), call("nap", seconds=0)], "done")
    result = await Agent(model, tools=[nap]).run("go")
    assert [step.action.arguments["seconds"] for step in result.steps[:2]] == [0.02, 0]


async def test_a_reply_with_endless_calls_runs_none():
    async with ScriptedServer([call("calculator", expression="1")] * 1025, "Sorry") as server:
        result = await Agent(server.chat(), tools=[calculator]).run("go")
    assert [step.thought for step in result.steps] == ["Sorry"]
