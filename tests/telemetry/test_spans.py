import asyncio
import gc
import json
from collections import Counter

import pytest
from opentelemetry.sdk.trace import SpanProcessor, TracerProvider
from opentelemetry.trace import SpanKind, StatusCode

from fourfold import (
    Actor,
    Agent,
    ConfigurationError,
    ModelError,
    Observation,
    Telemetry,
    TextDelta,
    tool,
)
from fourfold.models import TextProtocol
from fourfold.testing import Raw, ScriptedModel, ScriptedServer, call

CAPTURE = "OTEL_INSTRUMENTATION_GENAI_CAPTURE_MESSAGE_CONTENT"


class Traces(SpanProcessor):
    def __init__(self):
        self.spans, self.open = [], 0
        self.provider = TracerProvider(shutdown_on_exit=False)
        self.provider.add_span_processor(self)
        self.span = self.provider.get_tracer("host").start_as_current_span

    def on_start(self, span, parent_context=None):
        self.open += 1

    def on_end(self, span):
        self.open -= 1
        self.spans.append(span)

    def settings(self, **options):
        return Telemetry(tracer_provider=self.provider, **options)

    def named(self, name):
        return [span for span in self.spans if span.name == name]

    def paths(self):
        by_id = {span.context.span_id: span for span in self.spans}

        def path(span):
            return f"{path(by_id[span.parent.span_id])} > {span.name}" if span.parent else span.name

        return Counter(map(path, self.spans))

    def dump(self):
        return "".join(span.to_json() for span in self.spans)


@pytest.fixture
def traces(monkeypatch):
    monkeypatch.delenv(CAPTURE, raising=False)
    return Traces()


@tool(effect="read")
def look(text: str = ""):
    return text


@pytest.mark.parametrize("dialect", ["anthropic", "chat"])
async def test_every_step_has_a_span_under_the_callers(traces, dialect):
    put = tool(lambda: "ok", name="put", verify=lambda: True)
    async with ScriptedServer([call("look"), call("put")], "done") as server:
        model = getattr(server, dialect)("m")
        agent = Agent(model, name="desk", tools=[look, put], telemetry=traces.settings())
        with traces.span("request"):
            result = await agent.run("go", conversation="c")
    run = "request > invoke_agent desk"
    assert traces.paths() == {
        "request": 1,
        run: 1,
        f"{run} > chat m": 2,
        f"{run} > execute_tool look": 1,
        f"{run} > execute_tool look > observation": 1,
        f"{run} > execute_tool put": 1,
        f"{run} > execute_tool put > confirm": 1,
        f"{run} > execute_tool put > observation": 1,
    }
    kinds = Counter(span.attributes.get("fourfold.kind") for span in traces.spans[:-1])
    assert kinds == {"run": 1, "thought": 2, "action": 2, "observation": 2, "verification": 1}
    chat = traces.named("chat m")[0]
    assert chat.kind is SpanKind.CLIENT
    assert chat.attributes["gen_ai.operation.name"] == "chat"
    assert chat.attributes["gen_ai.provider.name"] == model.provider
    assert chat.attributes["gen_ai.response.finish_reasons"][0].startswith("tool_")
    facts = traces.named("invoke_agent desk")[0].attributes
    assert (facts["fourfold.run.id"], facts["gen_ai.conversation.id"]) == (result.run_id, "c")
    assert traces.named("observation")[1].attributes["fourfold.verification"] == "verified"


async def test_tokens_are_counted_once_with_sub_agents(traces):
    inner = Agent(ScriptedModel(call("look"), "found"), name="inner", tools=[look])
    model = ScriptedModel(call("inner", task="find"), "done")
    result = await Agent(model, tools=[inner.as_tool()], telemetry=traces.settings()).run("go")
    for name in ("input_tokens", "output_tokens"):
        counts = [span.attributes.get(f"gen_ai.usage.{name}", 0) for span in traces.spans]
        assert sum(counts) == getattr(result.usage, name) > 0
    path = "invoke_agent agent > execute_tool inner > invoke_agent inner > chat scripted"
    assert traces.paths()[path] == 2


async def test_leaving_a_stream_early_ends_every_span_quietly(traces, caplog):
    agent = Agent(ScriptedModel("word " * 1000), telemetry=traces.settings())
    async with agent.stream("go") as run:
        async for event in run:
            if isinstance(event, TextDelta):
                break
    del run
    gc.collect()
    await asyncio.sleep(0)
    assert traces.open == 0
    assert traces.named("invoke_agent agent")[0].attributes["fourfold.status"] == "cancelled"
    assert all(span.status.is_ok for span in traces.spans)
    assert not caplog.records


async def test_each_request_has_a_tree_of_its_own(traces):
    @tool(effect="read")
    def query(n: int):
        with traces.span("sql"):
            return n

    class Audit(Actor):
        async def saw(self, event: Observation):
            with traces.span("audit"):
                pass

    def turn(request):
        return [call("query", n=1), call("query", n=2)] if len(request.history) == 1 else "done"

    async def handle(name):
        with traces.span(name):
            await agent.run("go")

    agent = Agent(ScriptedModel(turn), tools=[query], actors=[Audit()], telemetry=traces.settings())
    async with agent:
        await asyncio.gather(handle("first"), handle("second"))
    paths = traces.paths()
    for name in ("first", "second"):
        assert paths[f"{name} > invoke_agent agent > execute_tool query > sql"] == 2
        assert paths[f"{name} > invoke_agent agent > audit"] == 2
    assert len({span.context.trace_id for span in traces.spans}) == 2


async def run_with_canaries(telemetry):
    def fail(text: str):
        raise ValueError("CANARY-7")

    inner = Agent(
        ScriptedModel([call("fail", text="CANARY-1"), call("CANARY-2")], "CANARY-3"),
        name="inner",
        tools=[fail],
        telemetry=Telemetry(capture_content=True),
    )
    model = ScriptedModel(call("inner", task="CANARY-4"), RuntimeError("CANARY-5"))
    agent = Agent(model, instructions="CANARY-6", tools=[inner.as_tool()], telemetry=telemetry)
    with pytest.raises(Exception, match="CANARY-5"):
        await agent.run("CANARY-0")


async def test_content_is_off_by_default_and_sub_agents_inherit_that(traces, caplog):
    caplog.set_level("DEBUG", "fourfold")
    await run_with_canaries(traces.settings())
    assert "CANARY" not in traces.dump() + caplog.text
    [failed] = traces.named("execute_tool fail")
    assert failed.status.status_code is StatusCode.ERROR
    assert failed.attributes["error.type"] == "ValueError"


async def test_content_is_captured_on_request(traces):
    await run_with_canaries(traces.settings(capture_content=True))
    assert all(f"CANARY-{n}" in traces.dump() for n in range(8))


@pytest.mark.parametrize("redact", [lambda text: text.replace("CANARY", "*"), lambda text: 1 / 0])
async def test_all_content_passes_redact_and_a_broken_one_lets_none_through(traces, redact):
    await run_with_canaries(traces.settings(capture_content=True, redact=redact))
    assert traces.named("execute_tool fail")
    assert "CANARY" not in traces.dump()


async def test_a_written_thought_is_the_reasoning_of_its_span(traces):
    model = ScriptedModel("Thought: Why.\nAction: look\nAction Input: {}", "Final Answer: done")
    settings = traces.settings(capture_content=True)
    await Agent(TextProtocol(model), tools=[look], telemetry=settings).run("go")
    [message] = json.loads(traces.named("chat scripted")[0].attributes["gen_ai.output.messages"])
    thought, made = message["parts"]
    assert (thought, made["name"]) == ({"type": "reasoning", "content": "Why."}, "look")


async def test_long_content_is_cut_and_messages_stay_json(traces):
    settings = traces.settings(capture_content=True, max_content_chars=20)
    await Agent(ScriptedModel("done"), telemetry=settings).run("x" * 100)
    [message] = json.loads(traces.named("chat scripted")[0].attributes["gen_ai.input.messages"])
    assert message == {"role": "user", "parts": [{"type": "text", "content": "x" * 19 + "…"}]}


@pytest.mark.parametrize(
    ("value", "on"), [("SPAN_ONLY", True), ("EVENT_ONLY", False), ("true", False), ("", False)]
)
def test_the_standard_variable(monkeypatch, value, on):
    monkeypatch.setenv(CAPTURE, value)
    assert Telemetry().capture_content is on


@pytest.mark.parametrize("options", [{"capture_content": "false"}, {"max_content_chars": 0}])
def test_bad_settings_are_refused(options):
    with pytest.raises(ConfigurationError, match=next(iter(options))):
        Telemetry(**options)


@pytest.mark.parametrize("dialect", ["anthropic", "chat"])
async def test_a_key_that_the_provider_echoes_appears_nowhere(traces, caplog, dialect):
    caplog.set_level("DEBUG", "fourfold")
    body = {"error": {"message": "bad key scripted-key"}}
    async with ScriptedServer(Raw(429, body, {"retry-after": "0"}), Raw(401, body)) as server:
        agent = Agent(
            getattr(server, dialect)("m"), telemetry=traces.settings(capture_content=True)
        )
        with pytest.raises(ModelError):
            await agent.run("go")
    assert "bad key" in traces.dump()
    assert "scripted-key" not in traces.dump() + caplog.text
    [chat] = traces.named("chat m")
    assert chat.attributes["error.type"] == "ModelError"
    assert chat.events[0].attributes["http.response.status_code"] == 429


async def test_a_wait_for_the_provider_is_an_event_of_the_chat_span(traces):
    async with ScriptedServer(Raw(429, "", {"retry-after-ms": "20"}), "Hi") as server:
        await Agent(server.chat("m"), telemetry=traces.settings()).run("go")
    retry, wait = traces.named("chat m")[0].events
    assert (retry.name, wait.name) == ("fourfold.retry", "fourfold.wait")
    assert wait.attributes["gen_ai.request.model"] == "m"
    assert wait.attributes["fourfold.wait.duration"] > 0


async def test_a_pause_is_no_error_and_the_resume_links_to_it(traces):
    model = ScriptedModel(call("look"), "done")
    agent = Agent(model, tools=[tool(look, approval=True)], telemetry=traces.settings())
    waiting = await agent.run("go")
    await agent.approve(waiting.run_id, waiting.approvals[0].id)
    await agent.resume(waiting.run_id)
    paused, resumed = traces.named("invoke_agent agent")
    assert [link.context.span_id for link in resumed.links] == [paused.context.span_id]
    assert all(span.status.is_ok for span in traces.spans)
    assert len(traces.named("chat scripted")) == 2
