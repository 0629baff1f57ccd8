import asyncio
import resource
from contextlib import asynccontextmanager, suppress

import pytest
from store_helpers import add, processes
from yarl import URL

from fourfold import Agent, StoreError
from fourfold.stores import PostgresStore, resolve_store
from fourfold.testing import ScriptedModel, call


async def fail_then_resume(store, break_it, mend_it):
    """The store breaks while the model decides on the second of two payments."""
    paid = []

    async def pay(amount: int):
        paid.append(amount)

    async def second(request):
        await store.read((await store.runs())[0].key)
        break_it()
        return call("pay", amount=2)

    model = ScriptedModel(call("pay", amount=1), second, call("pay", amount=2), "Paid.")
    async with Agent(model, tools=[pay], store=store) as agent:
        with pytest.raises(StoreError):
            await agent.run("Pay twice.", run_id="run")
        assert paid == [1]
        with pytest.raises(StoreError):
            await agent.resume("run")
        mend_it()
        assert ((await agent.resume("run")).output, paid) == ("Paid.", [1, 2])


def fill_the_disk(url):
    """The kernel refuses to write. The limit is the process's, so this gets one of its own."""
    unlimited = resource.getrlimit(resource.RLIMIT_FSIZE)
    asyncio.run(
        fail_then_resume(
            resolve_store(url),
            lambda: resource.setrlimit(resource.RLIMIT_FSIZE, (1, unlimited[1])),
            lambda: resource.setrlimit(resource.RLIMIT_FSIZE, unlimited),
        )
    )


def test_a_full_disk_stops_a_run_and_leaves_it_resumable(tmp_path):
    with processes(1) as pool:
        pool.submit(fill_the_disk, f"sqlite:///{tmp_path}/runs.db").result()


class Cable:
    """A relay in front of the database, which can be "cut" or go "silent"."""

    def __init__(self, url):
        self.target, self.fault, self.tasks = URL(url), None, []

    @asynccontextmanager
    async def plugged(self):
        async with await asyncio.start_server(self.relay, "127.0.0.1", 0) as server:
            port = server.sockets[0].getsockname()[1]
            yield str(self.target.with_host("127.0.0.1").with_port(port))
            await asyncio.gather(*self.tasks)

    async def relay(self, reader, writer):
        self.tasks.append(asyncio.current_task())
        far = await asyncio.open_connection(self.target.host, self.target.port or 5432)
        await asyncio.gather(self.carry(reader, far[1]), self.carry(far[0], writer))

    async def carry(self, reader, writer):
        with suppress(ConnectionError):
            while (data := await reader.read(65536)) and self.fault != "cut":
                if not self.fault:
                    writer.write(data)
        writer.close()

    def set(self, fault):
        self.fault = fault


@pytest.mark.parametrize("fault", ["cut", "silent"])
async def test_a_lost_server_stops_a_run_and_leaves_it_resumable(postgres_url, fault):
    cable = Cable(postgres_url)
    async with cable.plugged() as url:
        store = PostgresStore(url, timeout=2)
        await fail_then_resume(store, lambda: cable.set(fault), lambda: cable.set(None))


async def test_an_outage_uses_up_no_connections(postgres_url):
    cable = Cable(postgres_url)
    async with cable.plugged() as url, PostgresStore(url, connections=2) as store:
        for outage in range(3):
            await asyncio.gather(*(add(store, f"{outage}.{n}") for n in range(10)))
            cable.set("cut")
            calls = [add(store, f"lost{n}") for n in range(10)]
            outcomes = await asyncio.gather(*calls, return_exceptions=True)
            assert {type(outcome) for outcome in outcomes} == {StoreError}
            cable.set(None)
        assert len(await store.runs()) == 30
