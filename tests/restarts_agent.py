"""What the replicas of the restart drill serve. Nothing can check or safely repeat its write."""

import asyncio
import random

from fourfold import Agent, Context, tool


@tool(effect="write")
async def pay(ctx: Context, part: int) -> str:
    await asyncio.sleep(random.uniform(0, 0.5))
    with open("ledger", "a") as ledger:  # noqa: ASYNC230
        ledger.write(f"{ctx.run_id} {part}\n")
    await asyncio.sleep(random.uniform(0, 0.5))
    return "paid"


agent = Agent("openai:gpt-6-luna", tools=[pay])
