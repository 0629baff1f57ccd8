"""The service's CPU for a request, over the library's for the same run: one tool call and an
answer of 20 words. The model is scripted, and the HTTP client is another process, not counted.

Usage: python service.py
"""

import asyncio
import multiprocessing
import os
import statistics
import tempfile
import time
from concurrent.futures import ProcessPoolExecutor
from functools import partial

import aiohttp

from fourfold import Agent
from fourfold.service import create_app
from fourfold.service.serving import Server, listen
from fourfold.testing import ScriptedModel, call

REQUESTS, AT_ONCE, ROUNDS = 50, 10, 3


async def add(a: int, b: int) -> int:
    return a + b


def turn(request):
    return call("add", a=1, b=2) if len(request.history) == 1 else "word " * 20


async def repeat(request) -> None:
    async def worker():
        for _ in range(REQUESTS // AT_ONCE):
            await request()

    await asyncio.gather(*[worker() for _ in range(AT_ONCE)])


async def in_library(agent: Agent, mode: str) -> None:
    if mode == "wait":
        result = await agent.run("Add", owner="ana")
    else:
        async with agent.stream("Add", owner="ana") as run:
            async for _ in run:
                pass
        result = run.result
    assert result.status == "completed"


def over_http(url: str, token: str, mode: str) -> None:
    async def request(http):
        async with http.post("/v1/agents/agent/runs", json={"task": "Add", "mode": mode}) as reply:
            assert b'"status":"completed"' in await reply.read()

    async def send():
        async with aiohttp.ClientSession(url, headers={"Authorization": f"Bearer {token}"}) as http:
            await repeat(partial(request, http))

    asyncio.run(send())


async def cpu_ms(work) -> float:
    rounds = []
    for _ in range(1 + ROUNDS):  # The first warms up.
        started = time.process_time()
        await work()
        rounds.append((time.process_time() - started) * 1e3 / REQUESTS)
    return statistics.median(rounds[1:])


async def measure(store: str, client: ProcessPoolExecutor) -> None:
    token = os.environ["FOURFOLD_TOKEN"] = os.urandom(16).hex()
    # Like a real model, it answers only after the client has begun to listen.
    model = ScriptedModel(turn, latency=0.01, record=False)
    app = create_app(agents=[Agent(model, tools=[add])], store=store)
    server, listener = Server(app), listen("127.0.0.1", 0)
    url = f"http://127.0.0.1:{listener.getsockname()[1]}"
    elsewhere = partial(asyncio.get_running_loop().run_in_executor, client)
    async with app.lifespan():
        serving = asyncio.create_task(server.serve([listener]))
        agent = app.hub.fixed["agent"].agent
        for mode in ("wait", "stream"):
            library = await cpu_ms(partial(repeat, partial(in_library, agent, mode)))
            service = await cpu_ms(partial(elsewhere, over_http, url, token, mode))
            figures = " | ".join(f"{ms:.2f} ms" for ms in (library, service, service - library))
            print(f"| {store.partition(':')[0]} | {mode} | {figures} |")
        server.should_exit = True
        await serving


if __name__ == "__main__":
    print("| Store | Mode | Library | Service | Added |\n| --- | --- | --- | --- | --- |")
    spawn = multiprocessing.get_context("spawn")
    with tempfile.TemporaryDirectory() as folder, ProcessPoolExecutor(1, spawn) as client:
        for store in ("memory", f"sqlite:///{folder}/runs.db"):
            asyncio.run(measure(store, client))
