"""What every store must do, as checks that any test runner can call.

@pytest.mark.parametrize("check", STORE_CHECKS)
async def test_my_store(check, empty_database):
    await check(MyStore(empty_database))
"""

from __future__ import annotations

import asyncio
import time
from collections.abc import Awaitable, Callable
from dataclasses import replace
from functools import wraps
from typing import Any

from fourfold.errors import LeaseLostError, StoreError
from fourfold.stores.base import UNFINISHED, Decision, Release, RunKey, RunRecord, State, Store

Check = Callable[[Store], Awaitable[None]]
STORE_CHECKS: list[Check] = []
"""Each takes an empty store, and raises `AssertionError` if the store falls short."""

_KEY = RunKey("agent", "", "run")
_LEASE = 2e9 + 0.25


def _check(body: Check) -> Check:
    @wraps(body)
    async def check(store: Store) -> None:
        async with store:
            await body(store)

    STORE_CHECKS.append(check)
    return check


def _same(found: object, expected: object) -> None:
    if found != expected:
        raise AssertionError(f"expected {expected!r:.500}, found {found!r:.500}")


async def _raises(kind: type[Exception], call: Awaitable[object]) -> None:
    try:
        await call
    except kind:
        return
    raise AssertionError(f"expected {kind.__name__}")


def _record(key: RunKey, conversation: str | None = None) -> RunRecord:
    now = time.time()
    return RunRecord(key, conversation, "task", now, now, holder="first", lease_until=_LEASE)


async def _add(
    store: Store,
    run_id: str = "run",
    state: State | None = None,
    conversation: str | None = None,
    *,
    agent: str = "agent",
    owner: str = "",
    resets: bool = False,
) -> RunKey:
    """A run with the entry 1. With a state it is released, and its turn is its id in quotes."""
    key = RunKey(agent, owner, run_id)
    _same(await store.create(_record(key, conversation), b"1"), True)
    if state:
        await store.append(key, 1, 2, [], 0, Release(state, f'"{run_id}"'.encode(), resets))
    return key


async def _standing(store: Store) -> object:
    run = await store.get(_KEY)
    return run and (run.state, run.epoch, run.holder, run.lease_until)


async def _ids(listing: Awaitable[list[RunRecord]]) -> str:
    return " ".join(record.key.run_id for record in await listing)


@_check
async def a_run_is_created_once(store: Store) -> None:
    _same(await store.get(_KEY), None)
    record = _record(_KEY, "chat")
    made = await asyncio.gather(*(store.create(record, b"%d" % n) for n in range(8)))
    _same(sum(made), 1)
    _same(await store.create(replace(record, task="another"), b"9"), False)
    _same(await store.get(_KEY), record)
    _same(await store.read(_KEY), [b"%d" % made.index(True)])


@_check
async def ids_are_exact_text_within_an_agent_and_owner(store: Store) -> None:
    names = ["a", "A", "a ", "%", "_", "1", "01", "'; DROP TABLE x; --", "$1?", "\u00e9\U0001f600"]
    keys = [key for n in names for key in (RunKey(n, "", "r"), RunKey("x", n, "r"))]
    keys += [RunKey("x", "", name) for name in names]
    for number, key in enumerate(keys):
        _same(await store.create(_record(key), b"%d" % number), True)
    for number, key in enumerate(keys):
        _same(await store.read(key), [b"%d" % number])
        found = await store.runs(agent=key.agent, owner=key.owner, run_id=key.run_id)
        _same([record.key for record in found], [key])


@_check
async def entries_come_back_whole_and_in_order(store: Store) -> None:
    await _add(store)
    await _add(store, "neighbour")
    entries = [b"1", b'{"b": 1,  "a": "\\u0000"}', b'"%s"' % (b"x" * 2**21)]
    entries += [b"%d" % n for n in range(300)]
    await store.append(_KEY, 1, 2, entries[1:3], _LEASE)
    await store.append(_KEY, 1, 4, entries[3:], _LEASE)
    _same(await store.read(_KEY), entries)
    _same(await store.read(_KEY, 3), entries[3:])
    _same(await store.read(_KEY, 3, 2), entries[3:5])
    for after, limit in (len(entries), None), (10**30, 1), (-1, 1), (0, 0):
        _same(await store.read(_KEY, after, limit), [])
    _same(await store.read(_KEY._replace(run_id="unknown")), [])


@_check
async def one_claim_wins_and_fences_the_old_holder_out(store: Store) -> None:
    _same(await store.claim(_KEY, 1, "early", _LEASE), False)
    await _add(store)
    won = await asyncio.gather(*(store.claim(_KEY, 1, f"h{n}", _LEASE + n) for n in range(8)))
    _same(sum(won), 1)
    await _raises(LeaseLostError, store.append(_KEY, 1, 2, [b"0"], 0))
    await _raises(LeaseLostError, store.append(_KEY, 1, 2, [], 0))
    await _raises(LeaseLostError, store.append(_KEY, 1, 2, [], 0, Release("failed")))
    _same(await _standing(store), ("running", 2, f"h{won.index(True)}", _LEASE + won.index(True)))
    await store.append(_KEY, 2, 2, [b"2"], _LEASE)
    _same(await store.read(_KEY), [b"1", b"2"])


@_check
async def a_journal_has_no_gap_and_no_entry_twice(store: Store) -> None:
    await _add(store)
    for seq in 1, 3:
        await _raises(LeaseLostError, store.append(_KEY, 1, seq, [b"0"], _LEASE))
    _same(await store.read(_KEY), [b"1"])


@_check
async def a_lease_is_renewed_and_then_released(store: Store) -> None:
    await _add(store)
    await store.append(_KEY, 1, 0, [], _LEASE + 1)
    _same(await _standing(store), ("running", 1, "first", _LEASE + 1))
    await store.append(_KEY, 1, 2, [b"2"], _LEASE + 2)
    if not store.immediate:
        _same(await _standing(store), ("running", 1, "first", _LEASE + 2))
    await store.append(_KEY, 1, 3, [b"3"], _LEASE, Release("waiting"))
    _same(await _standing(store), ("waiting", 2, "", 0))
    _same(await store.read(_KEY), [b"1", b"2", b"3"])
    _same(await store.claim(_KEY, 2, "second", _LEASE), True)
    _same(await _standing(store), ("running", 3, "second", _LEASE))


@_check
async def a_run_that_nobody_holds_can_be_released_again(store: Store) -> None:
    await _add(store, state="error")
    await store.append(_KEY, 2, 2, [b"2"], 0, Release("cancelled"))
    _same(await _standing(store), ("cancelled", 3, "", 0))
    _same(await store.read(_KEY), [b"1", b"2"])


@_check
async def a_lost_lease_fails_no_other_run(store: Store) -> None:
    keys = [await _add(store, f"r{n}") for n in range(30)]
    appends = [store.append(key, 1 + n % 2, 2, [b"2"], _LEASE) for n, key in enumerate(keys)]
    outcomes = await asyncio.gather(*appends, return_exceptions=True)
    _same([type(outcome) for outcome in outcomes], [bool, LeaseLostError] * 15)
    _same([len(await store.read(key)) for key in keys], [2, 1] * 15)


@_check
async def a_cancelled_call_happens_whole_or_not_at_all(store: Store) -> None:
    for turns in range(12):
        key = await _add(store, f"r{turns}")
        call = asyncio.create_task(store.append(key, 1, 2, [b"2", b"3"], 0, Release("waiting")))
        for _ in range(turns):
            await asyncio.sleep(0)
        call.cancel()
        await asyncio.wait([call])
        never_happened = await store.claim(key, 1, "second", _LEASE)
        _same(await store.read(key), [b"1"] if never_happened else [b"1", b"2", b"3"])


@_check
async def a_request_to_cancel_stands_until_the_release(store: Store) -> None:
    await store.request_cancel(_KEY)
    await _add(store)
    _same(await store.append(_KEY, 1, 2, [], _LEASE), False)
    await store.request_cancel(_KEY)
    _same(await store.append(_KEY, 1, 2, [b"2"], _LEASE), True)
    await store.claim(_KEY, 1, "second", _LEASE)
    _same(await store.append(_KEY, 2, 3, [], _LEASE), True)
    await store.append(_KEY, 2, 3, [], 0, Release("cancelled"))
    await store.request_cancel(_KEY)
    await store.claim(_KEY, 3, "third", _LEASE)
    _same(await store.append(_KEY, 4, 3, [], _LEASE), False)


@_check
async def the_first_decision_stands(store: Store) -> None:
    await _raises(StoreError, store.decide(_KEY, "a", Decision(True)))
    await _add(store)
    offered = [Decision(n % 2 == 0, f"reason {n}") for n in range(8)]
    standing = await asyncio.gather(*(store.decide(_KEY, "a", one) for one in offered))
    _same(standing, [await store.decision(_KEY, "a")] * 8)
    _same(standing[0] in offered, True)
    _same(await store.decision(_KEY, "b"), None)
    _same(await store.decision(await _add(store, "other"), "a"), None)


@_check
async def turns_run_from_the_last_reset(store: Store) -> None:
    await _add(store, "a", "completed", "chat")
    await _add(store, "x", "completed", "chat", owner="other", resets=True)
    await _add(store, "no turn", None, "chat")
    await _add(store, "b", "completed", "chat")
    resetting = await _add(store, "c", "error", "chat", resets=True)
    await _add(store, "d", "completed", "chat")
    await store.claim(resetting, 2, "second", _LEASE)
    await store.append(resetting, 3, 0, [], 0, Release("completed"))
    for before, turns in (None, "cd"), ("?", "cd"), ("d", "c"), ("c", "ab"), ("b", "a"), ("a", ""):
        _same(await store.turns("agent", "", "chat", before), [f'"{t}"'.encode() for t in turns])
    _same(await store.turns("other", "", "chat"), [])


@_check
async def concurrent_turns_each_see_all_that_are_ahead(store: Store) -> None:
    scope: dict[str, Any] = {"agent": "agent", "owner": "", "conversation": "chat", "limit": None}

    async def queue(run_id: str) -> list[str]:
        await _add(store, run_id, None, "chat")
        return (await _ids(store.runs(**scope, states=UNFINISHED))).split()

    views = await asyncio.gather(*(queue(f"r{n}") for n in range(40)))
    final = (await _ids(store.runs(**scope))).split()
    _same(len(final), 40)
    for view in views:
        _same(view, final[-len(view) :])


@_check
async def listings_are_filtered_and_newest_first(store: Store) -> None:
    await _add(store, "a", "completed", "one")
    await _add(store, "b", "waiting", "two")
    await _add(store, "c", "failed", "one", owner="ann")
    await _add(store, "d", None, "one")
    await _add(store, "e", "completed", "one", agent="other")
    await _add(store, "a", "waiting", owner="ann")
    _same(await _ids(store.runs()), "a e d c b a")
    _same(await _ids(store.runs(limit=2, offset=1)), "e d")
    _same(await _ids(store.runs(limit=None, offset=4)), "b a")
    _same(await _ids(store.runs(limit=0)), "")
    _same(await _ids(store.runs(agent="other")), "e")
    _same(await _ids(store.runs(owner="")), "e d b a")
    _same(await _ids(store.runs(run_id="a")), "a a")
    _same(await _ids(store.runs(except_prefix="a", limit=2, offset=1)), "d c")
    _same(await _ids(store.runs(conversation="one")), "e d c a")
    _same(await _ids(store.runs(conversation="one", oldest_first=True, limit=2, offset=1)), "c d")
    _same(await _ids(store.runs(agent="agent", owner="", conversation="one")), "d a")
    _same(await _ids(store.runs(states=UNFINISHED)), "a d b")
    _same(await _ids(store.runs(states=["completed", "failed"])), "e c a")
    _same(await _ids(store.runs(owner="ann", states=["failed"])), "c")
    _same(await _ids(store.conversations()), "e d c b")
    _same(await _ids(store.conversations(limit=2, offset=1)), "d c")
    _same(await _ids(store.conversations(agent="agent", owner="")), "d b")
    _same(await _ids(store.conversations(owner="ann")), "c")
    await _raises(ValueError, store.runs(limit=-1))
    await _raises(ValueError, store.conversations(offset=-1))


@_check
async def a_deleted_run_leaves_nothing(store: Store) -> None:
    await _add(store, "first", "completed", "chat")
    await _add(store, "run", "waiting", "chat")
    await store.append(_KEY, 2, 2, [b"2"], _LEASE)
    await store.decide(_KEY, "a", Decision(True))
    _same([await store.delete(_KEY), await store.delete(_KEY)], [True, False])
    await _raises(LeaseLostError, store.append(_KEY, 2, 3, [b"3"], _LEASE))
    _same(await store.turns("agent", "", "chat"), [b'"first"'])
    _same(await _ids(store.conversations()), "first")
    await _add(store)
    _same((await store.read(_KEY), await store.decision(_KEY, "a")), ([b"1"], None))


@_check
async def a_conversation_is_deleted_whole_and_alone(store: Store) -> None:
    await _add(store, "a", "completed", "chat")
    other = await _add(store, "b", "completed", "chat", owner="ann")
    await _add(store, "c", "waiting", "chat")
    _same([await store.delete_conversation("agent", "", "chat") for _ in range(2)], [2, 0])
    _same((await _ids(store.runs()), await store.read(other)), ("b", [b"1"]))
    _same(await store.turns("agent", "", "chat"), [])


@_check
async def pruning_spares_what_is_new_or_unfinished(store: Store) -> None:
    await asyncio.gather(*(_add(store, f"old{n}", "completed") for n in range(230)))
    await _add(store, "error", "error")
    await _add(store, "running")
    await _add(store, "waiting", "waiting")
    late = await _add(store, "late")
    for conversation in "dead", "paused", "alive":
        await _add(store, f"{conversation}1", "completed", conversation)
    await _add(store, "dead2", "stopped", "dead")
    await _add(store, "paused2", "waiting", "paused")
    await asyncio.sleep(0.02)
    cutoff = time.time()
    await store.append(late, 1, 2, [], 0, Release("completed"))
    await _add(store, "alive2", "completed", "alive")
    _same([await store.prune(cutoff), await store.prune(cutoff)], [233, 0])
    _same(await _ids(store.runs()), "alive2 paused2 alive1 paused1 late waiting running")
    _same(await store.read(late), [b"1"])


@_check
async def a_document_is_swapped_only_from_what_it_is(store: Store) -> None:
    _same(await store.document("kind", "name"), None)
    added = await asyncio.gather(*(store.swap("kind", "name", None, b"1") for _ in range(4)))
    _same(sum(added), 1)
    _same(await store.swap("kind", "name", b"0", b"2"), False)
    _same(await store.swap("kind", "name", b"1", b"2"), True)
    _same((await store.documents("kind"), await store.documents("other")), ({"name": b"2"}, {}))
    _same(await store.swap("kind", "name", b"2", None), True)
    _same(await store.document("kind", "name"), None)
