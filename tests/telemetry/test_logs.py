import subprocess
import sys

import structlog
from opentelemetry.sdk.trace import TracerProvider

from fourfold import Agent, Telemetry
from fourfold.testing import ScriptedModel, call

UNCONFIGURED = """
import asyncio, logging, structlog
from opentelemetry import trace
from fourfold import Agent
from fourfold.testing import ScriptedModel, call

result = asyncio.run(Agent(ScriptedModel(lambda _: call("missing"))).run("go"))
assert result.reason == "guard"
assert not structlog.is_configured() and not logging.root.handlers
assert isinstance(trace.get_tracer_provider(), trace.ProxyTracerProvider)
"""


async def test_structlog_events_carry_run_and_trace_ids():
    provider = TracerProvider(shutdown_on_exit=False)
    model = ScriptedModel(*[call("CANARY")] * 3, "done")
    agent = Agent(model, telemetry=Telemetry(tracer_provider=provider))
    capture = structlog.testing.LogCapture()
    structlog.configure(processors=[capture])
    try:
        with provider.get_tracer("host").start_as_current_span("request") as span:
            result = await agent.run("CANARY")
    finally:
        structlog.reset_defaults()
    names = {entry["event"] for entry in capture.entries}
    assert names == {"run.started", "think", "act", "guard.warned", "run.ended"}
    ids = {(entry["run_id"], entry["trace_id"]) for entry in capture.entries}
    assert ids == {(result.run_id, f"{span.get_span_context().trace_id:032x}")}
    assert "CANARY" not in str(capture.entries)


async def test_without_structlog_the_standard_logger_gets_them(caplog):
    caplog.set_level("INFO", "fourfold")
    await Agent(ScriptedModel("done")).run("go", run_id="r")
    assert caplog.messages[-1] == "run.ended run_id=r status=completed reason=answered"


def test_nothing_is_printed_or_configured_when_the_host_configured_nothing():
    done = subprocess.run([sys.executable, "-c", UNCONFIGURED], capture_output=True, text=True)
    assert (done.returncode, done.stdout, done.stderr) == (0, "", "")
