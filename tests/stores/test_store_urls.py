import asyncio
import os
import socket
import stat
import subprocess
import sys
import threading
import traceback

import pytest
from store_helpers import add

from fourfold import ConfigurationError, StoreError
from fourfold.stores import PostgresStore, SQLiteStore, resolve_store


async def test_a_new_file_and_its_folders_are_made_private(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    store = resolve_store("sqlite:///a b/c/runs.db")
    monkeypatch.chdir("/")
    async with store:
        key = await add(store, "run")
        modes = {f.name: stat.S_IMODE(f.stat().st_mode) for f in (tmp_path / "a b/c").iterdir()}
    assert modes == dict.fromkeys(["runs.db", "runs.db-wal", "runs.db-shm"], 0o600)
    assert await resolve_store(f"sqlite:///{tmp_path}/a b/c/runs.db").get(key)


async def test_a_path_that_cannot_be_a_database_is_named(tmp_path):
    (tmp_path / "file").touch()
    for path in tmp_path, tmp_path / "file" / "runs.db":
        with pytest.raises(StoreError, match=str(path)):
            await SQLiteStore(path).runs()


@pytest.mark.parametrize(
    "url",
    [
        *("", "runs.db", "sqlite://runs.db", "sqlite:///", "sqlite:///:memory:", 7),
        "sqlite:///runs.db?mode=ro",
        "mysql://ann:hunter2@127.0.0.1/db",
        "postgresql://ann:hunter2/db",
        *(f"postgresql://ann:hunter2{sign}hunter2@127.0.0.1/db" for sign in "@/?#["),
        "postgresql://127.0.0.1/db?password=a&hunter2",
    ],
)
def test_a_bad_url_is_refused_without_being_repeated(url):
    with pytest.raises(ConfigurationError) as caught:
        resolve_store(url)
    assert "hunter2" not in str(caught.value)


@pytest.mark.parametrize(
    "url", ["postgres://ann:hunter2@{}/db", "postgresql://{}/db?user=ann&password=hunter2"]
)
async def test_an_absent_server_is_named_without_the_password(url):
    with socket.socket() as deaf:
        deaf.bind(("127.0.0.1", 0))
        place = f"127.0.0.1:{deaf.getsockname()[1]}"
        store = resolve_store(url.format(place))
        with pytest.raises(StoreError, match=f"{place}/db") as caught:
            await store.runs()
    assert "hunter2" not in "".join([repr(store), *traceback.format_exception(caught.value)])


def test_a_missing_driver_names_its_extra(monkeypatch):
    monkeypatch.setitem(sys.modules, "asyncpg", None)
    with pytest.raises(ConfigurationError, match="'postgres' extra"):
        PostgresStore("postgresql://127.0.0.1/db")


def test_importing_loads_no_driver_and_no_pytest():
    code = "import sys, fourfold.testing.conformance; print(*sys.modules)"
    loaded = subprocess.check_output([sys.executable, "-c", code], text=True).split()
    assert not {"sqlite3", "asyncpg", "pytest"} & set(loaded)


async def test_a_call_leaves_nothing_behind_even_if_cancelled(url):
    def alive():
        return set(threading.enumerate()), asyncio.all_tasks(), len(os.listdir("/dev/fd"))

    store, before = resolve_store(url), alive()
    for number in range(40):
        call = asyncio.create_task(add(store, f"r{number}", "chat"))
        await asyncio.wait([call], timeout=number / 2000 if number else None)
        call.cancel()
        await asyncio.wait([call])
        assert call.cancelled() or call.result()
        assert alive() == before
    assert {(await store.read(run.key))[0] for run in await store.runs()} == {b"1"}


async def test_a_store_serves_several_event_loops_at_once(url):
    async with resolve_store(url) as store:
        key = await asyncio.to_thread(asyncio.run, add(store, "run"))
        assert await store.get(key) == await asyncio.to_thread(asyncio.run, store.get(key))
