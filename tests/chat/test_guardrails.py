import re

import pytest
from opentelemetry.sdk.trace import TracerProvider
from opentelemetry.sdk.trace.export import SimpleSpanProcessor
from opentelemetry.sdk.trace.export.in_memory_span_exporter import InMemorySpanExporter
from support import said

from fourfold import (
    Agent,
    ConfigurationError,
    Context,
    FourfoldError,
    Limits,
    Refused,
    Telemetry,
    TextDelta,
    tool,
)
from fourfold.history import History, UserMessage
from fourfold.models import ModelRequest
from fourfold.telemetry.report import html_report
from fourfold.testing import ScriptedModel, ScriptedServer, call

BOTH = "input_guardrails", "output_guardrails"


def no_cards(text: str) -> str:
    return re.sub(r"CARD-\d+", "[card]", text)


def refuse_cards(text: str) -> None:
    if "CARD-" in text:
        raise Refused("No card numbers, please.")


@tool(effect="read")
async def look_up() -> str:
    return "paid"


class Everywhere:
    """All that a run leaves in its store, its spans and its stream."""

    def __init__(self, folder):
        self.folder, self.spans, self.events = folder, InMemorySpanExporter(), []
        provider = TracerProvider()
        provider.add_span_processor(SimpleSpanProcessor(self.spans))
        telemetry = Telemetry(tracer_provider=provider, capture_content=True)
        self.settings = {"store": f"sqlite:///{folder}/runs.db", "telemetry": telemetry}

    async def run(self, agent, task):
        async with agent.stream(task, conversation="c") as run:
            self.events += [event async for event in run]
        return run.result

    @property
    def text(self):
        return "".join(event.text for event in self.events if isinstance(event, TextDelta))

    def kept(self):
        stored = b"".join(file.read_bytes() for file in self.folder.iterdir())
        return str(
            [stored, self.events, [span.to_json() for span in self.spans.get_finished_spans()]]
        )


@pytest.fixture
def everywhere(tmp_path):
    return Everywhere(tmp_path)


async def test_what_is_taken_out_is_nowhere(under, everywhere):
    model = ScriptedModel("Ours is CARD-2.", "Fine.")
    agent = under(model, **dict.fromkeys(BOTH, (no_cards,)), **everywhere.settings)
    result = await everywhere.run(agent, "Mine is CARD-1.")
    assert everywhere.text == result.output == "Ours is [card]."
    await everywhere.run(agent, "Thanks.")
    assert "Mine is [card]." in said(model.requests[1])
    assert "CARD-" not in everywhere.kept() + said(model.requests[1])
    assert "no_cards" in html_report(result.events)
    spans = [span for span in everywhere.spans.get_finished_spans() if span.name == "guardrails"]
    assert [span.attributes["fourfold.guardrail.outcome"] for span in spans[:2]] == [
        "rewritten"
    ] * 2
    assert spans[0].context.trace_id == spans[1].context.trace_id


@pytest.mark.parametrize("side", BOTH)
async def test_what_is_refused_fails_the_run_and_is_nowhere(under, everywhere, side):
    is_input = side == "input_guardrails"
    model = ScriptedModel(*["It is CARD-2."] * (not is_input), "Fine.")
    agent = under(model, **{side: [refuse_cards]}, **everywhere.settings)
    result = await everywhere.run(agent, "Mine is CARD-1." if is_input else "Yours?")
    assert (result.status, result.reason, result.output) == (
        "failed",
        "refused",
        "No card numbers, please.",
    )
    assert (await everywhere.run(agent, "Sorry.")).output == "Fine."
    assert "CARD-" not in everywhere.kept() + said(model.requests[-1])


@pytest.mark.parametrize("guardrail", [no_cards, refuse_cards])
async def test_words_before_a_call_are_screened_and_the_thinking_stays_valid(everywhere, guardrail):
    async with ScriptedServer(["I try CARD-2.", call("look_up")], "Paid.", thinking=True) as server:
        agent = Agent(
            server.anthropic(),
            tools=[look_up],
            output_guardrails=[guardrail],
            **everywhere.settings,
        )
        assert (await everywhere.run(agent, "Is it paid?")).output == "Paid."
    assert "CARD-" not in everywhere.kept() + str(server.requests) and "paid" in str(
        server.requests[1]
    )


async def test_an_answer_that_a_strategy_makes_up_is_screened_once():
    seen = []

    async def echo(ctx):
        return ctx.task

    agent = Agent(ScriptedModel(), strategy=echo, output_guardrails=[seen.append, no_cards])
    assert (await agent.run("CARD-1", run_id="r")).output == "[card]"
    await agent.replay("r")
    assert seen == ["CARD-1"]


async def test_a_partial_answer_is_screened():
    model = ScriptedModel(call("look_up"), "So far, CARD-2.")
    agent = Agent(model, tools=[look_up], limits=Limits(steps=1), output_guardrails=[no_cards])
    assert (await agent.run("Go")).output == "So far, [card]."


async def test_a_guardrail_may_ask_a_model_and_the_run_pays_for_it():
    judge = ScriptedModel(lambda _: "fine", price=0.5)

    async def on_topic(text: str, ctx: Context) -> None:
        assert ctx.deps == "shop"
        await ctx.complete(ModelRequest(History([UserMessage(text=text)])), judge)

    agent = Agent(ScriptedModel("Hello.", price=1), **dict.fromkeys(BOTH, (on_topic,)))
    assert (await agent.run("Hi", deps="shop")).usage.cost == 2


async def test_a_retried_request_and_its_history_are_screened_alike():
    model = ScriptedModel("Noted.")
    agent = Agent(model, input_guardrails=[no_cards])
    history = [{"role": "user", "content": "CARD-0"}, {"role": "assistant", "content": "Hello."}]
    for _ in range(2):
        assert (await agent.run("CARD-1", run_id="r", history=history)).output == "Noted."
    assert "CARD-" not in said(model.requests[0])


async def test_a_sub_agent_has_its_own():
    inner = ScriptedModel("It is CARD-2.")
    helper = Agent(inner, name="helper", **dict.fromkeys(BOTH, (no_cards,)))
    model = ScriptedModel(call("helper", task="CARD-1?"), "Done.")
    result = await Agent(model, tools=[helper.as_tool()]).run("Go")
    assert "CARD-" not in said(inner.requests[0]) and "CARD-2" not in str(list(result.events))


@pytest.mark.parametrize("side", BOTH)
@pytest.mark.parametrize(
    ("broken", "error"), [(lambda _: False, ConfigurationError), (lambda _: 1 / 0, FourfoldError)]
)
async def test_a_broken_guardrail_lets_nothing_through(everywhere, side, broken, error):
    agent = Agent(ScriptedModel("CARD-2"), **{side: [broken]}, **everywhere.settings)
    with pytest.raises(error):
        await everywhere.run(agent, "CARD-1" if side == "input_guardrails" else "Hi")
    assert "CARD-" not in everywhere.kept()
