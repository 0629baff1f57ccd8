import time

import pytest
from store_helpers import shop

from fourfold import UnknownRunError
from fourfold.stores import SQLiteStore, resolve_store
from fourfold.testing import call


async def test_pruning_and_deleting_keep_resume_working(url):
    async with resolve_store(url) as store:
        await shop(store, "Old.").run("Hi", run_id="old")
        await shop(store, "Bye.").run("Hi", conversation="dead")
        await shop(store, "First.").run("Hi", conversation="alive")
        waiting = await shop(store, call("refund", amount=3)).run("Refund me.")
        cutoff = time.time()
        await shop(store, "Second.").run("Again", conversation="alive")

        assert await store.prune(cutoff) == 2
        refunded = []
        agent = shop(store, "Refunded.", refunded=refunded)
        with pytest.raises(UnknownRunError):
            await agent.resume("old")
        assert [len(await agent.history(name)) for name in ("dead", "alive")] == [0, 4]

        assert await store.delete_conversation("shop", "", "alive") == 2
        assert await agent.history("alive") == []
        await agent.approve(waiting.run_id, waiting.approvals[0].id)
        assert ((await agent.resume(waiting.run_id)).output, refunded) == ("Refunded.", [3])


async def test_a_file_grows_linearly_and_pruned_space_is_blanked_and_reused(tmp_path):
    store = SQLiteStore(tmp_path / "runs.db")

    async def size_after(turns):
        async with shop(store, *["Noted."] * turns) as agent:
            for _ in range(turns):
                await agent.run("private " * 128, conversation="chat")
        return store.path.stat().st_size

    hundred, two_hundred = await size_after(100), await size_after(100)
    assert two_hundred < 2.05 * hundred
    assert await store.prune(time.time()) == 200
    assert b"private" not in store.path.read_bytes()
    assert await size_after(100) == two_hundred
