"""A report as a page, with the report of each failed run in a folder beside it."""

from __future__ import annotations

import asyncio
from collections.abc import Mapping
from importlib.resources import files
from pathlib import Path
from typing import Any
from urllib.parse import quote

from fourfold.agent import Agent
from fourfold.evaluation import table
from fourfold.evaluation.summary import Report
from fourfold.runtime.boundary.journal import read_events
from fourfold.stores import RunKey
from fourfold.telemetry.report import html_report, render
from fourfold.telemetry.report.lines import dollars
from fourfold.telemetry.report.page import write_private


async def write_page(report: Report, agents: Mapping[str, Agent[Any, Any]], file: Path) -> None:
    """`agents` are those that were evaluated. A run that its store has dropped gets no link."""
    folder = file.with_name(f"{file.stem}-runs")
    links: dict[str, str] = {}
    for found in report.results:
        agent = agents[found.name]
        async with agent.store as store:
            for failure in found.failures:
                if events := await read_events(store, RunKey(agent.name, "", failure.run_id)):
                    name = f"{failure.run_id}.html"
                    await asyncio.to_thread(folder.mkdir, exist_ok=True)
                    await asyncio.to_thread(write_private, folder / name, html_report(events))
                    links[failure.run_id] = quote(f"{folder.name}/{name}")
    source = files(__package__).joinpath("page.html").read_text(encoding="utf-8")
    page = render(source, report=report, links=links, table=table, plot=_plot(report))
    await asyncio.to_thread(write_private, file, page)


def _plot(report: Report) -> dict[str, Any]:
    """Places from 0 to 1. Tokens stand in for costs that are unknown or all zero."""
    scored = [(n, found) for n, found in enumerate(report.results, 1) if found.scored]
    costs = [found.usage.cost for _, found in scored]
    is_priced = None not in costs and any(costs)
    spent = [((f.usage.cost or 0) if is_priced else f.tokens) / f.scored for _, f in scored]
    widest = max(spent, default=0) * 1.2 or 1
    label = dollars if is_priced else "{:,.0f}".format
    why = "a price is unknown" if None in costs else "nothing was charged"
    return {
        "axis": "Cost per task" if is_priced else f"Tokens per task ({why})",
        "ticks": [(step / 4, label(widest * step / 4)) for step in range(5)],
        "points": [(n, f, each / widest) for (n, f), each in zip(scored, spent, strict=True)],
    }
