"""`fourfold eval`."""

import asyncio
from dataclasses import asdict, dataclass, replace
from itertools import product
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any, TextIO

from typer import Argument, Option

from fourfold import Agent, ConfigurationError
from fourfold.cli.options import AgentOptions, OutputOptions
from fourfold.cli.terminal import notice, reporting
from fourfold.cli.tracing import exporting_spans
from fourfold.errors import require
from fourfold.support.values import canonical, plain, shorten

if TYPE_CHECKING:
    from fourfold.cli.build import Built
    from fourfold.evaluation import Judge, Report, Scorer

_FAILURES_SHOWN = 3


@dataclass(frozen=True)
class ComparedOptions(AgentOptions):
    model: Annotated[
        list[str] | None,
        Option("--model", "-m", metavar="M", help="As for `run`. May be repeated."),
    ] = None  # type: ignore[assignment]
    strategy: Annotated[
        list[str] | None, Option(metavar="S", help="As for `run`. May be repeated.")
    ] = None  # type: ignore[assignment]


def evaluate(
    tasks: Annotated[
        Path, Argument(metavar="TASKS", help="A CSV, TSV, .xlsx, JSON or JSON Lines file.")
    ],
    options: ComparedOptions,
    output: OutputOptions,
    scorer: Annotated[
        str,
        Option(
            metavar="NAME",
            help="exact, numeric, contains, judge, or your function as MODULE:NAME. "
            "auto looks for the expected number or text in the answer's conclusion.",
        ),
    ] = "auto",
    judge_model: Annotated[
        str | None, Option(metavar="M", help="For --scorer judge. Default: the first model.")
    ] = None,
    task_column: Annotated[
        str | None, Option(metavar="NAME", help="Default: task, or else question.")
    ] = None,
    expected_column: Annotated[
        str | None, Option(metavar="NAME", help="Default: expected, or else answer.")
    ] = None,
    encoding: Annotated[
        str | None, Option(metavar="NAME", help="Of TASKS, if not UTF-8: cp1252, cp949, gbk...")
    ] = None,
    sheet: Annotated[
        str | None, Option(metavar="NAME", help="For a workbook with tasks on several sheets.")
    ] = None,
    concurrency: Annotated[int, Option(metavar="N", help="Runs at once.")] = 4,
    max_total_cost: Annotated[
        float | None, Option(metavar="USD", help="Limit on all runs and verdicts together.")
    ] = None,
    fresh: Annotated[
        bool, Option("--fresh", help="Delete this evaluation's stored runs, and start again.")
    ] = False,
    html: Annotated[
        Path | None, Option(metavar="FILE", help="Write a page, and its failures' reports.")
    ] = None,
) -> None:
    """Compare strategies and models on your tasks. Run it again to resume."""
    from rich.console import Console
    from rich.progress import MofNCompleteColumn, Progress

    from fourfold.evaluation import TaskFile
    from fourfold.evaluation import evaluate as run_evaluation

    with reporting(output) as terminal:
        if html and (
            html.is_dir() or not html.parent.is_dir() or html.resolve() == tasks.resolve()
        ):
            raise ConfigurationError(f"--html needs a file of its own in a folder, not {html}")
        if html:
            require("jinja2", extra="report")  # Before the runs are paid for.
        builds = _builds(options)
        agents = {name: built.agent for name, built in builds.items()}
        first = next(iter(builds.values()))
        chosen = _scorer(scorer, judge_model, first.agent)
        console = Console(stderr=True)
        columns = (*Progress.get_default_columns(), MofNCompleteColumn())
        bar = Progress(*columns, console=console, transient=True, disable=not console.is_terminal)
        with exporting_spans(), bar:
            line = bar.add_task("Evaluating", total=None)
            evaluation = run_evaluation(
                agents,
                TaskFile(tasks, task_column, expected_column, encoding=encoding, sheet=sheet),
                scorer=chosen,
                concurrency=concurrency,
                max_total_cost=max_total_cost,
                fresh=fresh,
                deps=first.deps,
                version=_version(first.options),
                progress=lambda done, total: bar.update(line, completed=done, total=total),
            )
            report = asyncio.run(evaluation)
        if html:
            from fourfold.evaluation.page import write_page

            asyncio.run(write_page(report, agents, html))
            notice(f"Wrote {html}")
        if output.as_json:
            terminal.print_json(report.to_dict())
        else:
            _print(report, terminal.stdout)
        for found in report.results:
            if found.stopped and found.counts["skipped"]:
                notice(f"{found.name}: {found.stopped}")
    if not report.complete:
        notice("Some tasks were not scored. Run the command again, without --fresh, to go on.")
        raise SystemExit(1)


def _builds(options: ComparedOptions) -> "dict[str, Built]":
    """An agent for each model and strategy, by name. They share a store."""
    from fourfold.cli.build import build

    builds: dict[str, Built] = {}
    models: list[str | None] = [*dict.fromkeys(options.model or ())]
    strategies: list[str | None] = [*dict.fromkeys(options.strategy or ())]
    store = default_model = None
    for model, strategy in product(models or [None], strategies or [None]):
        one = asdict(options)
        one.update(model=model or default_model, strategy=strategy)
        built = build(AgentOptions(**one), store)
        store, default_model = built.agent.store, built.options.model
        name = strategy or options.agent or "react"
        builds[f"{name} on {built.options.model or built.agent.model.name}"] = built
    return builds


def _version(options: AgentOptions) -> str:
    """The options also say where the built-in tools look."""
    return canonical(asdict(replace(options, model=None, strategy=None, store=None)))


def _scorer(name: str, judge_model: str | None, agent: Agent[Any, Any]) -> "str | Scorer | Judge":
    from fourfold.evaluation.scorers import NAMED, Judge
    from fourfold.service.importing import load

    if name == "judge":
        return Judge(judge_model or agent.model)
    if judge_model:
        raise ConfigurationError("--judge-model needs --scorer judge")
    if name in NAMED:
        return name
    if ":" not in name:
        raise ConfigurationError(
            f"no scorer is named {name!r}; there are: {', '.join(NAMED)}, judge and MODULE:NAME"
        )
    found: Scorer | Judge = load(name)
    if not (callable(found) or isinstance(found, Judge)):
        raise ConfigurationError(f"{name} is not a function of the answer and the expected answer")
    return found


def _print(report: "Report", file: TextIO) -> None:
    from rich import box
    from rich.console import Console
    from rich.table import Table

    from fourfold.evaluation import table

    console = Console(file=file, markup=False, emoji=False, highlight=False)
    grid = Table("", box=box.SIMPLE_HEAD)
    for found in report.results:
        grid.add_column(plain(found.name), justify="right", overflow="fold")
    for row in table.rows(report):
        grid.add_row(*row)
    console.print(grid)
    lines = [table.headline(report)]
    for found in report.results:
        lines += ["", f"First failures of {found.name}:"] if found.failures else []
        for failure in found.failures[:_FAILURES_SHOWN]:
            what = failure.detail
            if failure.kind == "wrong":
                what = f"expected {shorten(failure.expected, 40)}, got {failure.answer}"
            lines.append(
                f"  {failure.run_id} {failure.kind}: {shorten(' '.join(what.split()), 160)}"
            )
    print(plain("\n".join(lines)), file=file)
