"""Metrics. Their names and labels are kept here alone."""

from __future__ import annotations

import logging
import sys
import time
from collections import defaultdict
from collections.abc import Awaitable, Callable
from functools import lru_cache
from typing import TYPE_CHECKING, Any

from fourfold import messages as m
from fourfold.models.base import Model, Reply
from fourfold.support.values import shorten
from fourfold.telemetry.logs import log
from fourfold.telemetry.settings import Telemetry

if TYPE_CHECKING:
    from opentelemetry.metrics import MeterProvider

VALUES_PER_LABEL = 100
_SECONDS = [0.01 * 2**n for n in range(17)]
_TOKENS = [4**n for n in range(14)]
_USAGE = {
    "gen_ai.client.inference.usage.input_tokens": "input_tokens",
    "gen_ai.client.inference.usage.output_tokens": "output_tokens",
    "gen_ai.client.inference.usage.cache_read.input_tokens": "cache_read_tokens",
    "gen_ai.client.inference.usage.cache_write.input_tokens": "cache_write_tokens",
    "gen_ai.client.inference.usage.reasoning.output_tokens": "reasoning_tokens",
}
_HISTOGRAMS = {
    "gen_ai.client.inference.duration": ("s", "Model calls, with their retries", _SECONDS),
    # The names from before version 0.1.0 of the conventions, which many dashboards still read.
    "gen_ai.client.operation.duration": ("s", "Model calls, with their retries", _SECONDS),
    "gen_ai.client.token.usage": ("{token}", "Tokens of each model call", _TOKENS),
    "fourfold.model.wait.duration": ("s", "Waits for a model that is busy or down", _SECONDS),
    "gen_ai.execute_tool.duration": ("s", "Tool calls, with their read-backs", _SECONDS),
    "gen_ai.invoke_agent.duration": ("s", "Runs, from a start or resume to an end", _SECONDS),
}
_COUNTERS = {
    **{
        name: ("{token}", f"The {of.replace('_', ' ')} of model calls")
        for name, of in _USAGE.items()
    },
    "fourfold.runs": ("{run}", "Runs that ended or paused"),
    "fourfold.guard.trips": ("{trip}", "Times that the loop guard stepped in"),
    "fourfold.verification.failures": ("{failure}", "Writes and answers that failed their check"),
    "fourfold.cost": ("{USD}", "Cost of the model calls whose price is known"),
    "fourfold.events.dropped": ("{event}", "Events that a slow subscriber missed"),
}


class Metrics:
    """One provider's instruments. Only live work comes here, so replay counts nothing."""

    def __init__(self, provider: MeterProvider) -> None:
        self._provider = provider
        self._recorders: dict[str, Callable[[float, dict[str, str]], None]] = {}
        self._values: defaultdict[str, set[str]] = defaultdict(set)
        self._has_failed = False

    @staticmethod
    def start(settings: Telemetry) -> Metrics | None:
        """None where no provider is installed, so that an unmeasured run pays nothing."""
        provider = settings.meter_provider
        # Whoever sets a global provider has imported the API, and nobody else should wait for it.
        if provider is None and (api := sys.modules.get("opentelemetry.metrics")):
            provider = api.get_meter_provider()
        # By name, because the API does not export its proxy.
        if type(provider).__name__ in ("NoneType", "_ProxyMeterProvider", "NoOpMeterProvider"):
            return None
        return _shared(provider)

    async def model_call(self, model: Model, call: Awaitable[Reply]) -> Reply:
        labels = {
            "gen_ai.operation.name": "chat",
            "gen_ai.provider.name": model.provider,
            "gen_ai.request.model": model.name,
        }
        started = time.perf_counter()
        try:
            reply = await call
        except Exception as error:
            labels["error.type"] = type(error).__name__
            raise
        finally:
            seconds = time.perf_counter() - started
            self._record("gen_ai.client.inference.duration", seconds, labels)
            self._record("gen_ai.client.operation.duration", seconds, labels)
        usage = reply.usage
        for name, field in _USAGE.items():
            if count := getattr(usage, field):
                self._record(name, count, labels | {"gen_ai.token.modality": "unknown"})
        for kind, count in (("input", usage.input_tokens), ("output", usage.output_tokens)):
            self._record("gen_ai.client.token.usage", count, labels | {"gen_ai.token.type": kind})
        if usage.cost:
            self._record("fourfold.cost", usage.cost, labels)
        return reply

    def waited(self, model: str, seconds: float) -> None:
        self._record("fourfold.model.wait.duration", seconds, {"gen_ai.request.model": model})

    def replied(self, request: m.Request[Any], reply: object, seconds: float) -> None:
        if isinstance(reply, m.Observation):
            labels = {
                "gen_ai.operation.name": "execute_tool",
                "gen_ai.tool.name": reply.call.name if reply.effect else "unknown",
                "fourfold.observation.status": reply.status,
            }
            if reply.status in ("failed", "unknown"):
                labels["error.type"] = reply.error_type or "tool_error"
            self._record("gen_ai.execute_tool.duration", seconds, labels)
            if reply.verification == "failed":
                self._record("fourfold.verification.failures", 1, {"fourfold.checked": "write"})
        elif isinstance(request, m.Verify) and isinstance(reply, m.Verdict) and not reply.passed:
            self._record("fourfold.verification.failures", 1, {"fourfold.checked": "answer"})

    def guard_tripped(self, response: str) -> None:
        self._record("fourfold.guard.trips", 1, {"fourfold.guard.response": response})

    def dropped(self, subscriber: str, count: int) -> None:
        self._record("fourfold.events.dropped", count, {"fourfold.subscriber": subscriber})

    def ended(self, strategy: str, end: m.RunEnded, seconds: float) -> None:
        # Not the agent's name: a service's clients can register agents without end.
        labels = {"fourfold.strategy": strategy, "fourfold.status": end.status}
        self._record("fourfold.runs", 1, labels | {"fourfold.reason": end.reason})
        labels["gen_ai.operation.name"] = "invoke_agent"
        self._record("gen_ai.invoke_agent.duration", seconds, labels)

    def _record(self, name: str, amount: float, labels: dict[str, str]) -> None:
        try:
            if name not in self._recorders:
                self._recorders[name] = self._recorder(name)
            self._recorders[name](amount, {k: self._bounded(k, v) for k, v in labels.items()})
        except Exception as error:
            if not self._has_failed:
                self._has_failed = True
                log(logging.ERROR, "metrics.failed", error=type(error).__name__)

    def _recorder(self, name: str) -> Callable[[float, dict[str, str]], None]:
        meter = self._provider.get_meter("fourfold")
        if name in _COUNTERS:
            return meter.create_counter(name, *_COUNTERS[name]).add
        unit, description, buckets = _HISTOGRAMS[name]
        return meter.create_histogram(
            name, unit, description, explicit_bucket_boundaries_advisory=buckets
        ).record

    def _bounded(self, label: str, value: str) -> str:
        seen, value = self._values[label], shorten(value, 128)
        if len(seen) < VALUES_PER_LABEL:
            seen.add(value)
        return value if value in seen else "_OTHER"


_shared = lru_cache(maxsize=8)(Metrics)
