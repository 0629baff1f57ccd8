"""pydantic-ai's Temporal integration, with the workflow sandbox off for speed."""

import asyncio
import os
from contextlib import AsyncExitStack, asynccontextmanager

from pydantic_ai import Agent
from pydantic_ai.durable_exec.temporal import (
    PydanticAIPlugin,
    PydanticAIWorkflow,
    TemporalDurability,
)
from pydantic_ai.models.anthropic import AnthropicModel
from pydantic_ai.providers.anthropic import AnthropicProvider
from temporalio import workflow
from temporalio.client import Client
from temporalio.worker import Worker

from . import MAX_TOKENS, MODEL, Config, add, anthropic_client

config = Config(os.environ["MODEL_URL"], frozenset({"aiohttp"}), False, None, AsyncExitStack())
agent = Agent(
    AnthropicModel(MODEL, provider=AnthropicProvider(anthropic_client=anthropic_client(config))),
    name="bench",
    tools=[add],
    model_settings={"max_tokens": MAX_TOKENS},
    capabilities=[TemporalDurability()],
)


async def local(prompt: str) -> str:
    return (await agent.run(prompt)).output


@workflow.defn(sandboxed=False)
class Bench(PydanticAIWorkflow):
    __pydantic_ai_agents__ = (agent,)

    @workflow.run
    async def run(self, prompt: str) -> str:
        return await local(prompt)


async def connect() -> Client:
    return await Client.connect(os.environ["TEMPORAL_ADDRESS"], plugins=[PydanticAIPlugin()])


async def work() -> None:
    async with Worker(await connect(), task_queue="peer", workflows=[Bench]):
        print("ready", flush=True)
        await asyncio.Event().wait()


@asynccontextmanager
async def runners():
    client = await connect()

    async def remote(prompt: str) -> str:
        run_id = os.urandom(8).hex()
        return await client.execute_workflow(Bench.run, prompt, id=run_id, task_queue="peer")

    async with config.stack:
        yield remote, local
