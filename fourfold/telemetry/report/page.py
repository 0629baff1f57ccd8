"""Pages that stand alone: no script, no request, and every value escaped."""

from __future__ import annotations

from collections.abc import Iterable
from datetime import UTC, datetime

from jinja2 import Environment, PackageLoader, StrictUndefined
from markupsafe import Markup

from fourfold.messages import Event
from fourfold.telemetry.report import graphs, lines
from fourfold.telemetry.report.outline import Outline
from fourfold.values import plain

CONTENT_SECURITY_POLICY = (
    "default-src 'none'; style-src 'unsafe-inline'; img-src data:; base-uri 'none'; "
    "form-action 'none'"
)


def html_report(events: Iterable[Event]) -> str:
    """The page of a run, finished or not. It holds the run's content, so treat it as private."""
    return _environment.get_template("run.html").render(run=Outline.of(events))


def render(template_source: str, **values: object) -> str:
    """Render a Jinja template, which may extend "base.html" (blocks: title, style, body)."""
    return _environment.from_string(template_source).render(values)


def _visible(value: object) -> object:
    if isinstance(value, Markup) or not isinstance(value, str):
        return value
    return plain(value)


def _dollars(cost: float | None) -> str:
    if cost is None:
        return "unknown"
    return "<$0.0001" if 0 < cost < 0.0001 else f"${cost:,.4f}"


_environment = Environment(
    loader=PackageLoader(__package__),
    autoescape=True,
    undefined=StrictUndefined,
    finalize=_visible,
    trim_blocks=True,
    lstrip_blocks=True,
)
_environment.globals.update(
    policy=CONTENT_SECURITY_POLICY,
    call_text=lines.call_text,
    plan_graph=graphs.plan_graph,
    search_graph=graphs.search_graph,
)
_environment.filters.update(
    brief=lines.brief,
    clip=lines.clip,
    counted=lines.count,
    duration=lines.duration,
    dollars=_dollars,
    number="{:,}".format,
    utc=lambda at: f"{datetime.fromtimestamp(at, UTC):%Y-%m-%d %H:%M:%S} UTC",
)
