"""`fourfold resume` and `cancel`, and how a command takes up a stored run."""

import asyncio
import os
import sys
from dataclasses import replace
from typing import TYPE_CHECKING, Any, NoReturn

from fourfold import Agent, ConfigurationError, ConflictError, UnknownRunError
from fourfold.cli import home
from fourfold.cli.options import AgentOptions, OutputOptions, Run, Scope, given
from fourfold.cli.show import print_run
from fourfold.cli.stored import StoredRun, find, state_of
from fourfold.cli.terminal import EXIT_CODES, Terminal, notice, reporting
from fourfold.models.base import NoModel
from fourfold.runtime.runs.claims import was_cut_off
from fourfold.stores import Store
from fourfold.stores.base import UNFINISHED

if TYPE_CHECKING:
    from fourfold.cli.build import Built


def resume(run_id: Run, scope: Scope, options: AgentOptions, output: OutputOptions) -> None:
    """Go on with a run, with the options and in the folder that it began with."""
    with reporting(output, answers=True) as terminal:
        go_on(locate(run_id, scope, options), options, terminal)


def cancel(run_id: Run, scope: Scope, options: AgentOptions, output: OutputOptions) -> None:
    """End a running, waiting or interrupted run, so that its conversation can go on."""
    with reporting(output) as terminal:
        run = locate(run_id, scope, options)
        run_id = run.record.key.run_id
        if state_of(run.record) == "running":
            run = asyncio.run(_stop_holder(run))
        if run.record.state in (*UNFINISHED, "error"):
            # Only the run's own strategy can tell its conversation what was done so far.
            run = asyncio.run(_close(own_agent(run, options).agent, run))
        elif was_cut_off(run.events):
            run = asyncio.run(_close(stand_in(run), run))
        if terminal.as_json:
            terminal.print_json(run.to_dict())
        elif run.record.state == "cancelled":
            print(f"Cancelled run {run_id!r}.", file=terminal.stdout)
        if run.record.state != "cancelled":
            notice(f"Run {run_id!r} had ended ({run.record.state}), and stays as it is.")
            raise SystemExit(1)


async def _stop_holder(run: StoredRun) -> StoredRun:
    _, owner, run_id = run.record.key
    async with run.store:
        await run.store.request_cancel(run.record.key)
        async for _ in stand_in(run).events(run_id, after=len(run.events), owner=owner or None):
            pass
        return await _read_again(run)


async def _close(agent: Agent[Any, Any], run: StoredRun) -> StoredRun:
    _, owner, run_id = run.record.key
    await agent.cancel(run_id, owner=owner or None)
    return await _read_again(run)


async def _read_again(run: StoredRun) -> StoredRun:
    name, owner, run_id = run.record.key
    return await find(run_id, Scope(name, owner), run.store)


def own_agent(run: StoredRun, flags: AgentOptions) -> "Built":
    from fourfold.cli.build import build

    built = build(_options(run, flags), run.store)
    name, _, run_id = run.record.key
    if built.agent.name != name:
        raise ConflictError(
            f"run {run_id!r} belongs to an agent named {name!r}, not {built.agent.name!r}. "
            "Give --agent"
        )
    return built


def stand_in(run: StoredRun) -> Agent[Any, Any]:
    """For what takes none of the user's code, such as recording a decision."""
    return Agent(NoModel(), name=run.record.key.agent, store=run.store)


def locate(run_id: str, scope: Scope, options: AgentOptions) -> StoredRun:
    from fourfold.cli.build import own_store

    named: Store | str | None = options.store
    if named is None and options.agent is not None:
        named = own_store(options.agent)
    try:
        return asyncio.run(find(run_id, scope, named))
    except UnknownRunError:
        # Where an agent's own store is not a file, only its code knows the way there.
        setups = [
            s for s in home.setups_beginning(run_id) if s.store_is_agents and s.database is None
        ]
        ways = {(setup.folder, setup.options.agent) for setup in setups}
        if named is not None or len(ways) != 1:
            raise
        _enter(setups[0])
        return asyncio.run(find(run_id, scope, own_store(setups[0].options.agent or "")))


def go_on(run: StoredRun, flags: AgentOptions, terminal: Terminal, before: Any = None) -> NoReturn:
    from fourfold.cli.build import build
    from fourfold.cli.watch import Watch

    if run.is_finished:
        print_run(run, terminal, name_store=False)
        raise SystemExit(EXIT_CODES[run.record.state])
    built = build(_options(run, flags), run.store)
    if state_of(run.record) == "running":
        notice("Another process is working on this run, so this one follows it.")
    # `resume` takes back a Ctrl-C, and a setting aside. A decision does not.
    revive = before is None and run.record.state in ("cancelled", "error")
    Watch(built, run.record.key, terminal, len(run.events), revive).to_the_end(before=before)


def _options(run: StoredRun, flags: AgentOptions) -> AgentOptions:
    """The flags, over those that this user began the run with. The store has no say in them."""
    from fourfold.cli.build import anchored

    setup, flags = run.setup, anchored(flags)
    if setup is None and not (flags.agent or flags.tools or flags.model):
        raise ConfigurationError(
            f"run {run.record.key.run_id!r} was not begun from this command line, so say what "
            "goes on with it: --agent MODULE:NAME, or --model and --tools"
        )
    if setup is None or flags.agent not in (None, setup.options.agent):
        return flags
    if flags.agent or flags.tools or flags.deps:  # They are meant from here.
        sys.path.append(str(setup.folder))
    elif setup.folder.is_dir() or setup.options.agent or setup.options.tools or setup.options.deps:
        _enter(setup)
    return replace(setup.options, **given(**vars(flags)))


def _enter(setup: home.Setup) -> None:
    try:
        os.chdir(setup.folder)
    except OSError as error:
        raise ConfigurationError(
            f"the run began in {setup.folder}: {error.strerror}. "
            "Give --agent or --tools from where the code is now."
        ) from error
