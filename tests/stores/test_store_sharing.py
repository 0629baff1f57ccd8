import asyncio
import multiprocessing
import sqlite3
from contextlib import closing

import pytest
from store_helpers import add, processes

from fourfold import StoreError
from fourfold.stores import SQLiteStore, resolve_store


def take_turns(url, name, barrier):
    async def turn(store, run_id):
        await add(store, run_id, "chat")
        return [run.key.run_id for run in await store.runs(conversation="chat", limit=None)]

    async def turns():
        async with resolve_store(url) as store:
            return await asyncio.gather(*(turn(store, f"{name}{n}") for n in range(40)))

    barrier.wait(60)
    return asyncio.run(turns())


def test_processes_create_one_database_and_agree_on_the_order_of_turns(url):
    with multiprocessing.get_context("spawn").Manager() as manager, processes(3) as pool:
        seen = list(pool.map(take_turns, [url] * 3, "abc", [manager.Barrier(3)] * 3))
    final = [run.key.run_id for run in asyncio.run(resolve_store(url).runs(limit=None))]
    assert len(final) == 120
    assert all(view == final[-len(view) :] for views in seen for view in views)


async def test_many_create_one_file_at_once(tmp_path):
    for attempt in range(10):
        path = tmp_path / str(attempt) / "runs.db"
        await asyncio.gather(*(add(SQLiteStore(path), f"r{n}") for n in range(6)))
        assert len(await SQLiteStore(path).runs()) == 6


async def test_a_write_that_the_database_rejects_fails_alone(url):
    async with resolve_store(url) as store:
        keys = [await add(store, f"r{n}") for n in range(20)]
        appends = [store.append(k, 1, 2, [b"2", None if k is keys[9] else b"3"], 0) for k in keys]
        outcomes = await asyncio.gather(*appends, return_exceptions=True)
        assert isinstance(outcomes.pop(9), StoreError) and outcomes == [False] * 19
        assert [len(await store.read(key)) for key in keys] == [3] * 9 + [1] + [3] * 10
        await store.append(keys[9], 1, 2, [b"2"], 0)


async def test_a_locked_file_is_waited_for_off_the_loop_but_not_for_ever(tmp_path):
    async with SQLiteStore(tmp_path / "runs.db", timeout=0.5) as store:
        with closing(sqlite3.connect(store.path)) as other:
            other.execute("BEGIN IMMEDIATE")
            with pytest.raises(StoreError, match="locked"):
                await add(store, "refused")
            asyncio.get_running_loop().call_later(0.01, other.rollback)
            await add(store, "patient")
        assert [run.key.run_id for run in await store.runs()] == ["patient"]
