"""What the side-by-side table leaves out, each at the usual size and at ten times it.

The model is scripted and in the process, so these are the runtime's own costs. The longest stall is
the longest that a 1 ms timer was kept waiting.
"""

import asyncio
import json
import subprocess
import sys
import time
from itertools import count

from fourfold import Actor, Agent, Event, Limits, Request, Tool, Verifier, tool
from fourfold.history import AssistantMessage
from fourfold.models import Model, Reply, Usage
from fourfold.strategies import LATS
from fourfold.testing import call

UNLIMITED = Limits(steps=None, calls_per_turn=1000)


class Quick(Model):
    """Says what `turn` gives for the history, and costs next to nothing itself."""

    def __init__(self, turn):
        self.turn = turn

    async def complete(self, request):
        await asyncio.sleep(0)
        said, usage = self.turn(request.history), Usage(requests=1)
        if isinstance(said, str):
            return Reply(AssistantMessage(text=said), "answer", usage)
        return Reply(AssistantMessage(calls=tuple(said)), "tool_calls", usage)


@tool(effect="read")
async def read(n: int, size: int = 1) -> str:
    return "x" * size


def rounds(number, name="read", width=1, **arguments):
    def turn(history):
        done = len(history) // 2
        calls = [call(name, n=done * width + n, **arguments) for n in range(width)]
        return calls if done < number else "done"

    return Quick(turn)


def running(model, tools=(read,), status="completed", **options):
    agent = Agent(model, tools=tools, limits=UNLIMITED, **options)

    async def run(**options):
        assert (await agent.run("Go", **options)).status == status

    return run


def functions(number):
    return [tool(read.fn, name=f"read{n}", effect="read") for n in range(number)]


async def many_tools(number):
    return running(rounds(10, "read0"), functions(number))


async def building(number):
    async def build():
        Agent(rounds(0), tools=functions(number))

    return build


async def building_from_schemas(number):
    async def build():
        schema = {"type": "object", "properties": {"n": {"type": "integer"}}}
        tools = [Tool(name=f"t{n}", parameters=schema, fn=read.fn) for n in range(number)]
        Agent(rounds(0), tools=tools)

    return build


async def large_result(megabytes):
    return running(rounds(1, size=megabytes << 20))


async def parallel_calls(number):
    return running(rounds(1, width=number))


async def sync_tools(number):
    return running(rounds(number, "plain"), [tool(lambda n: n, name="plain")])


async def long_run(number):
    return running(rounds(number))


async def conversation(turns):
    run = running(Quick(lambda _: "word " * 100))
    for _ in range(turns):
        await run(conversation="c")
    return lambda: run(conversation="c")


async def large_plan(size):
    steps = [
        {"step_id": n, "action": "read", "params": {"n": n}, "dependencies": [n // 2] * bool(n)}
        for n in range(size)
    ]
    plan = json.dumps(steps)
    model = Quick(lambda history: plan if "Plan the work" in history.messages[-1].text else "done")
    return running(model, strategy="plan-execute")


async def large_tree(rollouts):
    numbers = count()

    def turn(history):
        if "<work>" in getattr(history.messages[-1], "text", ""):
            return '{"passed": true, "score": 0.5}'
        is_deep = sum(message.role == "tool" for message in history) == 3
        return "wrong" if is_deep else [call("read", n=next(numbers))]

    check = Verifier(check=never)
    return running(Quick(turn), status="failed", strategy=LATS(rollouts=rollouts), actors=[check])


async def never(_):
    return False


class Listener(Actor):
    async def hear(self, event: Event): ...


async def subscribers(number):
    return running(rounds(10), actors=[Listener() for _ in range(number)])


class Ping(Request[int]):
    n: int


class Pong(Actor):
    async def answer(self, request: Ping) -> int:
        return request.n


async def bus_requests(number):
    async def strategy(ctx):
        return sum([await ctx.ask(Ping(n=n)) for n in range(number)])

    return running(rounds(0), strategy=strategy, actors=[Pong()])


CASES = {
    "10 steps, with N tools": (many_tools, 200),
    "Building an agent of N functions": (building, 200),
    "Building an agent of N JSON Schemas": (building_from_schemas, 200),
    "One result of N MB": (large_result, 1),
    "N parallel calls": (parallel_calls, 50),
    "N steps with a sync tool": (sync_tools, 10),
    "N steps": (long_run, 100),
    "One turn after N": (conversation, 100),
    "A plan of N steps": (large_plan, 50),
    "A search of N rollouts": (large_tree, 10),
    "10 steps, with N subscribers": (subscribers, 20),
    "N journaled bus requests": (bus_requests, 1000),
}


async def measured(work) -> tuple[float, float]:
    """CPU and the longest stall, in ms."""
    stall, task = 0.0, asyncio.ensure_future(work())
    started = time.process_time()
    while not task.done():
        before = time.perf_counter()
        await asyncio.wait([task], timeout=0.001)
        stall = max(stall, time.perf_counter() - before)
    task.result()
    return (time.process_time() - started) * 1e3, stall * 1e3


async def main() -> None:
    print("| Work | N | CPU, ms | Longest stall, ms | CPU at 10 N | Stall at 10 N |")
    print("| --- " * 6 + "|")
    for name, (prepare, usual) in CASES.items():
        cells = []
        for size in (usual, usual * 10):
            work = await prepare(size)
            found = [await measured(work) for _ in range(3 if size == usual else 2)]
            cells += [f"{min(column):,.1f}" for column in zip(*found, strict=True)]
        print(f"| {name} | {usual:,} | {' | '.join(cells)} |", flush=True)


def start_up() -> None:
    print("\n| Command | Wall time, ms |\n| --- | --- |")
    for arguments in (["-c", "pass"], ["-c", "import fourfold"], ["-m", "fourfold", "--help"]):
        times = []
        for _ in range(5):
            started = time.perf_counter()
            subprocess.run([sys.executable, "-P", *arguments], check=True, capture_output=True)
            times.append(time.perf_counter() - started)
        print(f"| `python {' '.join(arguments)}` | {min(times) * 1e3:.0f} |")


if __name__ == "__main__":
    asyncio.run(main())
    start_up()
