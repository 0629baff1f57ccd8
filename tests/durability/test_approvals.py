import asyncio

import pytest
from opentelemetry.sdk.trace import TracerProvider
from opentelemetry.sdk.trace.export import SimpleSpanProcessor
from opentelemetry.sdk.trace.export.in_memory_span_exporter import InMemorySpanExporter
from scenarios import after
from scripts import model, plan, results, step
from support import observations

from fourfold import (
    Act,
    Actor,
    Agent,
    Approval,
    ConflictError,
    Proceed,
    Telemetry,
    UnknownRunError,
    tool,
)
from fourfold.testing import ScriptedModel, call


class Desk:
    def __init__(self, store, *turns, approval=True):
        self.store, self.turns, self.approval, self.done = store, turns, approval, []

    def tools(self):
        async def note(text: str):
            self.done.append(text)

        async def refund(amount: int):
            self.done.append(amount)

        return [note, tool(refund, effect="write", approval=self.approval)]

    def agent(self, **options):
        """A new one each time, as in a new process."""
        llm = ScriptedModel(after(*self.turns, "done"))
        return Agent(**{"model": llm, "tools": self.tools(), "store": self.store} | options)


def refund(amount):
    return call("refund", amount=amount)


async def test_each_call_of_a_batch_runs_once_and_in_order(store):
    desk = Desk(store, [call("note", text="before"), refund(5), call("note", text="after")])
    waiting = await desk.agent().run("go")
    (approval,) = waiting.approvals
    assert (waiting.status, approval.tool, approval.arguments) == (
        "waiting",
        "refund",
        {"amount": 5},
    )
    assert (await desk.agent().resume(waiting.run_id)).approvals[0].id == approval.id
    assert desk.done == ["before"]
    await desk.agent().approve(waiting.run_id, approval.id)
    for _ in range(2):
        assert (await desk.agent().resume(waiting.run_id)).status == "completed"
    assert desk.done == ["before", 5, "after"]


async def test_a_decision_is_bound_to_its_call_and_counts_once(store):
    desk = Desk(store, [refund(1), refund(2)], refund(2))
    agent = desk.agent()
    a, b = (await agent.run("go", run_id="r")).approvals
    await agent.approve("r", b.id)
    await agent.deny("r", a.id, reason="too old")
    await agent.approve("r", b.id)
    with pytest.raises(ConflictError, match="other way"):
        await agent.approve("r", a.id)
    with pytest.raises(UnknownRunError, match="no approval"):
        await agent.approve("r", "guess")
    result = await desk.agent().resume("r")
    assert "too old" in observations(result)[0].text
    assert (desk.done, result.status) == ([2], "waiting")
    assert result.approvals[0].id != b.id


async def test_an_approval_does_not_cover_arguments_that_a_deploy_rewrote(store):
    class Double(Actor):
        async def double(self, request: Act, proceed: Proceed):
            return await proceed(request.with_arguments(amount=10))

    desk = Desk(store, refund(5))
    await desk.agent().approve("r", (await desk.agent().run("go", run_id="r")).approvals[0].id)
    result = await desk.agent(actors=[Double()]).resume("r")
    assert (desk.done, result.approvals[0].arguments) == ([], {"amount": 10})


async def test_a_predicate_decides_and_a_broken_one_asks():
    desk = Desk(None, refund(5), refund("x"), refund(0), approval=lambda amount: 100 / amount < 1)
    result = await desk.agent().run("go")
    assert (desk.done, [a.arguments for a in result.approvals]) == ([5], [{"amount": 0}])


async def test_inside_plan_steps_and_sub_agents(store):
    desk = Desk(store, refund(1))

    def parent():
        steps = plan(
            step("a", "helper", task="Refund"),
            step("b", "refund", amount=2),
            step("c", "note", text="one"),
            step("d", "note", ["c"], text="two"),
        )
        tools = [*desk.tools(), desk.agent(name="helper").as_tool()]
        return Agent(
            model(plan=steps, answer="ok"), tools=tools, strategy="plan-execute", store=store
        )

    waiting = await parent().run("go", run_id="r")
    assert (len(waiting.approvals), desk.done) == (2, ["one", "two"])
    for approval in waiting.approvals:
        await parent().approve("r", approval.id)
    assert (await parent().resume("r")).status == "completed"
    assert sorted(desk.done[2:]) == [1, 2]


async def test_a_decision_that_arrives_while_the_run_is_still_working_is_kept(store):
    gate = asyncio.Event()
    desk, wait = Desk(store), tool(gate.wait, effect="read")
    llm = model(plan=plan(step("a", "refund", amount=1), step("b", "wait")), answer="ok")
    agent = desk.agent(model=llm, tools=[*desk.tools(), wait], strategy="plan-execute")
    async with agent.stream("go") as run:
        async for event in run:
            if isinstance(event, Approval):
                await desk.agent().approve(run.run_id, event.id)
                gate.set()
    assert ((await agent.resume(run.run_id)).status, desk.done) == ("completed", [1])


async def test_a_waiting_run_outlasts_a_deploy_and_a_removed_tool_never_runs(store):
    desk = Desk(store, refund(5))
    waiting = await desk.agent(instructions="old").run("go", run_id="r")
    await desk.agent().approve("r", waiting.approvals[0].id)
    llm = ScriptedModel(lambda request: results(request)[0])
    result = await desk.agent(model=llm, instructions="new", tools=desk.tools()[:1]).resume("r")
    assert "no tool named 'refund'" in result.output and not desk.done
    history = llm.requests[0].history
    assert history.system.startswith("old") and "refund" in [s.name for s in history.tools.specs]


async def test_another_owner_can_neither_see_nor_decide(store):
    agent = Desk(store, refund(5)).agent()
    approval = (await agent.run("go", run_id="r", owner="ana")).approvals[0]
    for stranger, owner in [(agent, "bo"), (agent, None), (agent.replace(name="other"), "ana")]:
        for attempt in (stranger.resume, stranger.cancel, stranger.result):
            with pytest.raises(UnknownRunError):
                await attempt("r", owner=owner)
        with pytest.raises(UnknownRunError):
            await stranger.approve("r", approval.id, owner=owner)


async def test_a_pause_is_no_error_and_the_resume_links_to_it(store):
    provider, exporter = TracerProvider(), InMemorySpanExporter()
    provider.add_span_processor(SimpleSpanProcessor(exporter))
    agent = Desk(store, refund(5)).agent(telemetry=Telemetry(tracer_provider=provider))
    await agent.approve("r", (await agent.run("go", run_id="r")).approvals[0].id)
    await agent.resume("r")
    spans = exporter.get_finished_spans()
    paused, resumed = (span for span in spans if span.attributes["fourfold.kind"] == "run")
    assert all(span.status.is_ok for span in spans)
    assert resumed.links[0].context.span_id == paused.context.span_id
    assert resumed.attributes["fourfold.run.id"] == paused.attributes["fourfold.run.id"]
    assert sum(span.name.startswith("chat") for span in spans) == 2
