"""Fresh databases for tests and drills."""

import asyncio
import os
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager
from pathlib import Path

import asyncpg
from support import unavailable


@contextmanager
def database_url(kind, folder):
    """The URL of an empty database, which is dropped afterwards: "sqlite", "postgres", or
    "pgbouncer" for PostgreSQL behind a pooler."""
    name = f"test_{os.urandom(6).hex()}"
    if kind == "sqlite":
        try:
            yield f"sqlite:///{Path(folder).resolve() / name}.db"
        finally:
            for file in Path(folder).glob(f"{name}.db*"):
                file.unlink(missing_ok=True)
        return
    assert kind in ("postgres", "pgbouncer"), kind
    server = os.environ.get("FOURFOLD_TEST_POSTGRES")
    if not server:
        unavailable("FOURFOLD_TEST_POSTGRES names no server; .ci/with-postgres starts one")
    if kind == "pgbouncer":
        if not (pooler := os.environ.get("FOURFOLD_TEST_PGBOUNCER")):
            unavailable("FOURFOLD_TEST_PGBOUNCER names no pooler; .ci/with-pgbouncer starts one")
        _execute(server, f"CREATE DATABASE {name}")  # The pooler passes no search path on.
        try:
            yield f"{pooler.rpartition('/')[0]}/{name}"
        finally:
            _execute(server, f"DROP DATABASE {name} WITH (FORCE)")
        return
    # A schema of its own is as empty as a database, and far quicker to make and drop.
    _execute(server, f"CREATE SCHEMA {name}")
    try:
        options = f"options=-csearch_path%3D{name}&application_name={name}"
        yield f"{server}{'&' if '?' in server else '?'}{options}"
    finally:
        _execute(
            server,
            "SELECT pg_terminate_backend(pid) FROM pg_stat_activity"
            f" WHERE application_name = '{name}'; DROP SCHEMA {name} CASCADE",
        )


def _execute(server, sql):
    async def execute():
        connection = await asyncpg.connect(server, server_settings={"synchronous_commit": "off"})
        try:
            await connection.execute(sql)
        finally:
            await connection.close()

    with ThreadPoolExecutor(1) as thread:  # The caller's may be running an event loop.
        thread.submit(asyncio.run, execute()).result()
