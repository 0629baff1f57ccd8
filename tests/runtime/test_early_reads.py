"""A read begins while the model is still writing, unless something could refuse it."""

import asyncio

import pytest
from opentelemetry.sdk.trace import TracerProvider
from opentelemetry.sdk.trace.export import SimpleSpanProcessor
from opentelemetry.sdk.trace.export.in_memory_span_exporter import InMemorySpanExporter

from fourfold import Actor, Agent, Context, Limits, Proceed, Telemetry, ToolContext, tool
from fourfold.messages import Act, Observation, Thought
from fourfold.testing import ScriptedServer, Streamed, call

DIALECTS = ["anthropic", "chat", "responses"]


class Desk:
    """Notes each call that begins."""

    def __init__(self):
        self.log = []

    async def look(self, key: str) -> str:
        self.log.append(f"look {key}")
        return f"{key} is there"

    async def change(self, key: str) -> str:
        self.log.append(f"change {key}")
        return "changed"

    def tools(self, **options):
        return [tool(self.look, effect="read", **options), tool(self.change, effect="write")]


def looks(*keys):
    return [call("look", key=key) for key in keys]


async def begun_before_the_end(dialect, desk, calls, *before, **settings):
    """The reply stalls after its last piece, and the run is cancelled then."""
    stalled = Streamed(
        [*calls, call("look", key="last")], fault="stall", after=2 * len(calls) + 1, gap=0.005
    )
    asked = asyncio.Event()
    async with ScriptedServer(*before, lambda _: asked.set() or stalled) as server:
        agent = Agent(getattr(server, dialect)(), **{"tools": desk.tools()} | settings)
        run = asyncio.create_task(agent.run("Look.", deps=desk))
        await asked.wait()
        await asyncio.sleep(0.3)
        run.cancel()
        await asyncio.wait([run])
    return desk.log


@pytest.mark.parametrize("dialect", DIALECTS)
async def test_reads_begin_early_up_to_the_first_write(dialect):
    calls = [*looks("a", "b"), call("change", key="a"), *looks("c")]
    assert await begun_before_the_end(dialect, Desk(), calls) == ["look a", "look b"]


@pytest.mark.parametrize("dialect", DIALECTS)
async def test_each_runs_once_and_the_journal_is_the_same(dialect):
    journals = []
    for gap in 0, 0.01:
        desk = Desk()
        async with ScriptedServer(Streamed(looks("a", "b", "a"), gap=gap), "Done.") as server:
            result = await Agent(getattr(server, dialect)(), tools=desk.tools()).run("Look.")
        assert sorted(desk.log) == ["look a", "look a", "look b"]
        assert [step.observation.call.id for step in result.steps[:3]] == [
            c.id for c in result.all(Thought)[0].calls
        ]
        journals.append(sorted((e.meta.path, e.wire_name) for e in result.events))
    assert journals[0] == journals[1]


class Policy(Actor):
    async def check(self, request: Act, proceed: Proceed) -> Observation:
        return await proceed(request)


async def with_deps(ctx: ToolContext, key: str) -> str:
    return await ctx.deps.look(key)


async def with_context(ctx: Context, key: str) -> str:
    return await ctx.deps.look(key)


@pytest.mark.parametrize(
    ("settings", "begun"),
    [
        (lambda desk: {"actors": [Policy()]}, []),
        (lambda desk: {"tools": desk.tools(approval=True)}, []),
        (lambda desk: {"tools": desk.tools(external=True)}, []),
        (lambda desk: {"tools": [desk.look]}, []),
        (lambda desk: {"tools": [tool(with_context, name="look", effect="read")]}, []),
        (
            lambda desk: {"tools": [tool(with_deps, name="look", effect="read")]},
            ["look a", "look b"],
        ),
        (lambda desk: {"limits": Limits(tool_calls=1)}, ["look a"]),
        (lambda desk: {"limits": Limits(calls_per_turn=1)}, ["look a"]),
    ],
)
async def test_nothing_begins_that_something_could_refuse(settings, begun):
    desk = Desk()
    assert await begun_before_the_end("anthropic", desk, looks("a", "b"), **settings(desk)) == begun


async def test_nor_what_the_guard_would_refuse():
    log = await begun_before_the_end("anthropic", Desk(), looks("a"), *looks(*"aaaa"))
    assert log == ["look a"] * 4


@pytest.mark.parametrize("dialect", DIALECTS)
async def test_a_reply_that_breaks_off_drops_its_reads(dialect):
    ended = []

    async def look(key: str) -> str:
        try:
            await asyncio.sleep(0 if ended else 60)
            return "fresh"
        finally:
            ended.append(key)

    broken = Streamed(looks("a", "b"), gap=0.05, fault="drop", after=3)
    async with ScriptedServer(broken, looks("a"), "Done.") as server:
        agent = Agent(getattr(server, dialect)(), tools=[tool(look, effect="read")])
        result = await agent.run("Look.")
    assert ([seen.text for seen in result.all(Observation)], ended) == (["fresh"], ["a", "a"])


async def test_what_an_early_read_traces_is_under_its_action():
    provider, spans = TracerProvider(), InMemorySpanExporter()
    provider.add_span_processor(SimpleSpanProcessor(spans))

    async def look(key: str) -> str:
        provider.get_tracer("shop").start_span("query").end()
        return key

    async with ScriptedServer(Streamed(looks("a", "b"), gap=0.02), "Done.") as server:
        agent = Agent(
            server.chat(),
            tools=[tool(look, effect="read")],
            telemetry=Telemetry(tracer_provider=provider),
        )
        await agent.run("Look.")
    by_id = {span.context.span_id: span for span in spans.get_finished_spans()}
    actions = [by_id[span.parent.span_id] for span in by_id.values() if span.name == "query"]
    assert [action.attributes["gen_ai.tool.call.id"] for action in actions] == [
        "call_1_0",
        "call_1_1",
    ]
    assert {by_id[action.parent.span_id].name for action in actions} == {"invoke_agent agent"}
