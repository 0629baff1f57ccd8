"""Runs that start together against a scripted provider with a limit or an outage, over HTTP."""

import asyncio
import multiprocessing
import time
from collections import Counter

import aiohttp

from fourfold import Agent, tool
from fourfold.models import Listener, OpenAIChatModel
from fourfold.models.endpoint import Endpoint
from fourfold.models.remote import Sender
from fourfold.testing import Raw, ScriptedServer, call

RATE, SLOTS, REPLY_SECONDS, OUTAGE = 50, 10, 0.2, 20
# The kind of limit, its Retry-After, seconds of outage, runs, and requests in each run.
CASES = [
    (kind, told, 0, runs, 1)
    for kind in ("window", "bucket", "slots")
    for told in ("1", None)
    for runs in (300, 3000)
] + [("none", None, 0, 3000, 1), ("none", None, OUTAGE, 3000, 1), ("window", "1", OUTAGE, 1000, 3)]


def provider(kind, told, outage, steps, refused):
    started, seconds, tokens, filled, busy = None, Counter(), RATE, 0, 0

    def refuse(status):
        refused.value += 1
        headers = {"retry-after": told} if told and status == 429 else {}
        return Raw(status, {"error": {"message": "Not now."}}, headers)

    async def reply(request):
        nonlocal started, tokens, filled, busy
        started = started or time.monotonic()
        now = time.monotonic() - started
        tokens, filled = min(RATE, tokens + (now - filled) * RATE), now
        if now < outage:
            return refuse(503)
        full = {"window": seconds[int(now)] >= RATE, "bucket": tokens < 1, "slots": busy >= SLOTS}
        if full.get(kind):
            return refuse(429)
        seconds[int(now)], tokens, busy = seconds[int(now)] + 1, tokens - 1, busy + 1
        await asyncio.sleep(REPLY_SECONDS)
        busy -= 1
        done = sum(message["role"] == "tool" for message in request["messages"])
        return call("look", page=done) if done + 1 < steps else "Done."

    return reply


def serve(pipe, *settings):
    async def main():
        async with ScriptedServer(provider(*settings)) as server:
            pipe.send(server.url)
            await asyncio.to_thread(pipe.recv)

    asyncio.run(main())


@tool(effect="read")
async def look(page: int) -> int:
    return page


async def measure(url, runs):
    async with aiohttp.ClientSession(connector=aiohttp.TCPConnector(limit=0)) as session:
        model = OpenAIChatModel("m", base_url=f"{url}/v1", api_key="k", client=session)
        async with Agent(model, tools=[look]) as agent:
            started = time.monotonic()
            results = await asyncio.gather(*(agent.run("Go") for _ in range(runs)))
            assert {result.output for result in results} == {"Done."}
            return time.monotonic() - started


async def healthy(requests=100_000):
    """Microseconds that a request spends on passing an open gate."""
    sender = Sender("m", Endpoint("http://127.0.0.1", "/", "k", {}), None, None)
    listener, started = Listener(), time.process_time()

    async def once():
        pass

    for _ in range(requests):
        await sender.send(once, listener)
    return (time.process_time() - started) / requests * 1e6


def main():
    print(f"An open gate: {asyncio.run(healthy()):.1f} µs a request\n")
    print("| Limit | Retry-After | Outage s | Runs | Requests | Ideal s | Took s | Refused |")
    print("| --- " * 8 + "|")
    for kind, told, outage, runs, steps in CASES:
        (ours, theirs), refused = multiprocessing.Pipe(), multiprocessing.Value("i", 0)
        settings = (theirs, kind, told, outage, steps, refused)
        server = multiprocessing.Process(target=serve, args=settings, daemon=True)
        server.start()
        took = asyncio.run(measure(ours.recv(), runs))
        ours.send("stop")
        server.join()
        at_first = {"window": RATE, "bucket": RATE, "slots": SLOTS, "none": runs * steps}[kind]
        ideal = outage + (runs * steps - at_first) / RATE + REPLY_SECONDS
        row = (kind, told or "none", outage, runs, runs * steps, f"{ideal:.1f}", f"{took:.1f}")
        print("|", " | ".join(map(str, (*row, refused.value))), "|", flush=True)


if __name__ == "__main__":
    main()
