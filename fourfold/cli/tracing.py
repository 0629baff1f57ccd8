"""Exporting spans as the standard OTEL_* variables say."""

from __future__ import annotations

import logging
import os
import sys
import threading
from collections.abc import Iterator
from contextlib import contextmanager
from typing import TYPE_CHECKING

from opentelemetry import trace

from fourfold import ConfigurationError
from fourfold.cli.terminal import notice

if TYPE_CHECKING:
    from opentelemetry.sdk.trace.export import SpanExporter

FLUSH_SECONDS = 3


class _FirstComplaint(logging.Handler):
    """The exporter logs every retry, and one line is enough."""

    message = ""

    def emit(self, record: logging.LogRecord) -> None:
        self.message = self.message or record.getMessage()


@contextmanager
def exporting_spans() -> Iterator[None]:
    """Enter this after loading the user's module, whose own tracer provider comes first."""
    names = _exporter_names()
    if not names or not isinstance(trace.get_tracer_provider(), trace.ProxyTracerProvider):
        yield
        return
    from opentelemetry.sdk.resources import OTELResourceDetector, Resource
    from opentelemetry.sdk.trace import TracerProvider
    from opentelemetry.sdk.trace.export import BatchSpanProcessor

    resource = Resource.create({"service.name": "fourfold"}).merge(OTELResourceDetector().detect())
    provider = TracerProvider(resource=resource, shutdown_on_exit=False)
    for name in names:
        provider.add_span_processor(BatchSpanProcessor(_exporter(name)))
    trace.set_tracer_provider(provider)
    complaint = _FirstComplaint(logging.WARNING)
    logging.getLogger("opentelemetry.exporter").addHandler(complaint)
    try:
        yield
    finally:
        # In a daemon, because shutdown takes no deadline and waits out a dead collector.
        flush = threading.Thread(target=provider.shutdown, daemon=True)
        flush.start()
        flush.join(FLUSH_SECONDS)
        if complaint.message or flush.is_alive():
            cause = complaint.message or f"no answer from the collector in {FLUSH_SECONDS} s"
            notice(f"warning: spans may not have been exported: {cause}")


def _exporter_names() -> list[str]:
    if os.environ.get("OTEL_SDK_DISABLED", "").lower() == "true":
        return []
    names = os.environ.get("OTEL_TRACES_EXPORTER") or ("otlp" if _otlp("ENDPOINT") else "")
    return [name for name in names.replace(",", " ").split() if name != "none"]


def _otlp(setting: str) -> str | None:
    for_traces = os.environ.get(f"OTEL_EXPORTER_OTLP_TRACES_{setting}")
    return for_traces or os.environ.get(f"OTEL_EXPORTER_OTLP_{setting}")


def _exporter(name: str) -> SpanExporter:
    if name == "console":
        from opentelemetry.sdk.trace.export import ConsoleSpanExporter

        return ConsoleSpanExporter(out=sys.stderr)
    if name != "otlp":
        raise ConfigurationError(f"OTEL_TRACES_EXPORTER is otlp, console or none, not {name!r}")
    if (protocol := _otlp("PROTOCOL")) not in (None, "", "http/protobuf"):
        notice(f"warning: spans are sent as http/protobuf (usually port 4318), not {protocol}")
    from opentelemetry.exporter.otlp.proto.http.trace_exporter import OTLPSpanExporter

    return OTLPSpanExporter()
