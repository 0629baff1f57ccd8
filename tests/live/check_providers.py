"""A few cheap checks against real providers: `make test-live`. The test command never runs them."""

import os

import pytest
from pydantic import BaseModel

from fourfold import Agent, Limits, TextDelta
from fourfold.tools import calculator

PROVIDERS = {
    "ANTHROPIC_API_KEY": os.getenv("FOURFOLD_LIVE_ANTHROPIC", "anthropic:claude-haiku-5-5"),
    "OPENAI_API_KEY": os.getenv("FOURFOLD_LIVE_OPENAI", "openai:gpt-4o-mini"),
}
TASK = "Use the calculator to find 1234 * 5678."


class Product(BaseModel):
    value: int


@pytest.fixture(params=PROVIDERS)
def agent(request):
    if not os.getenv(request.param):
        pytest.skip(f"{request.param} is not set")
    return Agent(
        PROVIDERS[request.param], tools=[calculator], limits=Limits(steps=6, tokens=30_000)
    )


async def test_a_streamed_tool_round_and_a_second_turn(agent):
    async with agent.stream(TASK, conversation="c") as run:
        text = "".join([event.text async for event in run if isinstance(event, TextDelta)])
    assert "7006652" in text.replace(",", "")
    assert run.result.steps[0].observation.value == 7006652 and run.result.usage.input_tokens
    changed = agent.replace(instructions="Answer in digits.")
    assert "7006653" in (await changed.run("And one more?", conversation="c")).output.replace(
        ",", ""
    )


@pytest.mark.parametrize("strategy", ["react", "plan-execute", "reflexion"])
async def test_typed_output(agent, strategy):
    result = await agent.replace(strategy=strategy, output_type=Product).run(TASK)
    assert result.output == Product(value=7006652), result.detail
