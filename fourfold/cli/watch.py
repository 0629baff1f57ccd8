"""Seeing a run through in the terminal, for each command that starts or resumes one."""

from __future__ import annotations

import asyncio
import signal
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from typing import Any, NoReturn

from fourfold import Agent, Result, Stream
from fourfold.cli.terminal import EXIT_CODES, Terminal, notice
from fourfold.cli.tracing import exporting_spans
from fourfold.cli.view import View

_SIGNALS = (signal.SIGINT, signal.SIGTERM)


def watch(agent: Agent[Any, Any], run: Stream[Any], terminal: Terminal) -> NoReturn:
    """Show the run, and exit with its status."""
    with exporting_spans():
        view = None if terminal.as_json else View(terminal.stdout)
        result = asyncio.run(_follow(agent, run, view))
    if terminal.as_json:
        terminal.print_json(result.to_dict())
    raise SystemExit(EXIT_CODES[result.status])


async def _follow(agent: Agent[Any, Any], run: Stream[Any], view: View | None) -> Result[Any]:
    is_first = True
    with _on_interrupt(run.cancel):
        async with run:
            async for event in run:
                # A local model knows what it is only once it has been loaded.
                if is_first and (description := getattr(agent.model, "description", None)):
                    notice(f"Using {description}.")
                is_first = False
                if view:
                    view.show(event)
    if is_first:
        notice("Cancelled before the run began.")
    return run.result


@contextmanager
def _on_interrupt(cancel: Callable[[], None]) -> Iterator[None]:
    """The first signal cancels. A second ends the process, even if a tool blocks the loop."""
    loop = asyncio.get_running_loop()

    def interrupt(*_: object) -> None:
        for number in _SIGNALS:
            signal.signal(number, signal.SIG_DFL)
        loop.call_soon_threadsafe(cancel)

    earlier = {number: signal.signal(number, interrupt) for number in _SIGNALS}
    try:
        yield
    finally:
        for number, handler in earlier.items():
            signal.signal(number, handler)
