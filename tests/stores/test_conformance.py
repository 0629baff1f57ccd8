import pytest

from fourfold.stores import MemoryStore, resolve_store
from fourfold.testing.conformance import STORE_CHECKS


@pytest.mark.parametrize("check", STORE_CHECKS)
async def test_memory(check):
    await check(MemoryStore())


@pytest.mark.parametrize("check", STORE_CHECKS)
async def test_databases(check, url):
    await check(resolve_store(url))


async def test_the_checks_catch_a_store_that_ignores_epochs():
    class Trusting(MemoryStore):
        async def append(self, key, epoch, *rest):
            return await super().append(key, (await self.get(key)).epoch, *rest)

    (check,) = [check for check in STORE_CHECKS if "fences" in check.__name__]
    with pytest.raises(AssertionError, match="expected LeaseLostError"):
        await check(Trusting())
