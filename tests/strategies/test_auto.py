import pytest
from opentelemetry.sdk.trace import TracerProvider
from opentelemetry.sdk.trace.export import SimpleSpanProcessor
from opentelemetry.sdk.trace.export.in_memory_span_exporter import InMemorySpanExporter
from scripts import in_turn, model, plan, results, role, verdict
from support import said

from fourfold import Act, Actor, Agent, Limits, Proceed, Refused, Telemetry, Verifier, tool
from fourfold.messages import StrategyChosen
from fourfold.strategies import Auto, by_cues
from fourfold.testing import ScriptedModel, call

LONG = (
    "Tell me about the history of the harbour, the people who built it and the ships it served. "
    * 2
)


@tool(effect="read")
async def broken():
    raise OSError


@tool(effect="write")
async def charge():
    return "receipt 1"


def chosen(result):
    return [event.strategy for event in result.all(StrategyChosen)]


@pytest.mark.parametrize(
    ("task", "strategy"),
    [
        ("Who was the first emperor?", "react"),
        ("Who won the latest contest in Athens?", "react"),
        ("What do I pack in order to travel?", "react"),
        (LONG, "react-replan"),
        ("First find the price, then convert it.", "plan-execute"),
        ("자료를 단계별로 정리해줘", "plan-execute"),
        ("首先查天气然后换算", "plan-execute"),
        ("정렬 코드를 작성하고 테스트하세요", "reflexion"),
        ("이 코드에 test를 추가해줘", "reflexion"),
        ("请优化这段代码", "reflexion"),
        ("First write it, then TEST it.", "reflexion"),
    ],
)
async def test_the_rules_choose_without_a_model_call(task, strategy):
    llm = model(think="ok", plan=plan(), answer="ok", judge=verdict(True))
    result = await Agent(llm, strategy=Auto(choose=by_cues)).run(task)
    assert (chosen(result), result.output) == ([strategy], "ok")
    assert result.usage.requests == (1 if strategy.startswith("react") else 2)


async def test_the_choice_and_its_reason_are_on_the_runs_span():
    provider, spans = TracerProvider(), InMemorySpanExporter()
    provider.add_span_processor(SimpleSpanProcessor(spans))
    telemetry = Telemetry(tracer_provider=provider)
    await Agent(model(think="ok"), strategy=Auto(choose=by_cues), telemetry=telemetry).run("Hi")
    run = spans.get_finished_spans()[-1].attributes
    assert (run["fourfold.kind"], run["fourfold.strategy.chosen"]) == ("run", "react")
    assert run["fourfold.strategy.reason"] == "choose= chose it"


async def test_replanning_asks_for_a_revision_after_a_failed_step():
    llm = model(think=in_turn(call("broken"), "ok"))
    await Agent(llm, tools=[broken], strategy=Auto(choose=by_cues)).run(LONG)
    assert "revised plan" in llm.requests[1].history.messages[-1].text


@pytest.mark.parametrize(("tools", "strategy"), [([broken], "lats"), ([charge], "react")])
async def test_a_small_model_may_choose_lats_where_the_tools_allow_it(tools, strategy):
    auto = Auto(model=ScriptedModel('{"strategy": "lats", "reason": "a puzzle"}'))
    result = await Agent(model(think="ok", judge=verdict(True)), tools=tools, strategy=auto).run(
        "Hi"
    )
    assert (chosen(result), result.status) == ([strategy], "completed")


@pytest.mark.parametrize("first", [[], [call("charge")]])
async def test_a_stall_escalates_and_continues_the_history_only_after_a_change(first):
    llm = model(think=in_turn(*first, *[call("broken")] * 6), plan=plan(), answer="ok")
    result = await Agent(llm, tools=[broken, charge], strategy=Auto(choose=by_cues)).run("Hi")
    assert (chosen(result), result.output) == (["react", "plan-execute"], "ok")
    planning = next(request for request in llm.requests if role(request) == "plan")
    assert results(planning)[:1] == ["receipt 1"] * len(first)


async def test_a_failed_check_escalates_to_reflexion():
    llm, check = (
        model(think=in_turn("bad", "good")),
        Verifier(check=lambda a: (a == "good", "too bad")),
    )
    result = await Agent(llm, strategy=Auto(choose=by_cues), actors=[check]).run("Hi")
    assert (chosen(result), result.output) == (["react", "reflexion"], "good")
    assert "too bad" in said(llm.requests[1])


async def test_it_never_escalates_after_a_no_or_a_spent_budget():
    class No(Actor):
        async def police(self, request: Act, proceed: Proceed):
            raise Refused("never")

    def agent(*tools, actors=(), **options):
        llm = model(think=in_turn(call("charge"), "could not"))
        actors = [Verifier(check=lambda _: False), *actors]
        return Agent(llm, tools=tools, strategy=Auto(choose=by_cues), actors=actors, **options)

    assert chosen(await agent(charge, actors=[No()]).run("Hi")) == ["react"]
    assert chosen(await agent(charge, limits=Limits(steps=1)).run("Hi")) == ["react"]
    careful = agent(tool(charge, approval=True))
    waiting = await careful.run("Hi")
    await careful.deny(waiting.run_id, waiting.approvals[0].id)
    result = await careful.resume(waiting.run_id)
    assert (chosen(result), result.status) == (["react"], "failed")
