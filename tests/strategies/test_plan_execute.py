import asyncio
import json
import random

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from pydantic import BaseModel
from scripts import in_turn, model, plan, results, role, step
from support import observations, said

from fourfold import Agent, Executor, Limits, Planner, Reflector, TextDelta, tool
from fourfold.messages import StepChanged
from fourfold.strategies import PlanExecute
from fourfold.testing import ScriptedModel, ScriptedServer, call


@tool(effect="read")
async def add(a: int, b: int) -> int:
    return a + b


@tool(effect="read")
async def echo(value):
    return value


@tool(effect="read")
async def broken():
    raise OSError("offline")


def agent(llm, *tools, strategy="plan-execute", **options):
    return Agent(llm, tools=[add, echo, broken, *tools], strategy=strategy, **options)


def statuses(result):
    return [(s.step.step_id, s.status) for s in result.plan.steps]


@pytest.mark.parametrize("dialect", ["anthropic", "chat"])
async def test_direct_steps_cost_two_model_calls_and_only_the_answer_is_streamed(dialect):
    steps = plan(step("a", "add", a=1, b=2), step("b", "add", a="${steps.a.output}", b=10))
    async with (
        ScriptedServer(steps, "It is 13", thinking=True) as server,
        agent(getattr(server, dialect)()).stream("Add up") as run,
    ):
        text = "".join([event.text async for event in run if isinstance(event, TextDelta)])
    assert (text, run.result.usage.requests) == ("It is 13", 2)
    assert [(s.status, s.output) for s in run.result.plan.steps] == [("done", "3"), ("done", "13")]
    assert run.result.plan.steps[1].step.dependencies == ("a",)
    assert json.dumps(run.result.to_dict()["plan"])


async def test_outputs_keep_their_type_and_are_substituted_once():
    nasty = 'say "hi"\n${steps.b.output} \\1'
    steps = plan(
        step("a", "echo", value={"text": nasty.replace("${", "$${"), "items": [1, None]}),
        step("b", "echo", value=["${steps.a.output.items}", "<${steps.a.output.text}>", "${HOME}"]),
    )
    result = await agent(model(plan=steps, answer="ok")).run("go")
    assert observations(result)[1].value == [[1, None], f"<{nasty}>", "${HOME}"]


@pytest.mark.parametrize(
    "text",
    [
        "Here is the plan [v1]:\n```json\n%s\n```\nNo step needs [].",
        '{"steps": %s}',
        "%s",
    ],
)
async def test_plans_are_extracted_leniently(text):
    steps = json.dumps([{"step_id": 1, "action": "add", "params": {"a": 1, "b": 2}}])
    result = await agent(model(plan=text % steps, answer="3")).run("go")
    assert (statuses(result), result.usage.requests) == ([("1", "done")], 2)


@pytest.mark.parametrize(
    ("bad", "problem"),
    [
        (plan(step("a", "echo", ["b"], value=1), step("b", "echo", ["a"], value=1)), "cycle"),
        (plan(step("a", "echo", value="${steps.a.output}")), "cycle"),
        (plan(step("a", "echo", ["z"], value=1)), "unknown step 'z'"),
        (plan(step("a", "echo", value=1), step("a", "echo", value=2)), "duplicate"),
        (plan(step("a", "add", a="one", b=2)), "bad arguments"),
        (
            plan(step("a", "echo", value=1), step("b", "add", a="${steps.a.output}")),
            "b is required",
        ),
        (plan(step("a", "echo", value="${steps.a}")), "should have the form"),
        ('[{"step_id": "a", "action": "echo", "after": ["b"]}]', "'after'"),
        ('{"steps": [{"step_id": a, "dependencies": ["b"]}]}', "no valid JSON"),
        ('{"steps": [{"dependencies": ["b"], "step_id": "', "no valid JSON"),
        ("I will add them.", "no valid JSON"),
    ],
)
async def test_an_invalid_plan_goes_back_with_the_problem(bad, problem):
    llm = model(plan=in_turn(bad, plan(step("a", "add", a=1, b=2))), answer="3")
    result = await agent(llm).run("go")
    assert problem in said(llm.requests[1]).partition("It is invalid")[2]
    assert (statuses(result), len(observations(result))) == ([("a", "done")], 1)


async def test_after_three_invalid_plans_the_task_runs_as_one_react_step():
    llm = model(plan="no", think=in_turn(call("add", a=1, b=2), "3"))
    result = await agent(llm).run("go")
    assert [role(request) for request in llm.requests] == ["plan"] * 3 + ["think"] * 2
    assert (result.status, result.output) == ("completed", "3")
    assert "no valid JSON" in result.plan.fallback


async def test_an_instruction_sees_the_conversation_and_its_dependencies_on_the_executors_model():
    steps = plan(
        step("a", "echo", value="needed"),
        step("b", "echo", value="unrelated"),
        step("c", "Shout it", ["a"]),
    )
    strong, cheap = ScriptedModel(steps, "done"), ScriptedModel(call("echo", value=1), "NEEDED")
    roles = [Planner(model=strong), Executor(model=cheap)]
    await agent(ScriptedModel(), actors=roles).run(
        "the task", history=[{"role": "user", "content": "older"}]
    )
    seen = said(cheap.requests[0])
    assert all(text in seen for text in ("the task", "needed", "Shout it"))
    assert "unrelated" not in seen and "older" in seen
    assert "NEEDED" in said(strong.requests[1])


async def test_plain_strings_are_a_sequence():
    llm = model(plan='["Find it", "Check it"]', work=in_turn("found", "checked"), answer="ok")
    result = await agent(llm).run("go")
    assert [s.step.dependencies for s in result.plan.steps] == [(), ("1",)]
    assert "found" in said(llm.requests[2])


async def test_there_are_no_lockstep_layers():
    second_layer_ran = asyncio.Event()

    @tool(effect="read", timeout=5)
    async def gate(wait: bool):
        await second_layer_ran.wait() if wait else second_layer_ran.set()

    steps = plan(
        step("slow", "gate", wait=True),
        step("quick", "echo", value=1),
        step("next", "gate", ["quick"], wait=False),
    )
    result = await agent(model(plan=steps, answer="ok"), gate).run("go")
    assert {status for _, status in statuses(result)} == {"done"}


@settings(derandomize=True, max_examples=25, deadline=None)
@given(st.integers(), st.integers(1, 40), st.integers(1, 6))
async def test_any_graph_runs_each_step_once_after_its_dependencies_within_the_cap(seed, size, cap):
    rng, running, done = random.Random(seed), set(), []
    needs = {n: rng.sample(range(n), min(n, rng.randint(0, 3))) for n in range(size)}

    @tool(effect="read")
    async def visit(n: int):
        running.add(n)
        assert set(needs[n]) <= set(done) and len(running) <= cap
        for _ in range(rng.randint(0, 5)):
            await asyncio.sleep(0)
        running.remove(n)
        done.append(n)

    steps = [step(n, "visit", needs[n], n=n) for n in rng.sample(range(size), size)]
    llm = model(plan=plan(*steps), answer="ok")
    result = await agent(llm, visit, limits=Limits(concurrency=cap)).run("go")
    assert (sorted(done), result.plan.revisions) == (list(range(size)), 0)


async def test_a_failure_is_reflected_on_and_finished_work_is_kept():
    @tool(effect="read")
    async def slow():
        await asyncio.sleep(0.02)
        return 5

    first = plan(step("a", "slow"), step("b", "broken"), step("c", "echo", ["b"], value=1))
    second = plan(step("a", "slow"), step("d", "add", a="${steps.a.output}", b=1))
    llm = model(plan=in_turn(first, second), reflect="Avoid the network.", answer="6")
    result = await agent(llm, slow).replace(actors=[Reflector()]).run("go")
    assert statuses(result) == [("a", "done"), ("b", "failed"), ("c", "skipped"), ("d", "done")]
    assert [seen.call.name for seen in observations(result)] == ["broken", "slow", "add"]
    assert all(text in said(llm.requests[2]) for text in ("offline", "Avoid the network."))
    assert [e.status for e in result.all(StepChanged) if e.step_id == "b"] == ["running", "failed"]


@pytest.mark.parametrize("action", ["save", "Save it"])
async def test_a_step_that_fails_verification_is_a_setback(action):
    save = tool(lambda: "ok", name="save", effect="write", verify=lambda: False)
    llm = model(
        plan=in_turn(plan(step("a", action)), plan()),
        work=lambda request: "Saved." if results(request) else call("save"),
        answer="It did not stick.",
    )
    result = await agent(llm, save).run("go")
    assert statuses(result) == [("a", "failed")]
    assert "verification failed" in said(llm.requests[-2])


async def test_revisions_are_bounded():
    llm = model(plan=plan(step("a", "Do it")), work="FAILED: cannot")
    result = await agent(llm, strategy=PlanExecute(replans=2)).run("go")
    assert (result.status, result.reason, result.plan.revisions) == ("stopped", "plan_failed", 2)


async def test_a_replan_holds_a_finished_write_once():
    charges = []

    @tool(effect="write")
    async def charge(order: str):
        charges.append(order)

    def run(*later):
        first = plan(step("a", "charge", order="A1"), step("b", "broken", ["a"]))
        return agent(model(plan=in_turn(first, *later), answer="ok"), charge).run("go")

    again = plan(step("c", "charge", order="A1"))
    assert statuses(await run(again, plan()))[-1] == ("c", "held")
    assert charges == ["A1"]
    assert statuses(await run(again, again))[-2:] == [("c", "held"), ("c", "done")]
    assert charges == ["A1"] * 3


async def test_reflecting_after_every_step():
    plans = in_turn(
        plan(step("a", "echo", value=1), step("b", "echo", value=2)),
        plan(step("c", "echo", value=3)),
        plan(),
    )
    llm = model(plan=plans, answer="ok")
    result = await agent(llm, strategy=PlanExecute(reflect_each_step=True)).run("go")
    assert [role(r) for r in llm.requests] == ["plan"] * 3 + ["answer"]
    assert statuses(result) == [("a", "done"), ("b", "skipped"), ("c", "done")]


async def test_the_output_type_applies_to_the_answer_and_not_to_steps():
    class Sum(BaseModel):
        total: int

    llm = model(plan='["Add"]', work="three", answer='{"total": 3}')
    assert (await agent(llm, output_type=Sum).run("go")).output == Sum(total=3)


async def test_the_budget_covers_the_steps():
    llm = model(plan=json.dumps(["Go on"] * 9), work="ok", think="Two steps were done.")
    result = await agent(llm, limits=Limits(steps=3)).run("go")
    assert (result.reason, result.output) == ("step_limit", "Two steps were done.")
