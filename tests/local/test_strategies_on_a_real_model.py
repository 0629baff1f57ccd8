import pytest

from fourfold import Agent, Limits
from fourfold.strategies import LATS, Auto, Call, Flow, PlanExecute, Prompt
from fourfold.tools import calculator

STRATEGIES = {
    "react": lambda _: "react",
    "plan-execute": lambda _: "plan-execute",
    "reflect each step": lambda _: PlanExecute(reflect_each_step=True),
    "reflexion": lambda _: "reflexion",
    "lats": lambda _: LATS(children=2),
    "flow": lambda _: Flow(Call("calculator", {"expression": "6*7"}), Prompt("Say ${task}")),
    "auto": lambda model: Auto(model=model),
}


@pytest.mark.parametrize("name", STRATEGIES)
async def test_each_strategy_ends_cleanly_whatever_the_model_writes(model, name):
    strategy = STRATEGIES[name](model)
    agent = Agent(model, tools=[calculator], strategy=strategy, limits=Limits(steps=5))
    result = await agent.run("What is 17 * 23?")
    assert result.status in ("completed", "stopped", "failed") and result.reason != "error"
    assert result.output.strip() and 1 <= result.usage.requests <= 6
