"""A few cheap checks against real providers: `make test-live`. The test command never runs them."""

import os

import pytest
from pydantic import BaseModel

from fourfold import Agent, Limits, TextDelta
from fourfold.models.providers import PROVIDERS
from fourfold.tools import calculator

# FOURFOLD_LIVE_GROQ and the like name another model. On Azure it is the name of a deployment.
MODELS = {
    "anthropic": "claude-haiku-5-5",
    "openai": "gpt-6-luna",
    "openai-chat": "gpt-5.5",
    "azure": "gpt-6-luna",
    "bedrock": "global.anthropic.claude-haiku-5-5",
    "vertex": "claude-haiku-5-5",
    "google": "gemini-3.8-flash",
    "groq": "openai/gpt-oss-120b",
    "mistral": "mistral-small-latest",
    "deepseek": "deepseek-v4-flash",
    "openrouter": "openai/gpt-oss-120b",
    "together": "zai-org/GLM-5.3-Flash",
    "xai": "grok-4.3",
    "ollama": "gpt-oss:20b",
}
# What shows that a provider is set up, where that need not be a key.
SIGNS = {"vertex": ["ANTHROPIC_VERTEX_PROJECT_ID"], "ollama": ["OLLAMA_BASE_URL"]}
TASK = "Use the calculator to find 1234 * 5678."


class Product(BaseModel):
    value: int


@pytest.fixture(params=[*PROVIDERS, "openai-chat"])
def agent(request):
    prefix = request.param
    choice = f"FOURFOLD_LIVE_{prefix.upper().replace('-', '_')}"
    signs = SIGNS.get(prefix) or PROVIDERS[prefix.partition("-")[0]].key_variables
    if not any(map(os.getenv, (choice, *signs))):
        pytest.skip(f"{signs[0]} is not set")
    name = os.getenv(choice, MODELS[prefix]).removeprefix(f"{prefix}:")
    return Agent(f"{prefix}:{name}", tools=[calculator], limits=Limits(steps=6, tokens=30_000))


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
