"""Seeing a run through in the terminal, for each command that starts or resumes one."""

from __future__ import annotations

import asyncio
import signal
import sys
from collections.abc import Awaitable, Callable, Iterator
from contextlib import AsyncExitStack, contextmanager
from dataclasses import dataclass, replace
from typing import Any, NoReturn

from fourfold import Agent, ConfigurationError, ConflictError, Result, Stream
from fourfold.cli import decisions
from fourfold.cli.build import Built
from fourfold.cli.earlier import address_of
from fourfold.cli.fit import check_fit
from fourfold.cli.home import Setup, database_of, forget, remember
from fourfold.cli.retries import announcing_retries
from fourfold.cli.stored import StoredRun
from fourfold.cli.terminal import EXIT_CODES, Terminal, notice, suggest
from fourfold.cli.tracing import exporting_spans
from fourfold.cli.view import View
from fourfold.messages import RunStarted
from fourfold.stores import MemoryStore, RunKey

_SIGNALS = (signal.SIGINT, signal.SIGTERM)


@dataclass
class Watch:
    built: Built
    key: RunKey
    terminal: Terminal
    shown: int = 0
    """The number of the last event that needs no showing."""
    revive: bool = False

    def __post_init__(self) -> None:
        self._agent = self.built.agent
        self._view = None if self.terminal.as_json else View(self.terminal.screen)
        self._is_kept = not isinstance(self._agent.store, MemoryStore)
        self._has_begun = False
        self._setup: Setup | None = None

    def to_the_end(
        self,
        first: Stream[Any] | None = None,
        before: Callable[[Agent[Any, Any]], Awaitable[None]] | None = None,
    ) -> NoReturn:
        """Show the `first` stream, or else a resumption, and exit with the run's status. `before`
        is awaited once the agent is known to fit the run."""
        with exporting_spans(), announcing_retries(self._view):
            try:
                result, commands = asyncio.run(self._attend(first, before))
            except asyncio.CancelledError:
                raise KeyboardInterrupt from None
        if self.terminal.as_json:
            self.terminal.print_json(result.to_dict() | {"next": commands})
        self.terminal.pipe_answer(result.events)
        if result.status == "waiting" and not self._is_kept:
            notice("The run cannot go on, because it was kept only in memory.")
        suggest(commands, sys.stderr)
        raise SystemExit(EXIT_CODES[result.status])

    async def _attend(
        self,
        first: Stream[Any] | None,
        before: Callable[[Agent[Any, Any]], Awaitable[None]] | None,
    ) -> tuple[Result[Any], list[str]]:
        async with AsyncExitStack() as stack:
            opening = asyncio.create_task(stack.enter_async_context(self._agent))
            with _on_interrupt(opening.cancel):
                await opening
            # A local model knows what it is only once it has been loaded.
            if description := getattr(self._agent.model, "description", None):
                notice(f"Using {description}.")
            if (run := await self._stored()) and not run.is_finished:
                check_fit(self._agent, run)
            if before:
                await before(self._agent)
            try:
                result = await self._follow(first or self._resumption(self.revive))
            except ConflictError:  # A turn that was refused is not kept.
                if self._setup and not await self._stored():
                    forget([self._setup])
                raise
            while result.status == "waiting" and await self._ask():
                result = await self._follow(self._resumption())
            run = await self._stored() if self._is_kept else None
        is_named = self.built.options.store is not None
        return result, decisions.next_commands(run, name_store=is_named) if run else []

    def _resumption(self, revive: bool = False) -> Stream[Any]:
        _, owner, run_id = self.key
        return self._agent.stream(
            None, run_id=run_id, owner=owner or None, deps=self.built.deps, revive=revive
        )

    async def _stored(self) -> StoredRun | None:
        record = await self._agent.store.get(self.key)
        return await StoredRun.read(self._agent.store, record) if record else None

    async def _follow(self, run: Stream[Any]) -> Result[Any]:
        with _on_interrupt(run.cancel):
            async with run:
                async for event in run:
                    is_first = not self._has_begun and isinstance(event, RunStarted)
                    if is_first:
                        self._has_begun = True
                        self._remember(event.meta.at)
                    if self._view and (is_first or not 0 < event.seq <= self.shown):
                        self._view.show(event)
                    self.shown = max(self.shown, event.seq)
        if not self._has_begun:
            notice("Cancelled before the run began.")
        return run.result

    def _remember(self, created: float) -> None:
        if not self._is_kept:
            return
        try:
            self._setup = Setup(
                key=self.key,
                created=created,
                folder=self.built.folder,
                options=replace(self.built.options, store=None),
                database=database_of(self._agent.store),
                store_is_agents=self.built.store_is_agents,
                address=address_of(self._agent.model),
            )
            remember(self._setup)
        except (OSError, ValueError, ConfigurationError) as error:
            notice(f"warning: to resume this run, give its options again: {error}")

    async def _ask(self) -> bool:
        """Whether the person at the terminal decided all that the run waits for."""
        if not (self.terminal.can_ask and (run := await self._stored())):
            return False
        for approval in run.undecided:
            if (decision := decisions.ask(approval)) is None:
                return False
            await decisions.record(self._agent, self.key, approval, decision)
        return bool(run.undecided)


@contextmanager
def _on_interrupt(cancel: Callable[[], object]) -> Iterator[None]:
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
