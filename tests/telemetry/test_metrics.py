import os
import subprocess
import sys

import pytest
from opentelemetry.sdk.metrics import MeterProvider
from opentelemetry.sdk.metrics.export import InMemoryMetricReader
from scenarios import SCENARIOS, World, crashed, reflexion, stuck

from fourfold import Actor, Agent, FourfoldError, Telemetry, TextDelta, tool
from fourfold.messages import EventsDropped
from fourfold.models import TextProtocol
from fourfold.models.base import Usage
from fourfold.stores import MemoryStore
from fourfold.testing import Raw, ScriptedModel, ScriptedServer, call


class Meters:
    def __init__(self):
        self.reader = InMemoryMetricReader()
        provider = MeterProvider([self.reader], shutdown_on_exit=False)
        self.settings = Telemetry(meter_provider=provider)

    def by(self, name, label, field="value"):
        totals = {}
        [resource] = self.reader.get_metrics_data().resource_metrics
        for metric in (m for scope in resource.scope_metrics for m in scope.metrics):
            for point in metric.data.data_points if metric.name == name else ():
                key = point.attributes.get(label)
                totals[key] = totals.get(key, 0) + getattr(point, field)
        return totals


@pytest.fixture
def meters():
    return Meters()


@pytest.mark.parametrize("scenario", SCENARIOS)
async def test_tokens_and_calls_match_the_result_and_replay_adds_none(scenario, meters):
    store = MemoryStore()
    result = await scenario(World(0)).replace(store=store, telemetry=meters.settings).run("go")
    assert meters.by("fourfold.runs", "fourfold.status") == {result.status: 1}
    tools = meters.by("gen_ai.execute_tool.duration", "gen_ai.tool.name", "count")
    (record,) = await store.runs()
    store = await crashed(record, (await store.read(record.key))[:-1])
    await scenario(World(0)).replace(store=store, telemetry=meters.settings).resume(result.run_id)
    used = result.usage
    tokens = meters.by("gen_ai.client.token.usage", "gen_ai.token.type", "sum")
    assert tokens == {"input": used.input_tokens, "output": used.output_tokens}
    calls = meters.by("gen_ai.client.operation.duration", "gen_ai.request.model", "count")
    assert calls == {"scripted": used.requests}
    assert meters.by("gen_ai.client.inference.duration", "gen_ai.request.model", "count") == calls
    for kind, count in tokens.items():
        name = f"gen_ai.client.inference.usage.{kind}_tokens"
        assert meters.by(name, "gen_ai.token.modality") == {"unknown": count}
    assert meters.by("gen_ai.execute_tool.duration", "gen_ai.tool.name", "count") == tools


async def test_guard_trips_and_failed_checks(meters):
    put = tool(lambda: "ok", name="put", verify=lambda: False)
    writer = Agent(ScriptedModel(call("put"), "done"), tools=[put])
    for agent in (stuck(World(0)), reflexion(World(0)), writer):
        await agent.replace(telemetry=meters.settings).run("go")
    trips = meters.by("fourfold.guard.trips", "fourfold.guard.response")
    assert (set(trips), trips["stop"]) == ({"warn", "refuse", "reflect", "stop"}, 1)
    failures = meters.by("fourfold.verification.failures", "fourfold.checked")
    assert failures == {"write": 1, "answer": 1}


async def test_cost_and_a_model_that_fails(meters):
    class Priced(ScriptedModel):
        async def complete(self, request):
            reply = await super().complete(request)
            reply.usage = Usage(requests=1, cost=0.25)
            return reply

    with pytest.raises(FourfoldError):
        await Agent(Priced(call("x"), KeyError("down")), telemetry=meters.settings).run("go")
    assert meters.by("fourfold.cost", "gen_ai.request.model") == {"scripted": 0.25}
    calls = meters.by("gen_ai.client.operation.duration", "error.type", "count")
    assert calls == {None: 1, "KeyError": 1}
    assert meters.by("fourfold.runs", "fourfold.reason") == {"error": 1}


async def test_labels_are_bounded(meters):
    for n in range(120):
        model = ScriptedModel([call(f"invented{n}"), call(f"real{n}")], "done")
        real = tool(lambda: "ok", name=f"real{n}", effect="read")
        await Agent(model, name=f"id{n}", tools=[real], telemetry=meters.settings).run("go")
    names = meters.by("gen_ai.execute_tool.duration", "gen_ai.tool.name", "count")
    assert (len(names), names["unknown"], names["_OTHER"]) == (101, 120, 21)
    assert "id7" not in meters.reader.get_metrics_data().to_json()


async def test_events_that_a_subscriber_missed(meters, monkeypatch):
    monkeypatch.setattr("fourfold.runtime.bus.mailbox.CAPACITY", 2)
    missed = []

    class Slow(Actor):
        async def heard(self, event: TextDelta | EventsDropped):
            missed.append(getattr(event, "count", 0))

    class Burst(ScriptedModel):
        async def complete(self, request):
            for _ in range(50):
                request.listener.text("x")
            return await super().complete(request)

    async with Agent(Burst("done"), actors=[Slow()], telemetry=meters.settings) as agent:
        await agent.run("go")
    assert meters.by("fourfold.events.dropped", "fourfold.subscriber") == {"Slow": sum(missed)}


async def test_a_meter_that_raises_fails_no_run(caplog):
    class Broken:
        def get_meter(self, name):
            raise RuntimeError

    agent = reflexion(World(0)).replace(telemetry=Telemetry(meter_provider=Broken()))
    assert (await agent.run("go")).output == "good"
    assert caplog.text.count("metrics.failed") == 1


@pytest.mark.parametrize(
    ("variables", "measured"),
    [
        ({}, False),
        ({"OTEL_TRACES_EXPORTER": "console", "OTEL_EXPORTER_OTLP_ENDPOINT": "unused"}, False),
        ({"OTEL_METRICS_EXPORTER": "console"}, True),
    ],
)
def test_the_cli_sets_a_global_provider_only_when_asked_for_metrics(variables, measured):
    code = """
import asyncio, sys
from fourfold import Agent
from fourfold.cli.tracing import exporting_spans
from fourfold.testing import ScriptedModel
with exporting_spans():
    asyncio.run(Agent(ScriptedModel("done")).run("go"))
print("opentelemetry.metrics" in sys.modules)
"""
    env = {k: v for k, v in os.environ.items() if not k.startswith("OTEL_")} | variables
    done = subprocess.run([sys.executable, "-c", code], env=env, capture_output=True, text=True)
    assert done.returncode == 0, done.stderr
    assert ("fourfold.runs" in done.stderr) is measured
    assert "warning" not in done.stderr
    assert variables or done.stdout == "False\n"


async def test_only_a_request_that_waited_for_its_provider_is_measured_as_waiting(meters):
    busy = Raw(429, "", {"retry-after-ms": "20"})
    async with ScriptedServer("Final Answer: 1", busy, "Final Answer: 2") as server:
        model = TextProtocol(server.chat("m"))
        agent = Agent(model, tools=[tool(lambda: 1, name="one")], telemetry=meters.settings)
        assert [(await agent.run("go")).output for _ in range(2)] == ["1", "2"]
    assert meters.by("fourfold.model.wait.duration", "gen_ai.request.model", "count") == {"m": 1}
