"""fourfold on Temporal and PostgreSQL, with default settings."""

import asyncio
import os
from contextlib import asynccontextmanager

from fourfold import Agent
from fourfold.fleet import Fleet, Worker
from fourfold.models import AnthropicModel

from . import API_KEY, MAX_TOKENS, MODEL, add

model = AnthropicModel(
    MODEL, base_url=os.environ["MODEL_URL"], api_key=API_KEY, max_tokens=MAX_TOKENS
)
agent = Agent(model, name="bench", tools=[add], store=os.environ["STORE"])


async def work() -> None:
    async with agent:
        print("ready", flush=True)
        await Worker(Fleet(), [agent]).run(asyncio.Event())


@asynccontextmanager
async def runners():
    def through(runner):
        async def run(prompt: str) -> str:
            return (await runner.run(prompt)).output

        return run

    async with Fleet().agent(agent) as remote, agent.replace(store="memory") as local:
        yield through(remote), through(local)
