"""Providers with limits and outages, on a clock that jumps over every wait."""

import asyncio
import itertools
import random
from collections import Counter

import httpx
from clock import InstantLoop

from fourfold.errors import ModelError
from fourfold.history import History
from fourfold.models import ModelRequest, OpenAIChatModel

_paths = itertools.count()
DONE = {"choices": [{"message": {"content": "Done."}, "finish_reason": "stop"}]}


def simulate(main, monkeypatch):
    loop = InstantLoop()
    for module in ("gate", "patience", "remote"):
        monkeypatch.setattr(f"fourfold.models.{module}.monotonic", loop.time)
    monkeypatch.setattr("fourfold.models.remote.random", random.Random(1))
    with asyncio.Runner(loop_factory=lambda: loop) as runner:
        runner.run(main)


def now():
    return asyncio.get_running_loop().time()


def refusal(status, retry_after=None):
    headers = {} if retry_after is None else {"retry-after": str(retry_after)}
    return httpx.Response(status, json={"error": {"message": "Not now."}}, headers=headers)


class Provider:
    """`rule(provider, body)` returns a refusal, raises, or lets the request in."""

    def __init__(self, rule=lambda *_: None, seconds=0.2):
        self.rule, self.seconds = rule, seconds
        self.url = f"http://127.0.0.1/{next(_paths)}"
        self.client = httpx.AsyncClient(transport=httpx.MockTransport(self._serve))
        self.requests, self.taken, self.each_second, self.busy = [], [], Counter(), 0

    @property
    def refused(self):
        return len(self.requests) - len(self.taken)

    def model(self, name="m", **options):
        options = {"api_key": "k", "context_window": 100_000, **options}
        return OpenAIChatModel(name, base_url=self.url, client=self.client, **options)

    async def _serve(self, request):
        self.requests.append(now())
        await asyncio.sleep(0.01)
        response = self.rule(self, request.content)
        if response := await response if asyncio.iscoroutine(response) else response:
            return response
        self.taken.append(request.content)
        self.each_second[int(now())] += 1
        self.busy += 1
        await asyncio.sleep(self.seconds)
        self.busy -= 1
        return httpx.Response(200, json=DONE)


def per_second(limit, retry_after=None):
    return lambda p, _: p.each_second[int(now())] >= limit and refusal(429, retry_after)


def at_once(limit, retry_after=None):
    return lambda p, _: p.busy >= limit and refusal(429, retry_after)


def until(seconds, rule, then=lambda *_: None):
    return lambda *args: (rule if now() < seconds else then)(*args)


def failing(status, retry_after=None):
    return lambda *_: refusal(status, retry_after)


async def answer(model, text="Hello", after=0):
    """The reply's text, or the error."""
    await asyncio.sleep(after)
    try:
        return (await model.complete(ModelRequest(History([text])))).message.text
    except ModelError as error:
        return error


async def answers(model, count, every=0):
    async with model:
        return await asyncio.gather(*(answer(model, f"<{n}>", n * every) for n in range(count)))
