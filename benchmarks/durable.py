"""How stored bytes and resume time grow, and 1,000 durable runs at once. The model is scripted.

Usage: python durable.py [POSTGRES_URL ...]
"""

import asyncio
import os
import sys
import tempfile
import time
from pathlib import Path

from fourfold import Agent, Limits, tool
from fourfold.testing import ScriptedModel, call


async def add(a: int, b: int) -> int:
    return a + b


def agent(store: str, steps: int, latency: float = 0, pause: bool = False) -> Agent:
    def turn(request):
        done = len(request.history) // 2
        if done < steps:
            return call("add", a=done, b=1)
        return call("last", a=0, b=0) if pause and done == steps else "done"

    model = ScriptedModel(turn, latency=latency, record=False)
    tools = [add, tool(add, name="last", approval=True)]
    limits = Limits(steps=None, context_tokens=None)  # The script counts steps by the history.
    return Agent(model, name="benchmark", tools=tools, store=store, limits=limits)


async def growth(store: str, steps: int) -> str:
    async with agent(store, steps, pause=True) as first:
        waiting = await first.run("Add")
        await first.approve(waiting.run_id, waiting.approvals[0].id)
    async with agent(store, steps, pause=True) as second:
        started = time.perf_counter()
        assert (await second.resume(waiting.run_id)).status == "completed"
        return f"{(time.perf_counter() - started) * 1e3:,.0f} ms"


async def step_alone(store: str) -> str:
    async with agent(store, 200) as alone:
        await alone.run("Warm up")
        started = time.perf_counter()
        await alone.run("Add")
        return f"{(time.perf_counter() - started) * 1e3 / 200:.1f} ms"


async def crowd(store: str, *, as_turns: bool) -> str:
    async with agent(store, 5, latency=0.2) as shared:
        await shared.run("Warm up")
        chats = [os.urandom(8).hex() if as_turns else None for _ in range(1000)]
        wall, cpu = time.perf_counter(), time.process_time()
        results = await asyncio.gather(*[shared.run("Add", conversation=chat) for chat in chats])
        assert all(result.status == "completed" for result in results)
        return f"{time.perf_counter() - wall:.1f} s | {time.process_time() - cpu:.1f} s"


def main(folder: Path, postgres: list[str]) -> None:
    print("| Steps | SQLite file | Resume |\n| --- | --- | --- |")
    for steps in (100, 1000, 10_000):
        file = folder / f"{steps}.db"
        took = asyncio.run(growth(f"sqlite:///{file}", steps))
        print(f"| {steps:,} | {file.stat().st_size // 1024:,} KiB | {took} |")
    print("\n| Store | Wall time | CPU | As turns: wall time | CPU | A step of a lone run |")
    print("| --- " * 6 + "|")
    for store in ("memory", f"sqlite:///{folder}/crowd.db", *postgres):
        crowds = [asyncio.run(crowd(store, as_turns=as_turns)) for as_turns in (False, True)]
        print(
            "|", " | ".join([store.partition(":")[0], *crowds, asyncio.run(step_alone(store))]), "|"
        )


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as name:
        main(Path(name), sys.argv[1:])
