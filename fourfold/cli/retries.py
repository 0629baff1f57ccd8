"""Saying why nothing happens while a model's provider is busy or down."""

from __future__ import annotations

import logging
import math
from collections.abc import Iterator
from contextlib import contextmanager

from fourfold.cli.terminal import notice
from fourfold.cli.view import View

_QUIET_SECONDS = 10


class _Announcer(logging.Handler):
    def __init__(self, view: View | None) -> None:
        super().__init__()
        self._view = view
        self._said_at = -math.inf

    def emit(self, record: logging.LogRecord) -> None:
        match getattr(record, "fourfold", None):
            case {"event": "model.retry", "status": status, "delay": float(delay)}:
                if record.created - self._said_at < _QUIET_SECONDS and delay < _QUIET_SECONDS:
                    return
                self._said_at = record.created
                if self._view:
                    self._view.end_line()
                what = f"answered HTTP {status}" if (status or 0) >= 400 else "gave no whole reply"
                notice(f"The model's provider {what}. Trying again in {math.ceil(delay)} s.")


@contextmanager
def announcing_retries(view: View | None) -> Iterator[None]:
    logger, announcer = logging.getLogger("fourfold"), _Announcer(view)
    logger.addHandler(announcer)
    try:
        yield
    finally:
        logger.removeHandler(announcer)
