"""Plan-and-Execute against its critical path, and against ReAct. All latencies are scripted."""

import asyncio
import json
import random
import time

from fourfold import Agent, Limits, tool
from fourfold.testing import ScriptedModel, call

MODEL_SECONDS = 1.0


@tool(effect="read")
async def wait(step: int, seconds: float) -> int:
    await asyncio.sleep(seconds)
    return step


async def critical_path(size: int, seed: int) -> float:
    """Wall time over the longest chain, on a random graph, with the default limits."""
    rng, steps, finish = random.Random(seed), [], []
    for n in range(size):
        needs = rng.sample(range(n), min(n, rng.randint(1, 3)))
        seconds = rng.uniform(0.02, 0.2)
        finish.append(seconds + max((finish[need] for need in needs), default=0))
        params = {"step": n, "seconds": seconds}
        steps.append({"step_id": n, "action": "wait", "params": params, "dependencies": needs})
    model = ScriptedModel(json.dumps(steps), "A summary, or the answer.", "The answer.")
    agent = Agent(model, tools=[wait], strategy="plan-execute")
    started = time.perf_counter()
    result = await agent.run("Run the graph")
    elapsed = time.perf_counter() - started
    assert [step.status for step in result.plan.steps] == ["done"] * size
    return elapsed / max(finish)


async def lookups(count: int, tool_seconds: float, way: str) -> str:
    @tool(effect="read")
    async def lookup(key: int) -> str:
        """Look a record up."""
        await asyncio.sleep(tool_seconds)
        return f"{key:04}" * 512

    calls = [call("lookup", key=key) for key in range(count)]
    steps = [{"step_id": k, "action": "lookup", "params": {"key": k}} for k in range(count)]
    turns = {"serial": calls, "parallel": [calls], "plan": [json.dumps(steps)]}[way]
    agent = Agent(
        ScriptedModel(*turns, "done", latency=MODEL_SECONDS),
        tools=[lookup],
        strategy="plan-execute" if way == "plan" else "react",
        limits=Limits(steps=count + 1),
    )
    started = time.perf_counter()
    result = await agent.run(f"Look up records 0 to {count - 1}")
    assert sum(bool(step.observation) for step in result.steps) == count
    return f"{time.perf_counter() - started:.1f} s, {result.usage.input_tokens:,}"


async def main() -> None:
    await critical_path(2, 0)
    print("| Steps | Wall time over critical path, worst of 5 graphs |\n| --- | --- |")
    for size in (5, 50, 500, 5000):
        print(f"| {size} | {max([await critical_path(size, seed) for seed in range(5)]):.3f} |")
    print(
        "\n| Lookups | Tool latency | ReAct, one call a turn | ReAct, parallel | Plan-and-Execute |"
    )
    print("| --- " * 5 + "|")
    cases = [(count, seconds) for count in (2, 5, 20) for seconds in (0.2, 2)]
    ways = ("serial", "parallel", "plan")
    rows = [asyncio.gather(*[lookups(*case, way) for way in ways]) for case in cases]
    for (count, seconds), row in zip(cases, rows, strict=True):
        print(f"| {count} | {seconds} s | {' | '.join(await row)} |")


if __name__ == "__main__":
    asyncio.run(main())
