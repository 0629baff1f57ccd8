"""Log events. They carry ids and counts, never content."""

from __future__ import annotations

import logging
import sys

from opentelemetry import trace

_standard = logging.getLogger("fourfold")
_standard.addHandler(logging.NullHandler())


def log(level: int, event: str, **fields: object) -> None:
    """Log through structlog where the host has configured it, and else through `logging`.

    Left unconfigured, structlog would print every level to the host's standard output.
    """
    structlog = sys.modules.get("structlog")
    structured = structlog is not None and structlog.is_configured()
    if not structured and not _standard.isEnabledFor(level):
        return
    span = trace.get_current_span().get_span_context()
    if span.is_valid:
        fields |= {"trace_id": f"{span.trace_id:032x}", "span_id": f"{span.span_id:016x}"}
    if structlog and structured:
        method = logging.getLevelName(level).lower()
        getattr(structlog.get_logger("fourfold"), method)(event, **fields)
    else:
        text = " ".join(f"{k}={v}" for k, v in fields.items())
        _standard.log(level, "%s %s", event, text, extra={"fourfold": {"event": event, **fields}})
