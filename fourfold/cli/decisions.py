"""A waiting call: how it is shown, the commands that answer it, and recording the answer."""

from __future__ import annotations

import getpass
import json
import shlex
from typing import Any

from pydantic_core import from_json

from fourfold import Agent, ConfigurationError
from fourfold.cli.home import database_of
from fourfold.cli.stored import StoredRun, state_of
from fourfold.messages import Approval, Decided
from fourfold.stores import RunKey
from fourfold.support.values import Json


def describe(approval: Approval) -> str:
    """The whole call."""
    return f"{visible_json(approval.tool)[1:-1]} {visible_json(approval.arguments, indent=2)}"


def visible_json(value: object, indent: int | None = None) -> str:
    """Whatever would be invisible, or obeyed by a terminal, is an escape."""
    text = json.dumps(value, indent=indent, ensure_ascii=False)
    return "".join(c if c.isprintable() or c == "\n" else json.dumps(c)[1:-1] for c in text)


def json_of(typed: str) -> Any:
    try:
        return from_json(typed, allow_inf_nan=False)
    except (ValueError, TypeError) as error:
        raise ConfigurationError(f"that is not JSON: {error}") from None


def arguments_of(typed: str) -> Json:
    if not isinstance(arguments := json_of(typed), dict):
        raise ConfigurationError('the arguments are one JSON object, such as {"amount": 20}')
    return arguments


async def record(agent: Agent[Any, Any], key: RunKey, approval: Approval, said: Decided) -> None:
    who: Json = {"owner": key.owner or None, "by": _login()}
    if approval.kind == "unknown_outcome":
        await agent.settle(key.run_id, approval.id, happened=said.yes, **who)
    elif not said.yes:
        await agent.deny(key.run_id, approval.id, reason=said.reason, **who)
    elif approval.kind == "external":
        await agent.answer(key.run_id, approval.id, said.result, **who)
    else:
        await agent.approve(key.run_id, approval.id, arguments=said.arguments, **who)


def _login() -> str | None:
    try:
        return getpass.getuser()
    except (KeyError, OSError):  # A container's user may have no name.
        return None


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

    def command(ids: list[str], name: str, *answer: str) -> str:
        words = [*ids, *answer, *flags]
        if any(word.startswith("-") for word in ids):
            words = [*answer, *flags, "--", *ids]
        return shlex.join(["fourfold", name, *words])

    answers = {
        "approval": ("approve", "approve --deny"),
        "external": ("answer --result TEXT", "approve --deny"),
        "unknown_outcome": ("approve --happened", "approve --not-happened"),
    }
    return [
        command([key.run_id, approval.id], *answer.split())
        for approval in run.undecided
        for answer in answers[approval.kind]
    ] or [command([key.run_id], "resume")]
