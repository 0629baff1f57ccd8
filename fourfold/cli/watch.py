"""Seeing a run through in the terminal, for each command that starts or resumes one."""

from __future__ import annotations

import asyncio
import signal
import sys
from collections.abc import Awaitable, Callable, Iterator, Sequence
from contextlib import AsyncExitStack, contextmanager
from dataclasses import dataclass, field, replace
from typing import Any, NoReturn

from fourfold import Agent, ConfigurationError, ConflictError, Result, Stream
from fourfold.cli import decisions
from fourfold.cli.asking import Interrupted, Keyboard, ask
from fourfold.cli.build import Built
from fourfold.cli.earlier import address_of
from fourfold.cli.fit import check_fit
from fourfold.cli.home import Setup, database_of, forget, remember
from fourfold.cli.retries import announcing_retries
from fourfold.cli.stored import StoredRun
from fourfold.cli.terminal import EXIT_CODES, Terminal, notice, suggest
from fourfold.cli.tracing import exporting_spans
from fourfold.cli.view import View
from fourfold.messages import Approval, RunStarted
from fourfold.stores import RunKey

_SIGNALS = (signal.SIGINT, signal.SIGTERM)
Before = Callable[[Agent[Any, Any]], Awaitable[None]] | None


@dataclass
class Watch:
    built: Built
    key: RunKey
    terminal: Terminal
    shown: int = 0
    """The number of the last event that needs no showing."""
    revive: bool = False
    view: View | None = None
    keyboard: Keyboard = field(default_factory=Keyboard)
    signals: Sequence[int] = _SIGNALS
    """Those that cancel the run."""

    def __post_init__(self) -> None:
        self._agent = self.built.agent
        if not (self.view or self.terminal.as_json):
            self.view = View(self.terminal.screen)
        self.was_interrupted = False
        """The person pressed Ctrl-C at a question."""
        self._has_begun = False
        self._setup: Setup | None = None

    def to_the_end(self, first: Stream[Any] | None = None, before: Before = None) -> NoReturn:
        """Open the agent, attend the run, and exit with its status."""

        async def whole() -> tuple[Result[Any], list[str]]:
            async with AsyncExitStack() as stack:
                await open_agent(self._agent, stack)
                return await self.attend(first, before), await self.next_commands()

        with exporting_spans(), announcing_retries(self.view):
            try:
                result, commands = asyncio.run(whole())
            except asyncio.CancelledError:
                raise KeyboardInterrupt from None
        if self.terminal.as_json:
            self.terminal.print_json(result.to_dict() | {"next": commands})
        self.terminal.pipe_answer(result.events)
        self.say_how_to_go_on(result, commands)
        raise SystemExit(EXIT_CODES[result.status])

    async def attend(self, first: Stream[Any] | None, before: Before = None) -> Result[Any]:
        """Show the `first` stream, or else a resumption, and ask about the calls that wait.
        `before` is awaited once the agent is known to fit the run."""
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
        return result

    async def next_commands(self) -> list[str]:
        run = await self._stored() if self.built.is_kept else None
        is_named = self.built.options.store is not None
        return decisions.next_commands(run, name_store=is_named) if run else []

    def say_how_to_go_on(self, result: Result[Any], commands: list[str]) -> None:
        if result.status == "waiting" and not self.built.is_kept:
            notice("The run cannot go on, because it was kept only in memory.")
        suggest(commands, sys.stderr)

    def _resumption(self, revive: bool = False) -> Stream[Any]:
        _, owner, run_id = self.key
        return self._agent.stream(
            None, run_id=run_id, owner=owner or None, deps=self.built.deps, revive=revive
        )

    async def _stored(self) -> StoredRun | None:
        record = await self._agent.store.get(self.key)
        return await StoredRun.read(self._agent.store, record) if record else None

    async def _follow(self, run: Stream[Any]) -> Result[Any]:
        with _on_interrupt(run.cancel, self.signals):
            async with run:
                async for event in run:
                    is_first = not self._has_begun and isinstance(event, RunStarted)
                    if is_first:
                        self._has_begun = True
                        self._remember(event.meta.at)
                    if self.view and (is_first or not 0 < event.seq <= self.shown):
                        self.view.show(event)
                    self.shown = max(self.shown, event.seq)
        if not self._has_begun:
            notice("Cancelled before the run began.")
        return run.result

    def _remember(self, created: float) -> None:
        if not self.built.is_kept:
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
        try:
            for approval in run.undecided:
                if not await self._decide(approval):
                    return False
        except (EOFError, Interrupted) as error:
            self.was_interrupted = isinstance(error, Interrupted)
            return False
        return bool(run.undecided)

    async def _decide(self, approval: Approval) -> bool:
        while decided := await ask(approval, self.keyboard):
            try:
                await decisions.record(self._agent, self.key, approval, decided)
            except ConfigurationError as error:  # Such as arguments that do not fit.
                notice(f"error: {error}")
                continue
            except ConflictError as error:  # Someone else was quicker, and their answer stands.
                notice(f"warning: {error}")
            return True
        return False


async def open_agent(agent: Agent[Any, Any], stack: AsyncExitStack) -> None:
    opening = asyncio.create_task(stack.enter_async_context(agent))
    with _on_interrupt(opening.cancel, _SIGNALS):
        await opening
    # A local model knows what it is only once it has been loaded.
    if description := getattr(agent.model, "description", None):
        notice(f"Using {description}.")


@contextmanager
def _on_interrupt(cancel: Callable[[], object], signals: Sequence[int]) -> Iterator[None]:
    """The first signal cancels. A second ends the process, even if a tool blocks the loop."""
    loop = asyncio.get_running_loop()

    def interrupt(*_: object) -> None:
        for number in signals:
            signal.signal(number, signal.SIG_DFL)
        loop.call_soon_threadsafe(cancel)

    earlier = {number: signal.signal(number, interrupt) for number in signals}
    try:
        yield
    finally:
        for number, handler in earlier.items():
            signal.signal(number, handler)
