"""`fourfold resume`, `approve` and `cancel`."""

import asyncio
import os
import sys
from dataclasses import replace
from functools import partial
from typing import Annotated, Any, NoReturn

from typer import Argument, Option

from fourfold import Agent, ConfigurationError, ConflictError, UnknownRunError
from fourfold.cli import decisions, home
from fourfold.cli.options import AgentOptions, OutputOptions, Run, Scope, given
from fourfold.cli.show import print_run
from fourfold.cli.stored import StoredRun, find, state_of
from fourfold.cli.terminal import EXIT_CODES, Terminal, notice, reporting, suggest
from fourfold.messages import Approval
from fourfold.models.base import NoModel
from fourfold.runtime.runs.claims import was_cut_off
from fourfold.stores import Decision, Store
from fourfold.stores.base import UNFINISHED


def resume(run_id: Run, scope: Scope, options: AgentOptions, output: OutputOptions) -> None:
    """Go on with a run, with the options and in the folder that it began with."""
    with reporting(output, answers=True) as terminal:
        _go_on(_locate(run_id, scope, options), options, terminal)


def approve(
    run_id: Run,
    scope: Scope,
    options: AgentOptions,
    output: OutputOptions,
    approval_id: Annotated[
        str | None, Argument(metavar="[APPROVAL]", help="Needed if several calls wait.")
    ] = None,
    deny: Annotated[bool, Option("--deny", help="Refuse the call.")] = False,
    reason: Annotated[str, Option(metavar="TEXT", help="With --deny: tell the model why.")] = "",
    happened: Annotated[
        bool | None,
        Option("--happened/--not-happened", help="Whether an interrupted write was applied."),
    ] = None,
    then_resume: Annotated[
        bool, Option("--resume/--no-resume", help="Go on with the run afterwards.")
    ] = True,
) -> None:
    """Answer a call that waits for a person, and go on with the run."""
    with reporting(output, answers=True) as terminal:
        run = _locate(run_id, scope, options)
        approval = _approval(run, approval_id)
        decision = _decision(approval, deny, reason, happened)
        decide = partial(_decide, run=run, approval=approval, decision=decision)
        if then_resume and not run.is_finished:
            _go_on(run, options, terminal, decide)
        asyncio.run(decide(_stand_in(run)))
        if then_resume:  # A repeated command gets the result.
            _go_on(run, options, terminal)
        run = replace(run, undecided=[a for a in run.undecided if a.id != approval.id])
        commands = decisions.next_commands(run, name_store=options.store is not None)
        if terminal.as_json:
            terminal.print_json(run.to_dict() | {"next": commands})
        suggest(commands, sys.stderr)


def cancel(run_id: Run, scope: Scope, options: AgentOptions, output: OutputOptions) -> None:
    """End a running, waiting or interrupted run, so that its conversation can go on."""
    with reporting(output) as terminal:
        run = _locate(run_id, scope, options)
        run_id = run.record.key.run_id
        if state_of(run.record) == "running":
            run = asyncio.run(_stop_holder(run))
        if run.record.state in (*UNFINISHED, "error"):
            from fourfold.cli.build import build

            # Only the run's own strategy can tell its conversation what was done so far.
            run = asyncio.run(_close(build(_options(run, options), run.store).agent, run))
        elif was_cut_off(run.events):
            run = asyncio.run(_close(_stand_in(run), run))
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
        async for _ in _stand_in(run).events(run_id, after=len(run.events), owner=owner or None):
            pass
        return await _read_again(run)


async def _close(agent: Agent[Any, Any], run: StoredRun) -> StoredRun:
    name, owner, run_id = run.record.key
    if agent.name != name:
        raise ConflictError(
            f"run {run_id!r} belongs to an agent named {name!r}, not {agent.name!r}. Give --agent"
        )
    await agent.cancel(run_id, owner=owner or None)
    return await _read_again(run)


async def _read_again(run: StoredRun) -> StoredRun:
    name, owner, run_id = run.record.key
    return await find(run_id, Scope(name, owner), run.store)


def _stand_in(run: StoredRun) -> Agent[Any, Any]:
    """For what takes none of the user's code, such as recording a decision."""
    return Agent(NoModel(), name=run.record.key.agent, store=run.store)


async def _decide(
    agent: Agent[Any, Any], *, run: StoredRun, approval: Approval, decision: Decision
) -> None:
    await decisions.record(agent, run.record.key, approval, decision)
    no, yes = ("Denied", "Approved") if approval.kind == "approval" else ("Not applied", "Applied")
    print(f"{yes if decision.yes else no}: {decisions.describe(approval)}", file=sys.stderr)


def _approval(run: StoredRun, approval_id: str | None) -> Approval:
    name = f"run {run.record.key.run_id!r}"
    waiting = ", ".join(f"{approval.id} ({approval.tool})" for approval in run.undecided)
    if approval_id is not None:
        for event in run.events:
            if isinstance(event, Approval) and event.id == approval_id:
                return event
        raise UnknownRunError(
            f"{name} has no approval {approval_id!r}; it waits for {waiting or 'none'}"
        )
    if not run.undecided:
        hint = "" if run.is_finished else "; `fourfold resume` goes on with it"
        raise ConflictError(f"{name} ({state_of(run.record)}) has nothing to decide{hint}")
    if len(run.undecided) > 1:
        raise ConflictError(f"{name} waits for several calls, so name one: {waiting}")
    return run.undecided[0]


def _decision(approval: Approval, deny: bool, reason: str, happened: bool | None) -> Decision:
    if reason and not deny:
        raise ConfigurationError("--reason goes with --deny")
    if approval.kind == "approval":
        if happened is not None:
            raise ConfigurationError(f"{approval.tool} has not been called: approve it, or --deny")
        return Decision(not deny, reason)
    if deny or happened is None:
        raise ConfigurationError(
            f"{approval.tool} was interrupted and may have been applied. Check, then give "
            "--happened, or --not-happened to have it called again."
        )
    return Decision(happened)


def _locate(run_id: str, scope: Scope, options: AgentOptions) -> StoredRun:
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


def _go_on(run: StoredRun, flags: AgentOptions, terminal: Terminal, before: Any = None) -> NoReturn:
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
