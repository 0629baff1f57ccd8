"""`fourfold approve`, `answer` and `send`: what a person gives a run."""

import asyncio
import sys
from dataclasses import replace
from functools import partial
from typing import Annotated, Any

from typer import Argument, Option

from fourfold import Agent, ConfigurationError, ConflictError, UnknownRunError
from fourfold.cli import decisions
from fourfold.cli.options import AgentOptions, OutputOptions, Run, Scope
from fourfold.cli.resume import go_on, locate, own_agent, stand_in
from fourfold.cli.stored import StoredRun, state_of
from fourfold.cli.terminal import Terminal, notice, reporting, suggest
from fourfold.cli.turn import text_of
from fourfold.messages import Approval, Decided, RunStarted

Call = Annotated[str | None, Argument(metavar="[APPROVAL]", help="Needed if several calls wait.")]
ThenResume = Annotated[bool, Option("--resume/--no-resume", help="Go on with the run afterwards.")]
_DONE = {
    "approval": ("Denied", "Approved"),
    "external": ("Denied", "Answered"),
    "unknown_outcome": ("Not applied", "Applied"),
}


def approve(
    run_id: Run,
    scope: Scope,
    options: AgentOptions,
    output: OutputOptions,
    approval_id: Call = None,
    arguments: Annotated[
        str | None, Option(metavar="JSON", help="Approve with these in place of all its arguments.")
    ] = None,
    deny: Annotated[bool, Option("--deny", help="Refuse the call.")] = False,
    reason: Annotated[str, Option(metavar="TEXT", help="With --deny: tell the model why.")] = "",
    happened: Annotated[
        bool | None,
        Option("--happened/--not-happened", help="Whether an interrupted write was applied."),
    ] = None,
    then_resume: ThenResume = True,
) -> None:
    """Decide a call that waits for a person, and go on with the run."""
    with reporting(output, answers=True) as terminal:
        run = locate(run_id, scope, options)
        approval = _approval(run, approval_id)
        decided = _decision(approval, deny, reason, happened, arguments)
        _give(run, approval, decided, options, terminal, then_resume)


def answer(
    run_id: Run,
    scope: Scope,
    options: AgentOptions,
    output: OutputOptions,
    approval_id: Call = None,
    result: Annotated[
        str | None, Option(metavar="TEXT", help="The call's result. - reads it from stdin.")
    ] = None,
    result_json: Annotated[
        str | None, Option(metavar="JSON", help="The same, as a JSON value.")
    ] = None,
    then_resume: ThenResume = True,
) -> None:
    """Give the result of an external tool's call, and go on with the run."""
    with reporting(output, answers=True) as terminal:
        if (result is None) == (result_json is None):
            raise ConfigurationError("give either --result TEXT or --result-json JSON")
        run = locate(run_id, scope, options)
        approval = _approval(run, approval_id)
        if approval.kind != "external":
            raise ConfigurationError(f"{approval.tool} takes no result; use `fourfold approve`")
        text = text_of(result or result_json or "")
        value = text if result_json is None else decisions.json_of(text)
        decided = Decided(id=approval.id, yes=True, result=value)
        _give(run, approval, decided, options, terminal, then_resume)


def send(
    run_id: Run,
    message: Annotated[str, Argument(metavar="TEXT", help="What to say. - reads it from stdin.")],
    scope: Scope,
    options: AgentOptions,
    output: OutputOptions,
) -> None:
    """Add a message to a run that is working or waiting."""
    with reporting(output) as terminal:
        run = locate(run_id, scope, options)
        built, (_, owner, run_id), start = own_agent(run, options), run.record.key, run.events[0]
        was_screened = isinstance(start, RunStarted) and start.screened
        if was_screened and not built.agent.parts.input_guardrails:
            raise ConflictError(f"run {run_id!r} has input guardrails, so give its --agent")
        sending = built.agent.send(run_id, text_of(message), deps=built.deps, owner=owner or None)
        asyncio.run(sending)
        notice("Sent. The model sees it in its next request.")
        _say_what_is_next(run, options, terminal)


def _give(
    run: StoredRun,
    approval: Approval,
    decided: Decided,
    options: AgentOptions,
    terminal: Terminal,
    then_resume: bool,
) -> None:
    decide = partial(_decide, run=run, approval=approval, decided=decided)
    if then_resume and not run.is_finished:
        go_on(run, options, terminal, decide)
    asyncio.run(decide(stand_in(run)))
    if then_resume:  # A repeated command gets the result.
        go_on(run, options, terminal)
    undecided = [other for other in run.undecided if other.id != approval.id]
    _say_what_is_next(replace(run, undecided=undecided), options, terminal)


def _say_what_is_next(run: StoredRun, options: AgentOptions, terminal: Terminal) -> None:
    commands = decisions.next_commands(run, name_store=options.store is not None)
    if terminal.as_json:
        terminal.print_json(run.to_dict() | {"next": commands})
    suggest(commands, sys.stderr)


async def _decide(
    agent: Agent[Any, Any], *, run: StoredRun, approval: Approval, decided: Decided
) -> None:
    await decisions.record(agent, run.record.key, approval, decided)
    if decided.arguments is not None:
        approval = approval.but(arguments=decided.arguments)
    print(f"{_DONE[approval.kind][decided.yes]}: {decisions.describe(approval)}", file=sys.stderr)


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


def _decision(
    approval: Approval, deny: bool, reason: str, happened: bool | None, arguments: str | None
) -> Decided:
    if reason and not deny:
        raise ConfigurationError("--reason goes with --deny")
    if approval.kind == "unknown_outcome":
        if deny or happened is None or arguments is not None:
            raise ConfigurationError(
                f"{approval.tool} was interrupted and may have been applied. Check, then give "
                "--happened, or --not-happened to have it called again."
            )
        return Decided(id=approval.id, yes=happened)
    if approval.kind == "external" and not deny:
        raise ConfigurationError(
            f"{approval.tool} waits for its result: use `fourfold answer`, or give --deny"
        )
    if happened is not None:
        raise ConfigurationError(f"{approval.tool} has not been called: approve it, or --deny")
    if deny and arguments is not None:
        raise ConfigurationError("--arguments approves the call, so it does not go with --deny")
    edit = None if arguments is None else decisions.arguments_of(arguments)
    return Decided(id=approval.id, yes=not deny, reason=reason, arguments=edit)
