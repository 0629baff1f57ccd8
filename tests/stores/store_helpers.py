"""What the stores' tests share. Run as a script, it writes the current format's fixture."""

import asyncio
import multiprocessing
import time
from concurrent.futures import ProcessPoolExecutor
from pathlib import Path

from fourfold import Agent, tool
from fourfold.stores import RunKey, RunRecord, SQLiteStore, schema
from fourfold.testing import ScriptedModel, call

FIXTURES = Path(__file__).parent / "fixtures"


async def add(store, run_id, conversation=None):
    key, now = RunKey("agent", "", run_id), time.time()
    assert await store.create(RunRecord(key, conversation, "task", now, now), b"1")
    return key


def processes(count):
    return ProcessPoolExecutor(count, multiprocessing.get_context("spawn"))


def shop(store, *turns, refunded=None):
    async def price(item: str) -> int:
        """What an item costs."""
        return 12

    async def refund(amount: int) -> str:
        """Pay money back."""
        refunded.append(amount)
        return "refunded"

    tools = [tool(price, effect="read"), tool(refund, effect="write", approval=True)]
    return Agent(ScriptedModel(*turns), name="shop", rules="Be brief.", tools=tools, store=store)


async def write_fixture(path):
    store = SQLiteStore(path)
    await shop(store, call("price", item="tea"), "12.").run("How much is tea?", run_id="done")
    await shop(store, "Hello, Ann.").run("I am Ann.", conversation="chat", owner="ann")
    await shop(store, "Noted.").run("I like tea.", conversation="chat", owner="ann")
    asking = shop(store, call("price", item="tea"), call("refund", amount=12))
    await asking.run("Refund my tea.", run_id="waiting")


if __name__ == "__main__":
    fixture = FIXTURES / f"format-{len(schema.MIGRATIONS)}.sqlite"
    assert not fixture.exists(), "a released format's fixture is never written again"
    asyncio.run(write_fixture(fixture))
