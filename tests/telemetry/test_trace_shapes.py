from collections import Counter

import pytest
from opentelemetry import trace
from opentelemetry.sdk.trace import SpanProcessor, TracerProvider
from scenarios import SCENARIOS, World, crashed, essence, lats, plan_execute, reflexion, stuck
from test_spans import Traces

from fourfold import Agent, Telemetry
from fourfold.stores import MemoryStore
from fourfold.strategies import think
from fourfold.testing import ScriptedModel

RUN = "invoke_agent agent"


async def traced(scenario):
    traces = Traces()
    await scenario(World(0)).replace(telemetry=traces.settings()).run("go")
    return traces


@pytest.mark.parametrize("scenario", SCENARIOS)
async def test_one_whole_tree_with_each_token_once(scenario, caplog):
    traces = Traces()
    with traces.span("request"):
        result = await scenario(World(0)).replace(telemetry=traces.settings()).run("go")
    assert traces.open == 0
    assert [path for path in traces.paths() if not path.startswith(f"request > {RUN}")] == [
        "request"
    ]
    by_id = {span.context.span_id: span for span in traces.spans}
    for span in traces.spans[:-1]:
        parent = by_id[span.parent.span_id]
        assert parent.start_time <= span.start_time <= span.end_time <= parent.end_time
    tokens = sum(span.attributes.get("gen_ai.usage.input_tokens", 0) for span in traces.spans)
    assert tokens == result.usage.input_tokens
    assert not [record for record in caplog.records if record.levelname == "ERROR"]


@pytest.mark.parametrize("scenario", SCENARIOS)
async def test_a_resumed_run_has_spans_only_for_live_work(scenario):
    store = MemoryStore()
    first = await scenario(World(0)).replace(store=store, telemetry=Traces().settings()).run("go")
    (record,) = await store.runs()
    store, traces = await crashed(record, (await store.read(record.key))[:-1]), Traces()
    await scenario(World(0)).replace(store=store, telemetry=traces.settings()).resume(first.run_id)
    assert traces.paths() == {RUN: 1}
    assert len(traces.spans[0].links) == 1
    assert not traces.spans[0].events


async def test_steps_show_their_status():
    traces = await traced(plan_execute)
    assert traces.paths()[f"{RUN} > plan 1 > step c > execute_tool put > confirm"] == 1
    [done], [failed] = traces.named("step a"), traces.named("step d")
    assert (done.attributes["fourfold.step.status"], done.status.is_ok) == ("done", True)
    assert (failed.attributes["fourfold.step.status"], failed.status.is_ok) == ("failed", False)
    plans = traces.named(RUN)[0].events
    assert [event.attributes["fourfold.plan.steps"] for event in plans] == [6, 2]


async def test_trials_show_their_verdicts_and_a_search_its_path():
    traces = await traced(reflexion)
    assert traces.paths()[f"{RUN} > trial 2 > verify"] == 1
    assert [s.attributes["fourfold.verdict.passed"] for s in traces.named("verify")] == [
        False,
        True,
    ]
    traces = await traced(lats)
    assert traces.paths()[f"{RUN} > expand node 3 > node 4 > verify"] == 1
    assert traces.named(RUN)[0].attributes["fourfold.tree.chosen"] == (0, 3, 4)


async def test_guard_trips_show_on_their_actions():
    actions = (await traced(stuck)).named("execute_tool get")
    trips = {event.attributes["fourfold.guard"] for span in actions for event in span.events}
    assert trips == {"warned", "refused", "reflected"}
    assert actions[-1].attributes["fourfold.reason"] == "guard"


async def test_a_strategys_own_spans_and_branches_nest_as_written():
    traces = Traces()

    async def strategy(ctx):
        with traces.span("outer"), ctx.branch("a") as a:
            trace.get_current_span().set_attribute("mine", 1)
            with traces.span("inner"):
                await think(a, a.history.fork())
        with ctx.branch("b") as b, ctx.branch("c") as c:
            await think(b, b.history.fork())
            await think(c, c.history.fork())
        return (await think(ctx.branch("never entered"), ctx.history.fork())).text

    model = ScriptedModel(lambda request: "done")
    await Agent(model, strategy=strategy, telemetry=traces.settings()).run("go")
    assert traces.open == 0
    chats = Counter({path: n for path, n in traces.paths().items() if "chat" in path})
    places = ("outer > a > inner > ", "b > ", "c > ", "")
    assert chats == {f"{RUN} > {place}chat scripted": 1 for place in places}
    assert traces.named("a")[0].attributes["mine"] == 1


@pytest.mark.parametrize("hook", ["on_start", "on_end"])
async def test_a_processor_that_raises_fails_no_run(hook):
    traces = Traces()
    broken = type("Broken", (SpanProcessor,), {hook: lambda *args, **kwargs: 1 / 0})
    traces.provider.add_span_processor(broken())
    result = await plan_execute(World(0)).replace(telemetry=traces.settings()).run("go")
    assert essence(result) == essence(await plan_execute(World(0)).run("go"))


async def test_a_sampler_that_raises_fails_no_run(caplog):
    class Broken:
        def should_sample(self, *args, **kwargs):
            raise RuntimeError

    caplog.set_level("DEBUG", "fourfold")
    telemetry = Telemetry(tracer_provider=TracerProvider(Broken(), shutdown_on_exit=False))
    assert (await reflexion(World(0)).replace(telemetry=telemetry).run("go")).output == "good"
    assert caplog.text.count("tracing.failed") == 1
