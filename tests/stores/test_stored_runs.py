"""What each release left in a store opens and goes on, on SQLite and on PostgreSQL."""

import json
import shutil
import sqlite3
from contextlib import closing
from dataclasses import replace

import asyncpg
import pytest
import stored_runs
from databases import database_url
from scenarios import SCENARIOS, World, crashed, essence, lats
from stored_runs import CHARGE, DONE, FIXTURES, Shop
from support import observations, said

from fourfold import ActionStarted, Event
from fourfold.stores import PostgresStore, RunKey, SQLiteStore, schema

FORMATS = range(1, len(schema.MIGRATIONS) + 1)


async def copy_to_postgres(file, url, version):
    """The tables of that format, with the file's rows."""
    target = await asyncpg.connect(url)
    try:
        for migration in schema.MIGRATIONS[:version]:
            for statement in migration:
                await target.execute(statement.format_map(PostgresStore._dialect._asdict()))
        await target.execute("UPDATE fourfold_format SET version = $1", version)
        with closing(sqlite3.connect(file)) as source:
            for table in ("runs", "entries", "decisions", "documents"):
                rows = source.execute(f"SELECT * FROM fourfold_{table}")
                flags = [column[0] in ("cancel", "resets", "yes") for column in rows.description]
                records = [
                    [bool(value) if flag else value for value, flag in zip(row, flags, strict=True)]
                    for row in rows
                ]
                await target.copy_records_to_table(f"fourfold_{table}", records=records)
        await target.execute("ALTER TABLE fourfold_runs ALTER id RESTART WITH 1000")
    finally:
        await target.close()


@pytest.fixture(params=FORMATS)
def file(request, tmp_path):
    return shutil.copy(FIXTURES / f"runs-{request.param}.sqlite", tmp_path), request.param


@pytest.fixture(params=["sqlite", "postgres"])
async def store(request, file, tmp_path):
    if request.param == "sqlite":
        yield SQLiteStore(file[0])
        return
    with database_url("postgres", tmp_path) as url:
        await copy_to_postgres(file[0], url, file[1])
        yield PostgresStore(url)


async def test_a_run_that_waits_for_approval_makes_that_call_and_no_other(store):
    for build in stored_runs.AWAITING_APPROVAL:
        shop, run_id = Shop(), build.__name__
        answer = '{"amount": 12}' if build is stored_runs.typed else DONE
        agent = shop.agent(store, answer, **build(shop)[0])
        (approval,) = (await agent.result(run_id)).approvals
        assert (await agent.resume(run_id)).approvals[0].id == approval.id
        await agent.approve(run_id, approval.id)
        result = await agent.resume(run_id)
        assert (run_id, result.status, shop.made) == (run_id, "completed", [12])
        assert {write.outcome for write in result.writes} == {"ok"}


@pytest.mark.parametrize(("happened", "made"), [(True, []), (False, ["A1"])])
async def test_a_write_of_unknown_outcome_goes_by_what_a_person_says(store, happened, made):
    for run_id in ("interrupted", "searching", "crashed"):
        shop = Shop()
        agent = shop.agent(store, **getattr(stored_runs, run_id, stored_runs.react)(shop)[0])
        stored = await agent.result(run_id) or await agent.resume(run_id)
        assert [write.outcome for write in stored.writes] == ["unknown"]
        await agent.settle(run_id, stored.approvals[0].id, happened=happened)
        result = await agent.resume(run_id)
        assert (run_id, result.status, shop.made) == (run_id, "completed", made)
        assert [write.outcome for write in result.writes] == ["ok"]


@pytest.mark.parametrize(("happened", "made"), [(True, []), (False, ["A1"])])
async def test_a_search_puts_its_world_back_only_once_a_person_has_spoken(file, happened, made):
    shop = Shop()
    settings = stored_runs.searching(shop)[0]
    settings["strategy"] = replace(settings["strategy"], restore=shop.made.append)
    agent = shop.agent(SQLiteStore(file[0]), **settings)
    waiting = await agent.resume("searching")
    assert (waiting.reason, shop.made) == ("unknown_outcome", [])
    await agent.settle("searching", waiting.approvals[0].id, happened=happened)
    await agent.resume("searching")
    assert shop.made == [*made, [], []]


async def test_a_search_that_had_ended_keeps_its_answer(file):
    store, key = SQLiteStore(file[0]), RunKey("agent", "", "lats")
    store = await crashed(await store.get(key), (await store.read(key))[:-1])
    result = await lats(world := World(0)).replace(store=store).resume("lats")
    assert (result.output, world.requests) == ("RIGHT", 0)


@pytest.mark.parametrize(("run_id", "status"), [("approve", "ok"), ("deny", "denied")])
async def test_a_stored_decision_stands(store, run_id, status):
    assert observations(await Shop().agent(store).resume(run_id))[0].status == status


async def test_an_interrupted_call_keeps_its_idempotency_key(store, file):
    shop, facts = Shop(), json.loads((FIXTURES / f"runs-{file[1]}.json").read_text())
    assert (await shop.agent(store).resume("booking")).status == "completed"
    assert shop.keys == [facts["idempotency_key"]]


async def test_a_conversation_goes_on_and_remembers_its_write_of_unknown_outcome(store):
    chat = Shop().agent(store)
    await chat.run("And rice?", conversation="chat", owner="ann")
    assert "I am Ann.\nHello, Ann.\nHow much is tea?\n\n12\nIt" in said(chat.model.requests[0])
    shop = Shop()
    result = await shop.agent(store, CHARGE).run("Try again.", conversation="left")
    assert (result.reason, shop.made) == ("unknown_outcome", [])


@pytest.mark.parametrize("build", SCENARIOS)
async def test_a_run_goes_on_from_wherever_its_process_died(file, build):
    store, key = SQLiteStore(file[0]), RunKey("agent", "", build.__name__)
    record, entries = await store.get(key), await store.read(key)
    expected = await build(World(0)).run("Go")
    for length in range(1, len(entries)):
        world, events = World(length), map(Event.from_json, entries[:length])
        begun = [event.call for event in events if isinstance(event, ActionStarted)]
        world.written = [call.arguments["key"] for call in begun if call.name == "put"]
        agent = build(world).replace(store=await crashed(record, entries[:length]))
        result = await agent.resume(key.run_id)
        assert essence(result)[:2] == essence(expected)[:2], length
        assert result.output in (expected.output, Event.from_json(entries[-1]).output), length
        assert sorted(world.written) == sorted(w.arguments["key"] for w in expected.writes), length
