"""Many runs on one agent, with everything going wrong.

Usage: python soak.py RUNS [anthropic|chat|responses]

The scripted server refuses any history that a provider would, so each later turn of a conversation
checks what the earlier ones stored.
"""

import asyncio
import gc
import os
import random
import sys
import threading
import time
from collections import Counter
from pathlib import Path

from opentelemetry.sdk.trace import SpanProcessor, TracerProvider

from fourfold import Actor, Agent, Limits, ModelError, Observation, Telemetry, tool
from fourfold.stores import MemoryStore
from fourfold.testing import Raw, ScriptedServer, Streamed, call

AT_ONCE, BATCH, TURNS = 250, 1000, 3
rng, totals = random.Random(0), Counter()


class OpenSpans(SpanProcessor):
    def on_start(self, span, parent_context=None):
        totals["open spans"] += 1

    def on_end(self, span):
        totals["open spans"] -= 1


class Broken(Actor):
    async def hear(self, event: Observation):
        raise RuntimeError


@tool(effect="read", timeout=0.05)
async def look(hang: bool):
    await asyncio.sleep(9 if hang else 0)


@tool(effect="write", timeout=0.05)
def save(hang: bool, n: int = 0):
    time.sleep(0.08 if hang else 0)


def turn(_):
    said = "a few words"
    if rng.random() < 0.3:
        hang, n = rng.random() < 0.1, rng.randrange(2**30)
        said = rng.choices([call("look", hang=hang), call("save", hang=hang, n=n)], k=2)
    faults = [
        Raw(429, {"error": {"message": "slow down"}}, {"retry-after": "0"}),
        Raw(529, {"error": {"type": "overloaded_error", "message": "busy"}}, {"retry-after": "0"}),
        *[Streamed(said, fault=fault, after=1) for fault in ("end", "drop", "overload")],
        Streamed(said, gap=0.02),
    ]
    return rng.choice(faults) if rng.random() < 0.12 else said


async def one(agent, run_id, conversation):
    options, way = {"run_id": run_id, "conversation": conversation}, rng.random()
    try:
        if way < 0.1:
            async with asyncio.timeout(rng.uniform(0, 0.5)):
                await agent.run("Go", **options)
        elif way < 0.25:
            async with agent.stream("Go", **options) as run:
                async for _ in run:
                    if rng.random() < 0.2:
                        break
        else:
            await agent.run("Go", **options)
    except TimeoutError:
        pass
    except ModelError as error:
        assert error.retryable, error  # A 400 would be a history that the server refused.


def is_valid(history):
    for message, following in zip(history, [*history[1:], None], strict=False):
        asked = [made.id for made in getattr(message, "calls", ())]
        if asked != [result.call_id for result in getattr(following, "results", ())]:
            return False
    return not history or history[-1].role == "assistant"


async def batch(agent, server, first):
    ids = iter(range(first, first + BATCH, TURNS + 1))

    async def client():
        for n in ids:
            await one(agent, str(n), None)
            for later in range(n + 1, n + TURNS + 1):
                await one(agent, str(later), f"c{n}")
            assert is_valid(await agent.history(f"c{n}"))

    await asyncio.gather(*[client() for _ in range(AT_ONCE)])
    totals.update(record.state for record in await agent.store.runs(limit=None))
    assert not totals["running"] and not totals["open spans"], totals
    await agent.store.prune(time.time() + 1)
    for kept in (server.requests, server.headers, server.connections):
        kept.clear()


def footprint():
    gc.collect()
    return {
        "tasks": len(asyncio.all_tasks()),
        "files and sockets": len(os.listdir("/proc/self/fd")),
        "threads": threading.active_count(),
        "objects": len(gc.get_objects()),
        "MB": int(Path("/proc/self/statm").read_text().split()[1]) * os.sysconf("SC_PAGESIZE")
        >> 20,
    }


async def soak(runs, dialect):
    provider = TracerProvider()
    provider.add_span_processor(OpenSpans())
    async with ScriptedServer(turn, thinking=True) as server:
        agent = Agent(
            getattr(server, dialect)(retries=1),
            tools=[look, save],
            actors=[Broken()],
            limits=Limits(steps=4),
            store=MemoryStore(keep_runs=BATCH),
            telemetry=Telemetry(tracer_provider=provider),
        )
        marks = []
        for starts in ([-BATCH], range(0, runs, BATCH)):  # The first batch only warms up.
            async with agent:
                for first in starts:
                    await batch(agent, server, first)
            await asyncio.sleep(0.3)  # For the server to see its connections close.
            marks.append(footprint())
    before, after = marks
    print(f"before: {before}\nafter: {after}\nruns: {dict(+totals)}")
    assert all(after[name] <= before[name] for name in ("tasks", "files and sockets"))
    assert after["threads"] <= before["threads"] + 16  # Idle threads are kept for ten seconds.
    assert after["objects"] < before["objects"] + 3000 and after["MB"] < before["MB"] + 40


if __name__ == "__main__":
    asyncio.run(soak(int(sys.argv[1]), sys.argv[2] if sys.argv[2:] else "chat"))
