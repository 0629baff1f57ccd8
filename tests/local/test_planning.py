"""A coached model's program is read as a plan."""

import json

import pytest

from fourfold import Agent, Limits
from fourfold.messages import PlanDraft
from fourfold.models.local.planning import as_plan
from fourfold.testing import ScriptedModel


def steps(program, finished=()):
    return [tuple(step.values()) for step in as_plan(program, finished, ["f"])["steps"]]


@pytest.mark.parametrize(
    ("written", "meant"),
    [
        ("a", "${steps.a.output}"),
        ('a["items"][0]', "${steps.a.output.items.0}"),
        ("f\"{a['n']} * {a}\"", "${steps.a.output.n} * ${steps.a.output}"),
        ('"{a}, y=1)"', "{a}, y=1)"),
        ('[1.5, {"k": null}]', [1.5, {"k": None}]),
        ("False", False),
    ],
)
def test_arguments(written, meant):
    assert steps(f"# Why.\nb = f(x={written}, y=2)\n# Done.") == [("b", "f", {"x": meant, "y": 2})]


def test_a_name_that_is_taken_gets_a_new_id_and_the_helper_is_a_worker():
    first, second = steps('a = f(x=a)\nb = helper(task=f"Read {a}")', finished=["a"])
    assert first == ("a-2", "f", {"x": "${steps.a.output}"})
    assert second == ("b", "Read ${steps.a-2.output}", {})


async def test_the_plan_passes_results_on():
    def f(x: int) -> dict:
        return {"next": x + 1}

    plan = as_plan('a = f(x=1)\nb = f(x=a["next"])', (), ["f"])
    agent = Agent(ScriptedModel(json.dumps(plan), "3"), tools=[f], strategy="plan-execute")
    calls = [step.action.arguments for step in (await agent.run("Count.")).steps if step.action]
    assert calls == [{"x": 1}, {"x": 2}]


async def test_a_real_model_can_only_plan_real_calls(model):
    def weather(city: str, days: int = 1) -> str:
        """The weather in a city."""
        return "sunny"

    agent = Agent(model, tools=[weather], strategy="plan-execute", limits=Limits(steps=1))
    first = (await agent.run("What is the weather in Oslo?")).all(PlanDraft)[0].steps[0]
    assert first.action == "weather" and "city" in first.params
