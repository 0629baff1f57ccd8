"""Where telemetry goes, and how much it may say."""

from __future__ import annotations

import os
from collections.abc import Callable
from dataclasses import dataclass, field
from typing import TYPE_CHECKING

from opentelemetry import trace

from fourfold.errors import ConfigurationError

if TYPE_CHECKING:
    from opentelemetry.metrics import MeterProvider

_CAPTURE = "OTEL_INSTRUMENTATION_GENAI_CAPTURE_MESSAGE_CONTENT"


def _capture_by_default() -> bool:
    return os.environ.get(_CAPTURE, "").upper() in ("SPAN_ONLY", "SPAN_AND_EVENT")


@dataclass(frozen=True, kw_only=True)
class Telemetry:
    tracer_provider: trace.TracerProvider | None = None
    """Defaults to the global one."""
    meter_provider: MeterProvider | None = None
    """Defaults to the global one."""
    capture_content: bool = field(default_factory=_capture_by_default)
    """Whether spans may hold prompts, replies, arguments, results and exception text."""
    redact: Callable[[str], str] | None = None
    """Sees each piece of content before a span does."""
    max_content_chars: int = 8000

    def __post_init__(self) -> None:
        if not isinstance(self.capture_content, bool):  # The string "false" would turn it on.
            raise ConfigurationError("Telemetry(capture_content=) is True or False")
        if self.max_content_chars < 1:
            raise ConfigurationError("Telemetry(max_content_chars=) must be above 0")
