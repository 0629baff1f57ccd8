"""Exporting spans and metrics as the standard OTEL_* variables say."""

from __future__ import annotations

import logging
import os
import sys
import threading
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from typing import TYPE_CHECKING

from opentelemetry import trace

from fourfold import ConfigurationError, Telemetry
from fourfold.cli.terminal import notice
from fourfold.errors import require
from fourfold.telemetry.metrics import Metrics

if TYPE_CHECKING:
    from opentelemetry.sdk.metrics.export import MetricExporter
    from opentelemetry.sdk.resources import Resource
    from opentelemetry.sdk.trace.export import SpanExporter

FLUSH_SECONDS = 3


class _FirstComplaint(logging.Handler):
    """The exporter logs every retry, and one line is enough."""

    message = ""

    def emit(self, record: logging.LogRecord) -> None:
        self.message = self.message or record.getMessage()


@contextmanager
def exporting_spans() -> Iterator[None]:
    """Enter this after loading the user's module, whose own providers come first."""
    started = {"spans": _start_traces(), "metrics": _start_metrics()}
    shutdowns = {signal: shutdown for signal, shutdown in started.items() if shutdown}
    complaint = _FirstComplaint(logging.WARNING)
    if shutdowns:
        logging.getLogger("opentelemetry.exporter").addHandler(complaint)
    try:
        yield
    finally:
        # In daemons, because shutdown takes no deadline and waits out a dead collector.
        flushes = [threading.Thread(target=end, daemon=True) for end in shutdowns.values()]
        deadline = time.monotonic() + FLUSH_SECONDS
        for flush in flushes:
            flush.start()
        for flush in flushes:
            flush.join(deadline - time.monotonic())
        if complaint.message or any(flush.is_alive() for flush in flushes):
            cause = complaint.message or f"no answer from the collector in {FLUSH_SECONDS} s"
            notice(f"warning: {' or '.join(shutdowns)} may not have been exported: {cause}")


def _start_traces() -> Callable[[], object] | None:
    names = _exporter_names("TRACES", _otlp("TRACES", "ENDPOINT"))
    if not names or not isinstance(trace.get_tracer_provider(), trace.ProxyTracerProvider):
        return None
    from opentelemetry.sdk.trace import TracerProvider
    from opentelemetry.sdk.trace.export import BatchSpanProcessor

    provider = TracerProvider(resource=_resource(), shutdown_on_exit=False)
    for name in names:
        provider.add_span_processor(BatchSpanProcessor(_span_exporter(name)))
    trace.set_tracer_provider(provider)
    return provider.shutdown


def _start_metrics() -> Callable[[], object] | None:
    # The general endpoint alone does not ask for metrics: Phoenix and Jaeger would refuse them.
    names = _exporter_names("METRICS", os.environ.get("OTEL_EXPORTER_OTLP_METRICS_ENDPOINT"))
    if not names or Metrics.start(Telemetry()):
        return None
    from opentelemetry.metrics import set_meter_provider
    from opentelemetry.sdk.metrics import MeterProvider
    from opentelemetry.sdk.metrics.export import PeriodicExportingMetricReader

    readers = [PeriodicExportingMetricReader(_metric_exporter(name)) for name in names]
    provider = MeterProvider(readers, resource=_resource(), shutdown_on_exit=False)
    set_meter_provider(provider)
    return provider.shutdown


def _resource() -> Resource:
    from opentelemetry.sdk.resources import OTELResourceDetector, Resource

    return Resource.create({"service.name": "fourfold"}).merge(OTELResourceDetector().detect())


def _exporter_names(signal: str, endpoint: str | None) -> list[str]:
    if os.environ.get("OTEL_SDK_DISABLED", "").lower() == "true":
        return []
    given = os.environ.get(f"OTEL_{signal}_EXPORTER") or ("otlp" if endpoint else "")
    return [name for name in given.replace(",", " ").split() if name != "none"]


def _otlp(signal: str, setting: str) -> str | None:
    for_signal = os.environ.get(f"OTEL_EXPORTER_OTLP_{signal}_{setting}")
    return for_signal or os.environ.get(f"OTEL_EXPORTER_OTLP_{setting}")


def _check_otlp(signal: str, what: str, name: str) -> None:
    if name != "otlp":
        raise ConfigurationError(f"OTEL_{signal}_EXPORTER is otlp, console or none, not {name!r}")
    try:
        require("opentelemetry.exporter.otlp.proto.http", extra="otlp")
    except ConfigurationError as error:
        raise ConfigurationError(
            f"OTEL_* variables ask for {what} over OTLP, but {error}"
        ) from None
    if (protocol := _otlp(signal, "PROTOCOL")) not in (None, "", "http/protobuf"):
        notice(f"warning: {what} are sent as http/protobuf (usually port 4318), not {protocol}")


def _span_exporter(name: str) -> SpanExporter:
    if name == "console":
        from opentelemetry.sdk.trace.export import ConsoleSpanExporter

        return ConsoleSpanExporter(out=sys.stderr)
    _check_otlp("TRACES", "spans", name)
    from opentelemetry.exporter.otlp.proto.http.trace_exporter import OTLPSpanExporter

    return OTLPSpanExporter()


def _metric_exporter(name: str) -> MetricExporter:
    if name == "console":
        from opentelemetry.sdk.metrics.export import ConsoleMetricExporter

        return ConsoleMetricExporter(out=sys.stderr)
    _check_otlp("METRICS", "metrics", name)
    from opentelemetry.exporter.otlp.proto.http.metric_exporter import OTLPMetricExporter

    return OTLPMetricExporter()
