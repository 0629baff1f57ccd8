"""Putting a waiting call to a person: at the terminal, or as the commands that answer it."""

from __future__ import annotations

import getpass
import json
import shlex
import signal
import sys
from typing import Any

from fourfold import Agent
from fourfold.cli.home import database_of
from fourfold.cli.stored import StoredRun, state_of
from fourfold.messages import Approval
from fourfold.stores import Decision, RunKey


def describe(approval: Approval) -> str:
    """The whole call. Whatever would be invisible, or obeyed by a terminal, is a JSON escape."""
    arguments = json.dumps(approval.arguments, indent=2, ensure_ascii=False)
    lines = f"{json.dumps(approval.tool, ensure_ascii=False)[1:-1]} {arguments}".split("\n")
    return "\n".join(
        "".join(c if c.isprintable() else json.dumps(c)[1:-1] for c in line) for line in lines
    )


async def record(
    agent: Agent[Any, Any], key: RunKey, approval: Approval, decision: Decision
) -> None:
    owner, by = key.owner or None, _login()
    if approval.kind == "unknown_outcome":
        await agent.settle(key.run_id, approval.id, happened=decision.yes, by=by, owner=owner)
    elif decision.yes:
        await agent.approve(key.run_id, approval.id, by=by, owner=owner)
    else:
        await agent.deny(key.run_id, approval.id, reason=decision.reason, by=by, owner=owner)


def _login() -> str | None:
    try:
        return getpass.getuser()
    except (KeyError, OSError):  # A container's user may have no name.
        return None


def ask(approval: Approval) -> Decision | None:
    """None leaves the run waiting."""
    try:
        if approval.kind == "unknown_outcome":
            # No default: a careless "no" would make the write a second time.
            print(f"\nThis call was interrupted:\n{describe(approval)}", file=sys.stderr)
            answer = _choose("Did it happen? No makes it again. [yes/no/Later] ", "later")
        else:
            print(f"\nThis call needs your approval:\n{describe(approval)}", file=sys.stderr)
            answer = _choose("Allow it? [yes/No/later] ", "no")
            if answer == "no":
                return Decision(False, _input("Why not? The model is told. (optional) "))
    except (EOFError, KeyboardInterrupt):
        print(file=sys.stderr)
        return None
    return None if answer == "later" else Decision(answer == "yes")


def _choose(question: str, default: str) -> str:
    if sys.platform != "win32":
        import termios

        termios.tcflush(sys.stdin, termios.TCIFLUSH)  # What was typed earlier answers nothing.
    while True:
        typed = _input(question).lower() or default
        for choice in ("yes", "no", "later"):
            if typed in (choice, choice[0]):
                return choice


def _input(question: str) -> str:
    # asyncio's own handler would put Ctrl-C off until a line had been read.
    earlier = signal.signal(signal.SIGINT, signal.default_int_handler)
    try:
        print(question, end="", file=sys.stderr, flush=True)
        if not (line := sys.stdin.readline()):
            raise EOFError
        return line.strip()
    finally:
        signal.signal(signal.SIGINT, earlier)


def next_commands(run: StoredRun, *, name_store: bool) -> list[str]:
    """What a person can type to make the run go on."""
    if run.is_finished or state_of(run.record) == "running":
        return []
    key, flags = run.record.key, []
    if name_store:  # A server's URL is not repeated, since it may hold a password.
        flags += ["--store", f"sqlite:///{file}" if (file := database_of(run.store)) else "URL"]
    if run.namesakes:
        flags += ["--name", key.agent, "--owner", key.owner]
    if run.setup is None:
        flags += ["--agent", "MODULE:NAME"]

    def command(name: str, ids: list[str], *answer: str) -> str:
        words = [*ids, *answer, *flags]
        if any(word.startswith("-") for word in ids):
            words = [*answer, *flags, "--", *ids]
        return shlex.join(["fourfold", name, *words])

    answers = {
        "approval": ([], ["--deny"]),
        "unknown_outcome": (["--happened"], ["--not-happened"]),
    }
    return [
        command("approve", [key.run_id, approval.id], *answer)
        for approval in run.undecided
        for answer in answers[approval.kind]
    ] or [command("resume", [key.run_id])]
