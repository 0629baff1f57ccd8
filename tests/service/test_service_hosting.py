"""The service inside another app, its credentials, and what it leaves behind."""

import asyncio
import logging
import random

import aiohttp
import pytest
from fastapi import FastAPI
from opentelemetry.sdk.trace import SpanProcessor, TracerProvider
from running import serving
from serving import TOKENS, client, service

from fourfold import Agent, ConfigurationError, Context, tool
from fourfold.service import User, create_app
from fourfold.service.config import Config
from fourfold.telemetry import Telemetry
from fourfold.testing import ScriptedModel, call

RUNS = "/v1/agents/agent/runs"


@pytest.fixture(autouse=True)
def no_tokens(monkeypatch):
    monkeypatch.delenv("FOURFOLD_TOKEN", raising=False)
    monkeypatch.delenv("FOURFOLD_SUPERADMIN_TOKEN", raising=False)


class Spans(SpanProcessor):
    def __init__(self):
        self.started, self.ended = 0, []
        provider = TracerProvider()
        provider.add_span_processor(self)
        self.telemetry = Telemetry(tracer_provider=provider)

    def on_start(self, span, parent_context=None):
        self.started += 1

    def on_end(self, span):
        self.ended.append(span)


def tasks():
    """Without the one task that sse-starlette keeps on each loop, to notice a shutdown."""
    return {t for t in asyncio.all_tasks() if t.get_coro().__name__ != "_poll_for_shutdown"}


def hosting(app, **options):
    host = FastAPI(**options)
    host.mount("/agents", app)
    return serving(host)


async def test_mounted_it_uses_the_hosts_users_and_deps():
    async def authenticate(request):
        return User(name) if (name := request.headers.get("x-user")) else None

    @tool(effect="read")
    async def whose(ctx: Context) -> str:
        return ctx.deps

    agent = Agent(ScriptedModel(call("whose"), "Done."), tools=[whose])
    app = create_app(agents=[agent], store="memory", authenticate=authenticate, deps=str.upper)
    async with hosting(app, lifespan=app.lifespan) as url, client(f"{url}/agents") as http:
        assert (await http.get("/ready")).status_code == 200
        assert (await http.get("/v1/runs")).status_code == 401
        assert (await http.get("/_plugins/_ml/agents/x")).json()["status"] == 401
        assert (await http.get("/v1/runs", headers={"x-user": "fourfold:admin"})).status_code == 403
        reply = await http.post(RUNS, json={"task": "Who?"}, headers={"x-user": "ana"})
        assert reply.json()["steps"][0]["observation"] == "ANA"


async def test_mounted_without_its_lifespan_it_says_so():
    async with hosting(create_app(store="memory")) as url, client(url) as http:
        reply = await http.get("/agents/health")
    assert reply.status_code == 503 and "lifespan=service.lifespan" in reply.text


async def test_without_credentials_it_makes_a_token(capsys):
    app = create_app(store="memory")
    async with hosting(app, lifespan=app.lifespan) as url:
        async with client(url) as http:
            assert (await http.get("/agents/health")).status_code == 200
        token = capsys.readouterr().err.split()[-1]
        for given, status in [(None, 401), ("wrong", 401), (token, 200)]:
            async with client(url, given) as http:
                assert (await http.get("/agents/openapi.json")).status_code == status


def test_nobody_takes_a_built_in_name_or_token(monkeypatch):
    def with_user(name):
        return create_app(Config.parse({"users": [{"name": name, "token": "t"}]}), store="memory")

    with pytest.raises(ConfigurationError, match="may not begin"):
        with_user("fourfold:admin")
    monkeypatch.setenv("FOURFOLD_SUPERADMIN_TOKEN", "t")
    with pytest.raises(ConfigurationError, match="same token"):
        with_user("ana")


async def test_a_traceparent_is_the_parent_of_the_runs_span():
    spans = Spans()
    async with service(agents=[Agent(ScriptedModel("Hi."), telemetry=spans.telemetry)]) as s:
        headers = {"traceparent": f"00-{7:032x}-{9:016x}-01"}
        await s.ana.post(RUNS, json={"task": "Hi"}, headers=headers)
    assert (spans.ended[-1].parent.trace_id, spans.ended[-1].parent.span_id) == (7, 9)


async def test_500_clients_that_disconnect_at_random_leave_nothing_behind(tmp_path, caplog):
    chance, spans, release = random.Random(6), Spans(), asyncio.Event()
    everyone, before = asyncio.Barrier(501), tasks()

    async def answer(_):
        await release.wait()
        return "word " * 10

    async def visit(http, number, lines):
        body = {"task": "Go", "mode": "stream", "conversation": f"c{number // 2}"}
        async with http.post(RUNS, json=body) as reply:
            assert reply.status == 200
            await everyone.wait()
            for _ in range(lines):
                await reply.content.readline()
            reply.close()

    agent = Agent(ScriptedModel(answer, record=False), telemetry=spans.telemetry)
    async with service(agents=[agent], store=f"sqlite:///{tmp_path}/db") as s:
        await s.nobody.get("/ready")
        idle, served = tasks(), s.hub.fixed["agent"].agent
        async with (
            aiohttp.ClientSession(
                s.url,
                headers={"Authorization": f"Bearer {TOKENS['ana']}"},
                connector=aiohttp.TCPConnector(limit=0),
            ) as http,
            asyncio.TaskGroup() as visits,
        ):
            for number in range(500):
                visits.create_task(visit(http, number, chance.randrange(50)))
            await everyone.wait()
            assert served.in_flight == 500
            release.set()
        while extra := tasks() - idle:
            _, left = await asyncio.wait(extra, timeout=60)
            assert not left
        records = await s.hub.store.runs(limit=None)
        assert [(r.state, r.holder) for r in records] == [("completed", "")] * 500
        assert served.in_flight == 0
    assert spans.started == len(spans.ended) >= 1000
    assert tasks() == before
    assert not [record for record in caplog.records if record.levelno >= logging.WARNING]
