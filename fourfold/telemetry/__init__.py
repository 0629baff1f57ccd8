"""Spans, metrics and logs. Nothing here configures a global provider or logger."""

from fourfold.telemetry.settings import Telemetry

__all__ = ["Telemetry"]
