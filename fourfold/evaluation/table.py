"""A report's figures as words, for the terminal and the page."""

from __future__ import annotations

from fourfold.evaluation.summary import Report, Summary
from fourfold.telemetry.report.lines import dollars


def _number(value: float | None, form: str) -> str:
    return "-" if value is None else form.format(value)


def figures(found: Summary) -> dict[str, str]:
    solved, usage = found.counts["solved"], found.usage
    return {
        "Success": _number(found.success, "{:.1%}"),
        "95% interval": "{:.1%} to {:.1%}".format(*found.interval) if found.interval else "-",
        "Solved": f"{solved} of {found.scored}",
        "Wrong": str(found.counts["wrong"]),
        "Incomplete": str(found.counts["incomplete"]),
        "Errors": str(found.counts["error"]),
        "Skipped": str(found.counts["skipped"]),
        "Latency p50": _number(found.latency(50), "{:.2f} s"),
        "Latency p95": _number(found.latency(95), "{:.2f} s"),
        "Model calls": f"{usage.requests:,}",
        "Tokens": f"{found.tokens:,}",
        "Cost": dollars(usage.cost),
        "Calls per solved": _number(found.per_solved(usage.requests), "{:,.1f}"),
        "Tokens per solved": _number(found.per_solved(found.tokens), "{:,.0f}"),
        "Cost per solved": dollars(found.per_solved(usage.cost)) if solved else "-",
    }


def rows(report: Report) -> list[list[str]]:
    """A row for each figure: its name, then its value for each agent."""
    columns = [figures(found) for found in report.results]
    return [[name, *(column[name] for column in columns)] for name in columns[0]]


def headline(report: Report) -> str:
    reused = sum(found.reused for found in report.results)
    judged = " with the judge" if report.scorer == "judge" else ""
    return (
        f"Tasks: {report.tasks:,}. Scorer: {report.scorer}. "
        f"Total cost{judged}: {dollars(report.cost)}. Runs reused from the store: {reused:,}."
    )
