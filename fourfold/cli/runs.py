"""`fourfold runs`, `delete` and `prune`."""

import asyncio
import re
import time
from datetime import UTC, datetime
from typing import Annotated, Any, get_args

from typer import Argument, Option

from fourfold import ConfigurationError, ConflictError
from fourfold.cli import home
from fourfold.cli.options import OutputOptions, Scope, StoreUrl
from fourfold.cli.stored import existing, find, only, state_of
from fourfold.cli.terminal import Terminal, notice, reporting
from fourfold.stores import RunRecord, State, Store
from fourfold.support.values import Json, plain, shorten

_SECONDS = {"s": 1, "m": 60, "h": 3600, "d": 86400, "w": 604800}
_MOST = 1_000_000


def runs(
    scope: Scope,
    output: OutputOptions,
    store: StoreUrl = None,
    state: Annotated[
        list[str] | None,
        Option(metavar="S", help=f"{', '.join(get_args(State))} or interrupted. May be repeated."),
    ] = None,
    conversation: Annotated[str | None, Option(metavar="ID", help="Only its turns.")] = None,
    conversations: Annotated[
        bool, Option("--conversations", help="Only the latest run of each conversation.")
    ] = False,
    limit: Annotated[int, Option(metavar="N", min=1, max=_MOST, help="How many at most.")] = 20,
) -> None:
    """List runs, newest first."""

    async def read(source: Store) -> list[RunRecord]:
        whose: Json = {"agent": scope.name, "owner": scope.owner}
        async with source:
            if conversations:
                return await source.conversations(**whose, limit=limit + 1)
            # Only the lease tells an interrupted run from a running one.
            states: Any = {"running" if name == "interrupted" else name for name in state or ()}
            most = None if "running" in states else limit + 1
            found = await source.runs(**whose, conversation=conversation, states=states, limit=most)
        return [record for record in found if not state or state_of(record) in state]

    with reporting(output) as terminal:
        known = (*get_args(State), "interrupted")
        if unknown := [name for name in state or () if name not in known]:
            raise ConfigurationError(f"no state is {unknown[0]!r}; there are: {', '.join(known)}")
        if conversations and (state or conversation is not None):
            raise ConfigurationError("--conversations takes neither --state nor --conversation")
        records = asyncio.run(read(existing(store)))
        if terminal.as_json:
            listed = [summary(record) for record in records[:limit]]
            terminal.print_json({"runs": listed, "more": len(records) > limit})
        elif not records:
            notice("No conversations." if conversations else "No runs.")
        else:
            print(_table(records[:limit]), file=terminal.stdout)
            if len(records) > limit:
                notice("There are more; --limit shows them.")


def summary(record: RunRecord) -> Json:
    return {
        "run_id": record.key.run_id,
        "agent": record.key.agent,
        "owner": record.key.owner or None,
        "conversation": record.conversation,
        "state": state_of(record),
        "created": datetime.fromtimestamp(record.created, UTC).isoformat(),
        "updated": datetime.fromtimestamp(record.updated, UTC).isoformat(),
        "task": record.task,
    }


def _table(records: list[RunRecord]) -> str:
    columns = {
        "RUN": [r.key.run_id for r in records],
        "STATE": [state_of(r) for r in records],
        "STARTED": [f"{datetime.fromtimestamp(r.created):%Y-%m-%d %H:%M}" for r in records],
        "AGENT": [r.key.agent for r in records],
        "OWNER": [r.key.owner for r in records],
        "CONVERSATION": [r.conversation or "" for r in records],
        "TASK": [shorten(" ".join(r.task.split()), 60) for r in records],
    }
    shown = [
        [title, *[plain(cell).replace("\n", r"\n") for cell in cells]]
        for title, cells in columns.items()
        if any(cells)
    ]
    widths = [max(map(len, column)) for column in shown]
    rows = zip(*shown, strict=True)
    return "\n".join("  ".join(map(str.ljust, row, widths)).rstrip() for row in rows)


def delete(
    scope: Scope,
    output: OutputOptions,
    run_id: Annotated[
        str | None, Argument(metavar="[RUN]", help="The run's id, or its beginning.")
    ] = None,
    conversation: Annotated[
        str | None, Option(metavar="ID", help="Delete all of this conversation's runs.")
    ] = None,
    store: StoreUrl = None,
) -> None:
    """Delete a run or a conversation, for good."""

    async def delete_run(run_id: str) -> int:
        run = await find(run_id, scope, store)
        async with run.store:
            _refuse_running([run.record])
            count = await run.store.delete(run.record.key)
        home.forget([run.record])
        return int(count)

    async def delete_conversation(conversation: str) -> int:
        async with existing(store) as source:
            turns = await source.runs(
                agent=scope.name, owner=scope.owner, conversation=conversation, limit=None
            )
            each = {turn.key[:2]: (source, turn) for turn in turns}
            _, turn = only(list(each.values()), f"conversation {conversation!r}")
            _refuse_running(turns)
            count = await source.delete_conversation(*turn.key[:2], conversation)
        home.forget(turns)
        return count

    with reporting(output) as terminal:
        if run_id is not None and conversation is None:
            _report(asyncio.run(delete_run(run_id)), terminal)
        elif conversation is not None and run_id is None:
            _report(asyncio.run(delete_conversation(conversation)), terminal)
        else:
            raise ConfigurationError("give either a RUN or --conversation")


def prune(
    older_than: Annotated[str, Option(metavar="AGE", help="Such as 90m, 12h, 30d or 4w.")],
    output: OutputOptions,
    store: StoreUrl = None,
) -> None:
    """Delete old runs. Unfinished runs, and conversations with a newer turn, stay."""

    async def remove(source: Store, before: float) -> int:
        async with source:
            old = [(setup, await source.get(setup.key)) for setup in home.setups_before(before)]
            ours = [setup for setup, record in old if record and setup.is_of(record)]
            count = await source.prune(before)
            home.forget([setup for setup in ours if not await source.get(setup.key)])
        return count

    with reporting(output) as terminal:
        if not (age := re.fullmatch(r"([0-9]{1,9})([smhdw])", older_than)):
            raise ConfigurationError(f"{older_than!r} is not an age, such as 90m, 12h, 30d or 4w")
        before = time.time() - int(age[1]) * _SECONDS[age[2]]
        _report(asyncio.run(remove(existing(store), before)), terminal)


def _refuse_running(records: list[RunRecord]) -> None:
    for record in records:
        if state_of(record) == "running":
            raise ConflictError(
                f"a process is working on run {record.key.run_id!r}; `fourfold cancel` ends it"
            )


def _report(count: int, terminal: Terminal) -> None:
    if terminal.as_json:
        terminal.print_json({"deleted": count})
    else:
        print(f"Deleted {count} run{'s' * (count != 1)}.", file=terminal.stdout)
