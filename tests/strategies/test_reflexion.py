import json
import re
import subprocess
import sys

import pytest
from scripts import in_turn, model, plan, results, role, step, verdict
from support import observations, said

from fourfold import Agent, Limits, Reflector, TextDelta, TextDiscarded, Verdict, Verifier, tool
from fourfold.strategies import PlanExecute, Reflexion
from fourfold.testing import ScriptedModel, call


def agent(llm, check=None, strategy="reflexion", actors=(), **options):
    return Agent(llm, strategy=strategy, actors=[Verifier(check=check), *actors], **options)


async def test_a_wrong_humaneval_solution_is_repaired_from_real_test_output(shared_data):
    problem = json.loads((shared_data / "tasks/humaneval.jsonl").read_text().splitlines()[0])

    def run_tests(code):
        program = f"{code}\n{problem['test']}\ncheck({problem['entry_point']})"
        done = subprocess.run([sys.executable, "-I", "-c", program], capture_output=True, text=True)
        return done.returncode == 0, done.stderr

    def coder(request):
        learnt = "The tests raised AssertionError" in said(request)
        return problem["prompt"] + (problem["canonical_solution"] if learnt else "    return None")

    def critic(request):
        return f"The tests raised {re.findall(r'^[A-Z][a-z]+Error', said(request), re.M)[-1]}."

    llm = model(think=coder, reflect=critic)
    result = await agent(llm, run_tests).run(problem["prompt"])
    assert (result.status, result.lessons) == ("completed", ["The tests raised AssertionError."])
    deaf = await agent(model(think=coder, reflect="Try harder."), run_tests).run(problem["prompt"])
    assert deaf.status == "failed"


async def test_a_run_that_never_passes_fails_with_its_best_attempt():
    def check(answer):
        return Verdict(passed=False, score={"a": 0.2, "b": 0.7, "c": 0.1}[answer], reason="wrong")

    text = ""
    async with agent(model(think=in_turn(*"abc")), check).stream("go") as run:
        async for event in run:
            if isinstance(event, TextDelta | TextDiscarded):
                text = text + event.text if isinstance(event, TextDelta) else text[: -event.length]
    result = run.result
    assert (result.status, result.reason, result.output, text) == (
        "failed",
        "verification",
        "b",
        "b",
    )
    assert len(result.lessons) == 2


async def test_only_the_last_three_lessons_are_shown_and_roles_have_their_own_models():
    llm, critic = model(think="no"), ScriptedModel(*[f"lesson-{n}" for n in range(4)])
    await agent(llm, lambda _: False, Reflexion(trials=5), [Reflector(model=critic)]).run("go")
    assert re.findall(r"lesson-(\d)", said(llm.requests[-1])) == ["1", "2", "3"]


@pytest.mark.parametrize(
    "unreadable", ["SUCCESS", '{"passed": "yes"}', '{"passed": true, "score": 7}', '{"passed": tr']
)
async def test_an_unreadable_verdict_is_not_a_pass(unreadable):
    llm = model(think=in_turn("one", "two"), judge=in_turn(unreadable, verdict(True)))
    assert (await agent(llm).run("go")).output == "two"


async def test_the_check_gets_the_typed_output():
    llm = model(think=in_turn("[1]", "[1, 2]"))
    result = await agent(llm, lambda numbers: sum(numbers) == 3, output_type=list[int]).run("go")
    assert result.output == [1, 2]


async def test_any_strategy_can_be_inside():
    llm = model(plan=plan(step("a", "Look")), work="seen", answer=in_turn("bad", "good"))
    result = await agent(llm, lambda a: a == "good", Reflexion(PlanExecute())).run("go")
    assert result.output == "good"
    assert "Try another way." in said([r for r in llm.requests if role(r) == "plan"][1])


async def test_a_spent_budget_stops_with_the_attempt_so_far():
    result = await agent(model(think="draft"), limits=Limits(steps=1)).run("go")
    assert (result.status, result.reason, result.output) == ("stopped", "step_limit", "draft")


def shop():
    made = []

    @tool(effect="write")
    async def write(what: str):
        made.append(what)
        return f"receipt {len(made)}"

    return write, made


def trials(*scripts):
    turns = [t for script in scripts for t in (*[call("write", what=w) for w in script], "done")]
    return model(think=in_turn(*turns))


async def test_a_later_trial_is_shown_its_writes_and_holds_them():
    write, made = shop()
    llm = trials(["charge", "email"], ["charge", "email"], ["charge"])
    result = await agent(llm, lambda _: False, tools=[write]).run("go")
    assert made == ["charge", "email"]
    assert [seen.status for seen in observations(result)] == ["ok", "ok", "held", "held", "held"]
    assert 'write({"what":"charge"}) -> receipt 1' in said(llm.requests[4])
    assert "old result: receipt 1" in results(llm.requests[5])[0]


@pytest.mark.parametrize(
    ("second", "expected"),
    [(["test", "test"], ["test", "test"]), (["edit", "test"], ["test", "edit", "test"])],
)
async def test_asking_again_or_another_write_releases_the_hold(second, expected):
    write, made = shop()
    await agent(trials(["test"], second), lambda _: False, Reflexion(trials=2), tools=[write]).run(
        "go"
    )
    assert made == expected
