import asyncio
import json
import shutil
import sqlite3
from contextlib import closing
from pathlib import Path

import pytest
from store_helpers import FIXTURES, add, shop
from support import said

from fourfold import Agent, Context, StoreError
from fourfold.models import AnthropicModel
from fourfold.stores import SQLiteStore, resolve_store, schema
from fourfold.testing import ScriptedServer, call

RENAME = "UPDATE fourfold_runs SET task = task || ' v2'"


@pytest.mark.parametrize("version", range(1, len(schema.MIGRATIONS) + 1))
async def test_a_file_of_each_format_is_read_and_resumed(version, tmp_path):
    store = SQLiteStore(shutil.copy(FIXTURES / f"format-{version}.sqlite", tmp_path))
    assert (await shop(store).resume("done")).output == "12."

    chat = shop(store, "Tea, Ann.")
    await chat.run("What do I like?", conversation="chat", owner="ann")
    assert "I am Ann.\nHello, Ann.\nI like tea.\nNoted.\n" in said(chat.model.requests[0])

    refunded = []
    desk = shop(store, "Refunded.", refunded=refunded)
    (approval,) = (await desk.result("waiting")).approvals
    await desk.approve("waiting", approval.id)
    assert ((await desk.resume("waiting")).output, refunded) == ("Refunded.", [12])


async def test_an_older_format_is_migrated_once_and_a_newer_one_refused(url, monkeypatch):
    key = await add(resolve_store(url), "old")
    with monkeypatch.context() as patch:
        added = ("ALTER TABLE fourfold_runs ADD COLUMN note {blob}", RENAME)
        patch.setattr(schema, "MIGRATIONS", [*schema.MIGRATIONS, added])
        records = await asyncio.gather(*(resolve_store(url).get(key) for _ in range(4)))
        assert [record.task for record in records] == ["task v2"] * 4
    now = len(schema.MIGRATIONS)
    with pytest.raises(StoreError, match=rf"has format {now + 1}, .* up to {now}\. Upgrade"):
        await resolve_store(url).get(key)


async def test_a_migration_that_fails_changes_nothing(url, monkeypatch):
    key = await add(resolve_store(url), "old")
    with monkeypatch.context() as patch:
        patch.setattr(schema, "MIGRATIONS", [*schema.MIGRATIONS, (RENAME,), ("nonsense",)])
        with pytest.raises(StoreError, match="syntax"):
            await resolve_store(url).get(key)
    assert (await resolve_store(url).get(key)).task == "task"


def foreign(path):
    with closing(sqlite3.connect(path)) as db:
        db.execute("CREATE TABLE customers (name)")


def cut_short(path):
    path.write_bytes((FIXTURES / "format-1.sqlite").read_bytes()[:5000])


@pytest.mark.parametrize(
    ("make", "why"),
    [
        (foreign, "not a fourfold store.*customers"),
        (cut_short, "malformed"),
        (lambda path: path.write_text("My notes\n" * 200), "not a database"),
    ],
)
async def test_a_file_that_is_not_ours_is_refused_and_left_alone(make, why, tmp_path):
    make(path := tmp_path / "other.db")
    before = path.read_bytes()
    with pytest.raises(StoreError, match=rf"other\.db.*{why}"):
        await shop(SQLiteStore(path), "Hello.").run("Hi")
    assert (path.read_bytes(), list(tmp_path.iterdir())) == (before, [path])


async def test_the_file_holds_json_and_neither_keys_nor_deps(tmp_path):
    async def look_up(ctx: Context) -> str:
        return f"found {len(ctx.deps)} row"

    store = SQLiteStore(tmp_path / "runs.db")
    async with ScriptedServer(call("look_up"), "Done.") as server:
        model = AnthropicModel("claude", base_url=server.url, api_key="sk-secret-key")
        agent = Agent(model, tools=[look_up], store=store)
        await agent.run("Look.", conversation="chat", deps={"token": "secret-dep"})
    stored = b"".join(map(Path.read_bytes, tmp_path.iterdir()))
    assert b"found 1 row" in stored and b"secret" not in stored
    with closing(sqlite3.connect(store.path)) as db:
        for column, table in ("entry", "entries"), ("turn", "runs"), ("body", "documents"):
            rows = db.execute(f"SELECT {column} FROM fourfold_{table}").fetchall()
            assert rows and all(json.loads(blob) for (blob,) in rows)
