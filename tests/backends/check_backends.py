"""Each strategy's trace, read back from real Phoenix and Jaeger. Run by `make test-backends`."""

import asyncio
import os
from collections import Counter

import httpx
import pytest
from opentelemetry.exporter.otlp.proto.http.trace_exporter import OTLPSpanExporter
from opentelemetry.exporter.zipkin.json import ZipkinExporter
from opentelemetry.sdk.resources import Resource
from opentelemetry.sdk.trace import TracerProvider
from opentelemetry.sdk.trace.export import BatchSpanProcessor, SimpleSpanProcessor
from opentelemetry.sdk.trace.export.in_memory_span_exporter import InMemorySpanExporter
from scenarios import SCENARIOS, World

from fourfold import Telemetry

PHOENIX, JAEGER, ZIPKIN = (
    os.environ[f"FOURFOLD_TEST_{x}"] for x in ("PHOENIX", "JAEGER", "ZIPKIN")
)
KINDS = {
    "invoke_agent": "AGENT",
    "chat": "LLM",
    "execute_tool": "TOOL",
    **dict.fromkeys(("plan", "step", "trial", "expand", "node", "reflect"), "CHAIN"),
    **dict.fromkeys(("confirm", "verify", "appraise"), "EVALUATOR"),
}
pytestmark = pytest.mark.parametrize("scenario", SCENARIOS)


async def export(scenario, exporter):
    """The result, the trace's id, and the name and parent of each span by its id."""
    provider = TracerProvider(resource=Resource({"service.name": "fourfold"}))
    provider.add_span_processor(BatchSpanProcessor(exporter))
    provider.add_span_processor(SimpleSpanProcessor(sent := InMemorySpanExporter()))
    telemetry = Telemetry(tracer_provider=provider, capture_content=True)
    with provider.get_tracer("host").start_as_current_span(scenario.__name__) as request:
        result = await scenario(World(0)).replace(telemetry=telemetry).run("go")
    provider.shutdown()
    tree = {
        f"{s.context.span_id:016x}": (s.name, s.parent and f"{s.parent.span_id:016x}")
        for s in sent.get_finished_spans()
    }
    assert Counter(parent for _, parent in tree.values())[f"{request.context.span_id:016x}"] == 1
    return result, f"{request.context.trace_id:032x}", tree


async def read_back(url, spans_of, count):
    async with httpx.AsyncClient(timeout=30) as client, asyncio.timeout(60):
        while True:
            response = await client.get(url)
            if response.is_success and len(spans := spans_of(response.json()["data"])) >= count:
                return spans
            await asyncio.sleep(0.2)


async def test_phoenix_has_the_tree_the_kinds_and_the_tokens(scenario):
    result, trace_id, tree = await export(scenario, OTLPSpanExporter(f"{PHOENIX}/v1/traces"))
    url = f"{PHOENIX}/v1/projects/default/spans?limit=1000&trace_id={trace_id}"
    spans = await read_back(url, list, len(tree))
    assert {s["context"]["span_id"]: (s["name"], s["parent_id"]) for s in spans} == tree
    for span in spans:
        if kind := KINDS.get(span["name"].split()[0]):
            assert span["span_kind"] == kind, span["name"]
    for name, used in (("prompt", "input_tokens"), ("completion", "output_tokens")):
        counts = [span["attributes"].get(f"llm.token_count.{name}", 0) for span in spans]
        assert sum(counts) == getattr(result.usage, used) > 0


async def test_jaeger_has_the_tree(scenario):
    _, trace_id, tree = await export(scenario, ZipkinExporter(endpoint=f"{ZIPKIN}/api/v2/spans"))
    spans = await read_back(f"{JAEGER}/api/traces/{trace_id}", lambda d: d[0]["spans"], len(tree))
    parents = {s["spanID"]: r["spanID"] for s in spans for r in s["references"]}
    assert {s["spanID"]: (s["operationName"], parents.get(s["spanID"])) for s in spans} == tree
