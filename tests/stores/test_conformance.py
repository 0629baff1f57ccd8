import asyncio

import pytest

from fourfold.stores import MemoryStore, RunKey, resolve_store
from fourfold.testing.conformance import STORE_CHECKS


@pytest.mark.parametrize("check", STORE_CHECKS)
async def test_memory(check):
    await check(MemoryStore())


@pytest.mark.parametrize("check", STORE_CHECKS)
async def test_databases(check, url):
    await check(resolve_store(url))


@pytest.mark.parametrize("check", STORE_CHECKS)
async def test_behind_pgbouncer(check, pooled_url):
    """Each append has company, so these check the statement that appends share."""
    store = resolve_store(pooled_url)
    append = store.append

    async def in_company(*arguments):
        other = append(RunKey("no", "such", "run"), 1, 0, [], 0)
        _, outcome = await asyncio.gather(other, append(*arguments), return_exceptions=True)
        if isinstance(outcome, Exception):
            raise outcome
        return outcome

    store.append = in_company
    await check(store)


async def test_the_checks_catch_a_store_that_ignores_epochs():
    class Trusting(MemoryStore):
        async def append(self, key, epoch, *rest):
            return await super().append(key, (await self.get(key)).epoch, *rest)

    (check,) = [check for check in STORE_CHECKS if "fences" in check.__name__]
    with pytest.raises(AssertionError, match="expected LeaseLostError"):
        await check(Trusting())
