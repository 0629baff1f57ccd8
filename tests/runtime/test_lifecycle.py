import asyncio
import random

import pytest

from fourfold.support.lifecycle import Resource


@pytest.mark.parametrize("seed", range(30))
async def test_a_resource_is_open_for_every_user_and_closed_after_the_last(seed):
    rng = random.Random(seed)

    async def pause(most):
        for _ in range(rng.randrange(most)):
            await asyncio.sleep(0)

    class Connection(Resource):
        is_open = False

        async def open(self):
            await pause(4)
            assert not self.is_open
            self.is_open = True

        async def close(self):
            await pause(4)
            self.is_open = False

    async def use():
        await pause(150)
        if rng.random() < 0.3:
            asyncio.get_running_loop().call_soon(asyncio.current_task().cancel)
        async with connection:
            await pause(3)
            assert connection.is_open

    connection, before = Connection(), asyncio.all_tasks()
    ends = await asyncio.gather(*[use() for _ in range(30)], return_exceptions=True)
    assert not [end for end in ends if isinstance(end, Exception)]
    assert (connection.is_open, asyncio.all_tasks()) == (False, before)
