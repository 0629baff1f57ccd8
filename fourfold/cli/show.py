"""`fourfold show`."""

import asyncio
import json

from fourfold.cli.decisions import describe, next_commands
from fourfold.cli.options import OutputOptions, Run, Scope, StoreUrl
from fourfold.cli.runs import summary
from fourfold.cli.stored import StoredRun, find, state_of
from fourfold.cli.terminal import Terminal, plain, reporting, suggest


def show(run_id: Run, scope: Scope, output: OutputOptions, store: StoreUrl = None) -> None:
    """Show a stored run, and what it waits for. None of its code is needed."""
    with reporting(output) as terminal:
        print_run(asyncio.run(find(run_id, scope, store)), terminal, name_store=store is not None)


def print_run(run: StoredRun, terminal: Terminal, *, name_store: bool) -> None:
    commands = next_commands(run, name_store=name_store)
    if terminal.as_json:
        events = [json.loads(event.to_json()) for event in run.events]
        whole = summary(run.record) | run.to_dict() | {"next": commands, "events": events}
        terminal.print_json(whole)
        return
    from fourfold.cli.view import View

    view = View(terminal.stdout)
    for event in run.events:
        view.show(event)
    if run.record.state in ("running", "error"):
        detail = getattr(run.events[-1], "detail", "") if run.record.state == "error" else ""
        status = ": ".join(filter(None, (state_of(run.record), " ".join(detail.split()))))
        print(plain(f"\nState: {status}"), file=terminal.stdout)
    for approval in run.undecided:
        asks = "needs approval" if approval.kind == "approval" else "may have been applied"
        print(f"\n{approval.id!r} {asks}:\n{describe(approval)}", file=terminal.stdout)
    suggest(commands, terminal.stdout)
