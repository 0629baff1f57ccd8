"""`/ready` says whether a run could be stored."""

import asyncio
import sqlite3
from contextlib import closing

from serving import service

from fourfold import Agent
from fourfold.stores import SQLiteStore
from fourfold.testing import ScriptedModel


async def test_it_is_not_ready_while_the_store_can_only_be_read_and_recovers_unasked(tmp_path):
    store = SQLiteStore(tmp_path / "runs.db", timeout=0.1)
    async with service(agents=[Agent(ScriptedModel())], store=store) as s:
        with closing(sqlite3.connect(store.path)) as other:
            other.execute("BEGIN IMMEDIATE")
            assert (await s.ana.get("/v1/runs")).status_code == 200
            assert (await s.nobody.get("/ready")).status_code == 503
            assert (await s.nobody.get("/health")).status_code == 200
        while (await s.nobody.get("/ready")).status_code != 200:  # noqa: ASYNC110
            await asyncio.sleep(0.05)


async def test_asking_leaves_no_run_or_agent_behind():
    async with service(agents=[Agent(ScriptedModel())]) as s:
        answers = await asyncio.gather(*[s.nobody.get("/ready") for _ in range(20)])
        assert {answer.status_code for answer in answers} == {200}
        assert len((await s.ana.get("/v1/agents")).json()["agents"]) == 1
        assert await s.hub.store.runs() == []
