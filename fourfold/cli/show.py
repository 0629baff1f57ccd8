"""`fourfold show`."""

import asyncio
import json
from collections.abc import Iterator
from pathlib import Path
from typing import Annotated, TextIO

from typer import Option

from fourfold.cli.decisions import describe, next_commands
from fourfold.cli.options import OutputOptions, Run, Scope, StoreUrl
from fourfold.cli.runs import summary
from fourfold.cli.stored import StoredRun, find, state_of
from fourfold.cli.terminal import Terminal, notice, reporting, suggest
from fourfold.support.values import plain
from fourfold.telemetry.report import Line, Outline, html_report
from fourfold.telemetry.report.lines import ASKS, cache_text, clip, duration, usage_text
from fourfold.telemetry.report.page import write_private

Page = Annotated[Path | None, Option(metavar="FILE", help="Write the report as one HTML page.")]


def show(
    run_id: Run, scope: Scope, output: OutputOptions, store: StoreUrl = None, html: Page = None
) -> None:
    """Show a stored run, and what it waits for. None of its code is needed."""
    with reporting(output) as terminal:
        run = asyncio.run(find(run_id, scope, store, only_reads=True))
        if html:
            write_private(html, html_report(run.events))
            notice(f"Wrote {html}")
        if terminal.as_json or not html:
            print_run(run, terminal, name_store=store is not None)


def print_run(run: StoredRun, terminal: Terminal, *, name_store: bool) -> None:
    commands = next_commands(run, name_store=name_store)
    if terminal.as_json:
        events = [json.loads(event.to_json()) for event in run.events]
        whole = summary(run.record) | run.to_dict() | {"next": commands, "events": events}
        terminal.print_json(whole)
        return
    _print_tree(run, terminal.screen)
    if run.record.state in ("running", "error"):
        detail = getattr(run.events[-1], "detail", "") if run.record.state == "error" else ""
        status = ": ".join(filter(None, (state_of(run.record), " ".join(detail.split()))))
        print(plain(f"\nState: {status}"), file=terminal.screen)
    for approval in run.undecided:
        asks = ASKS[approval.kind]
        print(f"\n{approval.id!r} {asks}:\n{describe(approval)}", file=terminal.screen)
    suggest(commands, terminal.screen)
    terminal.pipe_answer(run.events)


def _print_tree(run: StoredRun, file: TextIO) -> None:
    def say(label: str, text: str) -> None:
        # Indented, so that no text can pass for a line of the report's own.
        print(f"{label:<7}" + plain(text).replace("\n", "\n" + " " * 7), file=file)

    outline = Outline.of(run.events)
    say("Run", f"{outline.run_id} ({outline.strategy}, {duration(outline.root.end)})")
    say("Task", clip(outline.task))
    for branch in _branches(outline.root, ""):
        print(plain(branch), file=file)
    if end := outline.end:
        if end.output:
            say("Answer" if end.status == "completed" else "Output", clip(end.output, 20_000))
        say("Status", f"{end.status} ({end.reason}): {clip(outline.why)}")
    roles = [f"  {role}: {usage_text(usage)}" for role, usage in outline.roles.items()]
    say("Cost", "\n".join([usage_text(outline.usage), *(roles if len(roles) > 1 else ())]))
    if outline.usage.input_tokens:
        say("Cache", cache_text(outline.usage))


def _branches(parent: Line, indent: str) -> Iterator[str]:
    for line in parent.children:
        fork, below = ("└─", "   ") if line is parent.children[-1] else ("├─", "│  ")
        kind = "" if line.kind == "section" else f"{line.kind}:"
        status, result = line.status and f"[{line.status}]", line.result and f"→ {line.result}"
        yield indent + " ".join(filter(None, (fork, kind, line.title, status, result)))
        yield from _branches(line, indent + below)
