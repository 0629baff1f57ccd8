"""What people, guardrails and the keeping of the history did has a row and a span."""

import pytest
from opentelemetry.sdk.trace import TracerProvider
from opentelemetry.sdk.trace.export import SimpleSpanProcessor
from opentelemetry.sdk.trace.export.in_memory_span_exporter import InMemorySpanExporter

from fourfold import Agent, Limits, Telemetry, tool
from fourfold.telemetry.report import Outline, html_report
from fourfold.testing import ScriptedModel, ScriptedServer, call


@pytest.fixture
def traced():
    provider, exporter = TracerProvider(), InMemorySpanExporter()
    provider.add_span_processor(SimpleSpanProcessor(exporter))
    return Telemetry(tracer_provider=provider), exporter.get_finished_spans


def rows(result):
    lines = Outline.of(result.events).root.walk()
    return [(line.kind, line.title, line.status, line.result) for line in lines]


def noted(spans, name):
    return [dict(e.attributes) for span in spans() for e in span.events if e.name == name]


@tool(effect="write", approval=True)
async def refund(amount: int) -> str:
    return f"refunded {amount}"


@tool(external=True)
def ask_user(question: str) -> str: ...


def no_cards(text):
    return text.replace("4111 1111", "[card]")


async def support_desk(telemetry=None):
    """The run as it waits for an answer, and when it has ended."""
    script = call("ask_user", question="Which order?"), call("refund", amount=250), "Refunded 200."
    billing = Agent(ScriptedModel(*script), name="billing", tools=[refund, ask_user])
    front = Agent(
        ScriptedModel(call("billing")),
        tools=[billing.as_handoff()],
        input_guardrails=[no_cards],
        telemetry=telemetry,
    )
    asking = await front.run("Refund card 4111 1111.", run_id="r")
    await front.answer("r", asking.approvals[0].id, "A1", by="ann")
    await front.send("r", "Quickly, please.")
    [approval] = (await front.resume("r")).approvals
    await front.approve("r", approval.id, arguments={"amount": 200}, by="bob")
    return asking, await front.resume("r")


async def test_guardrails_people_and_hand_offs(traced):
    telemetry, spans = traced
    asking, result = await support_desk(telemetry)
    assert "Needs an answer: " in html_report(asking.events)
    assert {
        ("guardrails", "input: no_cards", "rewritten", ""),
        ("hand-off", "billing()", "ok", "billing has the conversation now."),
        ("question", 'ask_user(question="Which order?")', "asked", ""),
        ("decision", "by ann", "answered", '"A1"'),
        ("message", "Quickly, please.", "", ""),
        ("decision", 'by bob; changed to {"amount": 200}', "edited", ""),
    } <= set(rows(result))
    assert "billing gave its answer." in html_report(result.events)
    answered, edited = noted(spans, "fourfold.decided")
    assert answered["fourfold.decision.answered"] and edited["fourfold.decision.edited"]
    assert len(noted(spans, "fourfold.received")) == 1
    facts = {pair for span in spans() for pair in span.attributes.items()}
    assert {("fourfold.handed_to", "billing"), ("fourfold.guardrail.name", "no_cards")} <= facts


async def test_cleared_results(traced):
    telemetry, spans = traced
    read = tool(lambda page: f"page {page} " * 400, name="read", effect="read")
    model = ScriptedModel(*[call("read", page=page) for page in range(7)], "Done.")
    agent = Agent(model, tools=[read], limits=Limits(context_tokens=5000), telemetry=telemetry)
    [title, *_] = [title for kind, title, *_ in rows(await agent.run("Go.")) if kind == "cleared"]
    number = noted(spans, "fourfold.cleared")[0]["fourfold.cleared.results"]
    assert number > 1 and title.startswith(f"{number} old results taken out")


@pytest.mark.parametrize("dialect", ["anthropic", "responses"])
async def test_a_providers_search_for_tools(traced, dialect):
    telemetry, spans = traced
    tools = [tool(lambda: "row", name=f"read_{n}", description="Reads. " * 200) for n in range(25)]
    async with ScriptedServer(call("read_7"), "Done.") as server:
        agent = Agent(getattr(server, dialect)(), tools=tools, telemetry=telemetry)
        result = await agent.run("Go.")
    assert rows(result)[0][3] == "the provider's search for tools found read_7"
    assert noted(spans, "fourfold.tool_search") == [{"fourfold.tool_search.found": ("read_7",)}]
