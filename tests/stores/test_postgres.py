"""PostgreSQL's shared commits, and PostgreSQL behind a pooler."""

import asyncio
from contextlib import asynccontextmanager

import asyncpg
import pytest
from scenarios import after
from store_helpers import add

from fourfold import Agent, StoreError
from fourfold.errors import LeaseLostError
from fourfold.stores import PostgresStore, Release, RunKey, RunRecord
from fourfold.testing import ScriptedModel, call


@asynccontextmanager
async def connected(url):
    connection = await asyncpg.connect(url, statement_cache_size=0)
    try:
        yield connection
    finally:
        await connection.close()


@pytest.fixture
async def store(postgres_url):
    async with PostgresStore(postgres_url) as store:
        yield store


@pytest.fixture
async def sql(store, postgres_url):
    async with connected(postgres_url) as connection:
        yield connection


async def runs(store, count, conversation=None):
    return await asyncio.gather(*[add(store, f"r{n}", conversation) for n in range(count)])


async def kinds(*calls):
    return [type(outcome) for outcome in await asyncio.gather(*calls, return_exceptions=True)]


async def test_runs_work_behind_pgbouncer_and_leave_its_sessions_as_they_were(pooled_url):
    async def double(n: int) -> int:
        return 2 * n

    model = ScriptedModel(after(call("double", n=2), "4"))
    async with Agent(model, tools=[double], store=pooled_url) as agent:
        turns = [agent.run("Go", conversation=f"c{n % 10}" if n % 2 else None) for n in range(40)]
        assert {result.output for result in await asyncio.gather(*turns)} == {"4"}
        assert len(await agent.store.runs(states=["completed"])) == 40
    left = "SELECT name FROM pg_settings WHERE source = 'session' AND name <> 'application_name'"
    left += " AND name <> 'client_encoding' UNION SELECT name FROM pg_prepared_statements"
    async with connected(pooled_url) as connection:
        assert not any([await connection.fetch(left) for _ in range(8)])


@pytest.mark.parametrize("conversation", [None, "chat"])
async def test_writes_that_wait_together_share_a_commit_in_their_order(store, sql, conversation):
    keys = await runs(store, 300, conversation)
    await asyncio.gather(*[store.append(key, 1, 2, [b"2", b"3"], 0) for key in keys])
    assert await sql.fetchval("SELECT count(DISTINCT xmin::text) FROM fourfold_entries") <= 3
    assert [run.key for run in await store.runs(limit=None, oldest_first=True)] == keys


async def test_a_locked_run_or_conversation_holds_up_no_other(store, sql):
    keys = await runs(store, 10)
    async with sql.transaction():
        await sql.execute("SELECT FROM fourfold_runs WHERE run_id = 'r5' FOR UPDATE")
        name = "fourfold\nagent\n\nbusy"
        await sql.execute("SELECT pg_advisory_xact_lock(hashtextextended($1, 0))", name)
        calls = [store.append(key, 1, 2, [b"2"], 0) for key in keys]
        calls += [add(store, name, name) for name in ("free", "busy", "idle")]
        tasks = [asyncio.create_task(call) for call in calls]
        held_up = [tasks.pop(11), tasks.pop(5)]
        await asyncio.gather(*tasks)
        assert not any(task.done() for task in held_up)
    await asyncio.gather(*held_up)
    assert {len(await store.read(key)) for key in keys} == {2}


async def test_a_write_that_is_refused_fails_alone(store, sql):
    await sql.execute("ALTER TABLE fourfold_entries ADD CHECK (entry <> 'bad')")
    keys = await runs(store, 6)
    appends = [store.append(k, 1, 2, [b"bad" if k is keys[3] else b"2"], 0) for k in keys]
    assert await kinds(*appends) == [bool] * 3 + [StoreError] + [bool] * 2
    for number, bad in enumerate(("\0", "\ud800")):
        creates = [add(store, f"{number}{name}") for name in ("a", bad, "b")]
        assert await kinds(*creates) == [RunKey, StoreError, RunKey]


async def test_a_group_whose_commit_is_in_doubt_is_not_sent_again(store, sql):
    await sql.execute(
        "CREATE SEQUENCE tries; CREATE FUNCTION cut() RETURNS trigger LANGUAGE plpgsql AS $$ BEGIN"
        " PERFORM nextval('tries'), pg_terminate_backend(pg_backend_pid()), pg_sleep(5); END $$;"
        " CREATE TRIGGER cut BEFORE INSERT ON fourfold_runs EXECUTE FUNCTION cut()"
    )
    assert await kinds(*[add(store, f"r{n}") for n in range(5)]) == [StoreError] * 5
    assert await sql.fetchval("SELECT last_value FROM tries") == 1


async def test_of_several_appends_at_one_place_one_is_made(store):
    first, key = await runs(store, 2)
    rivals = [store.append(key, 1, 2, [b"%d" % n], 0) for n in range(5)]
    outcomes = (await kinds(store.append(first, 1, 2, [b"2"], 0), *rivals))[1:]
    assert outcomes.count(LeaseLostError) == 4
    assert await store.read(key) == [b"1", b"%d" % outcomes.index(bool)]


async def test_writes_of_any_size_and_any_bytes_come_back_whole(store):
    batches = [[b"x"] * 40_000, [b"y" * 2**23], *[[b"z" * 400_000]] * 5, [b"", bytes(range(256))]]
    keys = await runs(store, len(batches))
    pairs = list(zip(keys, batches, strict=True))
    await asyncio.gather(*[store.append(k, 1, 2, b, 0, Release("completed")) for k, b in pairs])
    assert [await store.read(key, 1) for key in keys] == batches
    record = RunRecord(RunKey("NULL", '{"a",\\}', "\\x00"), "", "'", 0.1, 1e-9)
    assert await store.create(record, b"1") and await store.get(record.key) == record


async def test_callers_who_leave_fail_no_other_and_closing_leaves_no_task(postgres_url):
    before = asyncio.all_tasks()
    async with PostgresStore(postgres_url) as store:
        tasks = [asyncio.create_task(add(store, f"r{n}")) for n in range(20)]
        for task in tasks[::2]:
            await asyncio.sleep(0)
            task.cancel()
        assert len(await asyncio.gather(*tasks[1::2])) == 10
        last = asyncio.create_task(add(store, "last"))
        for _ in range(3):
            await asyncio.sleep(0)
        last.cancel()
        await asyncio.wait([last, *tasks])
    assert asyncio.all_tasks() == before
