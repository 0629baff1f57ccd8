"""Deleting and pruning runs in SQL."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

from fourfold.stores.base import UNFINISHED, RunKey
from fourfold.stores.schema import SPAN, Dialect, lock
from fourfold.stores.statements import Each, Rows, Steps

# What one transaction of a prune looks at, and about how much it removes.
_BATCH_RUNS = 100
_BATCH_ENTRIES = 5000
_SELECT = "SELECT id, length, state, updated FROM fourfold_runs"

Conversation = tuple[str, str, str]


def delete_run(dialect: Dialect, key: RunKey) -> Steps[int]:
    runs = yield (
        f"{_SELECT} WHERE agent = $1 AND owner = $2 AND run_id = $3{dialect.for_update}",
        key,
    )
    return (yield from _remove(runs))


def delete_conversation(dialect: Dialect, conversation: Conversation) -> Steps[int]:
    return (yield from _remove((yield from _locked_turns(dialect, conversation))))


def prune_batch(
    dialect: Dialect, before: float, after: int, kept: set[Conversation]
) -> Steps[tuple[int | None, int, set[Conversation]]]:
    """Prune among the next runs above the id `after`, skipping conversations known to be `kept`.
    Gives the last id looked at (None at the end), how many went, and the conversations to keep."""

    def is_old(run: Sequence[Any]) -> bool:
        return run[2] not in UNFINISHED and run[3] < before

    yield from lock(dialect, "prune")  # Two at once could lock conversations in opposite orders.
    window = yield (
        "SELECT id, length, state, updated, agent, owner, conversation FROM fourfold_runs"
        f" WHERE id > $1 ORDER BY id LIMIT {_BATCH_RUNS}",
        [after],
    )
    last, entries = None, 0
    alone: list[int] = []
    doomed: list[Sequence[int]] = []
    seen: set[Conversation] = set()
    keep: set[Conversation] = set()
    for run in window:
        if entries >= _BATCH_ENTRIES:
            break
        last, conversation = run[0], (run[4], run[5], run[6])
        if not is_old(run) or conversation in seen or conversation in kept:
            continue
        if run[6] is None:
            alone.append(run[0])
            entries += run[1]
            continue
        seen.add(conversation)
        turns = yield from _locked_turns(dialect, conversation)
        if all(map(is_old, turns)):  # It goes whole, so that no turn sees half a history.
            doomed += turns
            entries += sum(turn[1] for turn in turns)
        else:
            keep.add(conversation)
    if alone:  # Read again under a lock, since one may have been resumed meanwhile.
        marks = ", ".join(f"${n + 1}" for n in range(len(alone)))
        runs = yield f"{_SELECT} WHERE id IN ({marks}) ORDER BY id{dialect.for_update}", alone
        doomed += filter(is_old, runs)
    return last, (yield from _remove(doomed)), keep


def _locked_turns(dialect: Dialect, conversation: Conversation) -> Steps[Rows]:
    yield from lock(dialect, *conversation)
    return (
        yield (
            f"{_SELECT}{dialect.using.format('conversation')}"
            f" WHERE agent = $1 AND owner = $2 AND conversation = $3{dialect.for_update}",
            conversation,
        )
    )


def _remove(runs: Rows) -> Steps[int]:
    if runs:
        spans = [(run[0] * SPAN, run[0] * SPAN + run[1]) for run in runs]
        yield Each("DELETE FROM fourfold_entries WHERE position BETWEEN $1 AND $2", spans)
        yield Each("DELETE FROM fourfold_runs WHERE id = $1", [[run[0]] for run in runs])
    return len(runs)
