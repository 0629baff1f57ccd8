"""Pages that stand alone: no script, no request, and every value escaped."""

from __future__ import annotations

import tempfile
from collections.abc import Iterable
from datetime import UTC, datetime
from functools import cache
from pathlib import Path
from typing import TYPE_CHECKING

from fourfold.errors import ConfigurationError, require
from fourfold.messages import Event
from fourfold.support.values import plain
from fourfold.telemetry.report import graphs, lines
from fourfold.telemetry.report.outline import Outline

if TYPE_CHECKING:
    from jinja2 import Environment

CONTENT_SECURITY_POLICY = (
    "default-src 'none'; style-src 'unsafe-inline'; img-src data:; base-uri 'none'; "
    "form-action 'none'"
)


def html_report(events: Iterable[Event]) -> str:
    """The page of a run, finished or not. It holds the run's content, so treat it as private."""
    return _environment().get_template("run.html").render(run=Outline.of(events))


def render(template_source: str, **values: object) -> str:
    """Render a Jinja template, which may extend "base.html" (blocks: title, style, body)."""
    return _environment().from_string(template_source).render(values)


def write_private(path: Path, page: str) -> None:
    """Only the user can read it, even where it replaces a file that others could."""
    if path.exists() and not path.is_file():
        raise ConfigurationError(f"cannot write {path}: it is not a regular file")
    try:
        with tempfile.TemporaryDirectory(dir=path.parent) as folder:
            draft = Path(folder, "report")
            draft.touch(0o600)
            draft.write_text(page, encoding="utf-8")
            draft.replace(path)
    except OSError as error:
        raise ConfigurationError(f"cannot write {path}: {error.strerror}") from error


@cache
def _environment() -> Environment:
    require("jinja2", extra="report")
    from jinja2 import Environment, PackageLoader, StrictUndefined

    environment = Environment(
        loader=PackageLoader(__package__),
        autoescape=True,
        undefined=StrictUndefined,
        finalize=_visible,
        trim_blocks=True,
        lstrip_blocks=True,
    )
    environment.globals.update(
        policy=CONTENT_SECURITY_POLICY,
        asks=lines.ASKS,
        call_text=lines.call_text,
        plan_graph=graphs.plan_graph,
        search_graph=graphs.search_graph,
    )
    environment.filters.update(
        brief=lines.brief,
        clip=lines.clip,
        counted=lines.count,
        duration=lines.duration,
        dollars=lines.dollars,
        cache=lines.cache_text,
        number="{:,}".format,
        utc=lambda at: f"{datetime.fromtimestamp(at, UTC):%Y-%m-%d %H:%M:%S} UTC",
    )
    return environment


def _visible(value: object) -> object:
    is_text = isinstance(value, str) and not hasattr(value, "__html__")
    return plain(str(value)) if is_text else value
