"""Runs of every strategy on three workers, while workers are killed, frozen and stopped, and both
servers restart. Usage: .ci/with-postgres .ci/with-temporal python tests/cluster.py RUNS
"""

import asyncio
import os
import random
import signal
import subprocess
import sys
import tempfile
from collections import Counter
from itertools import cycle
from pathlib import Path

from drill import Lines
from scenarios import SCENARIOS, World, essence
from temporal_server import TemporalServer

from fourfold import Context, StoreError, tool
from fourfold.fleet import Fleet, FleetError
from fourfold.stores import PostgresStore

LEASE_SECONDS, AT_ONCE = 4, 24
rng, totals = random.Random(0), Counter()


class SharedWorld(World):
    """Its writes go to one file, as lines of a run's id and a key."""

    def __init__(self, folder):
        super().__init__(os.getpid())
        self.written = Lines(Path(folder) / "written")

    async def jitter(self):
        await asyncio.sleep(self.rng.uniform(0, 0.3))

    def tools(self):
        def applied(ctx: Context, key: str):
            return f"{ctx.run_id} {key}" in self.written

        @tool(effect="write", verify=applied)
        async def put(ctx: Context, key: str):
            await self.jitter()
            self.written.append(f"{ctx.run_id} {key}")
            await self.jitter()

        return [super().tools()[0], put]


def agents(folder):
    world, store = SharedWorld(folder), PostgresStore(os.environ["FOURFOLD_TEST_POSTGRES"])
    store.lease_seconds = LEASE_SECONDS
    return {b.__name__: b(world).replace(name=b.__name__, store=store) for b in SCENARIOS}


def start_worker(folder, temporal):
    named = [part for b in SCENARIOS for part in ("--agent", f"cluster_agents:{b.__name__}")]
    env = os.environ | {"PYTHONPATH": str(Path(__file__).parent), "CLUSTER_FOLDER": folder}
    command = [sys.executable, "-m", "fourfold", "worker", "--temporal", temporal.address, *named]
    with tempfile.NamedTemporaryFile(suffix=".log", dir=folder, delete=False) as log:
        worker = subprocess.Popen(command, env=env, stdout=log, stderr=log)
    worker.log = Path(log.name)
    return worker


async def havoc(folder, temporal, workers, enough):
    async def replace(index, number):
        workers[index].send_signal(number)
        code = await asyncio.to_thread(workers[index].wait)
        assert code == (0 if number == signal.SIGTERM else -number), code
        workers[index] = start_worker(folder, temporal)
        # One that is still starting has no handler for SIGTERM, and gives up if a server is down.
        for worker in workers:
            while "Working on" not in worker.log.read_text():
                assert worker.poll() is None, "a worker did not start"
                await asyncio.sleep(0.2)

    async def freeze(index):
        workers[index].send_signal(signal.SIGSTOP)
        await asyncio.sleep(14)  # Past its heartbeat and its lease.
        workers[index].send_signal(signal.SIGCONT)

    restart = os.environ["FOURFOLD_TEST_POSTGRES_RESTART"]
    troubles = {
        "SIGKILL": lambda index: replace(index, signal.SIGKILL),
        "SIGSTOP": freeze,
        "PostgreSQL restarts": lambda _: asyncio.to_thread(
            subprocess.check_call, restart, shell=True
        ),
        "SIGTERM": lambda index: replace(index, signal.SIGTERM),
        "Temporal restarts": lambda _: asyncio.to_thread(temporal.restart),
    }
    for turn, name in enumerate(cycle(troubles)):
        if turn == len(troubles):
            enough.set()
        await asyncio.sleep(rng.uniform(2, 4))
        if totals["done"]:
            return
        await troubles[name](turn % len(workers))
        totals[name] += 1


async def patiently(attempt):
    while True:
        try:
            return await attempt()
        except (StoreError, FleetError) as error:
            assert "no worker" not in str(error), error
            await asyncio.sleep(0.5)


async def follow(agent, run_id, seen):
    async def watch():
        async for event in agent.events(run_id, after=len(seen)):
            seen.append(event)
        return await agent.wait(run_id)

    return await patiently(watch)


async def exercise(runs, folder, temporal, workers):
    expected = {}
    for build in SCENARIOS:
        result = await build(calm := World(0)).run("Go")
        expected[build.__name__] = essence(result), sorted(calm.written)
    made, enough, written = [], asyncio.Event(), Lines(Path(folder) / "written")

    async def client():
        while len(made) < runs or not enough.is_set():
            agent, run_id, seen = next(turns), f"run{len(made)}", []
            made.append((agent, run_id, seen))
            for _ in range(2):  # Twice, as a client that retries would.
                await patiently(lambda: agent.start("Go", run_id=run_id))  # noqa: B023
            await follow(agent, run_id, seen)

    async with Fleet(temporal.address) as fleet:
        remote = [fleet.agent(agent) for agent in agents(folder).values()]
        turns = cycle(remote)
        async with remote[0]:
            trouble = asyncio.create_task(havoc(folder, temporal, workers, enough))
            trouble.add_done_callback(lambda _: enough.set())
            await asyncio.gather(*[client() for _ in range(min(AT_ONCE, runs // 2))])
            totals["done"] = 1
            await trouble
            for agent, run_id, seen in made:
                result = await follow(agent, run_id, seen)
                for question in result.approvals:
                    assert question.kind == "unknown_outcome"
                    totals["waited on an unknown write"] += 1
                    happened = f"{run_id} {question.arguments['key']}" in written
                    await agent.settle(run_id, question.id, happened=happened)
                    result = await follow(agent, run_id, seen)
                keys = [line.split()[1] for line in written if line.split()[0] == run_id]
                assert (essence(result), sorted(keys)) == expected[agent.name], (
                    run_id,
                    result,
                    keys,
                )
                assert seen == list(result.events), f"{run_id} lost or doubled an event"
                entered = sum(event.wire_name == "run_entered" for event in seen)
                totals.update({"runs": 1, "runs that changed hands": entered > 1})
    del totals["done"]


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as folder, TemporalServer(folder) as temporal:
        workers = [start_worker(folder, temporal) for _ in range(3)]
        try:
            asyncio.run(exercise(int(sys.argv[1]), folder, temporal, workers))
        except BaseException:
            for worker in workers:
                print(worker.log.read_text()[-2000:], file=sys.stderr)
            raise
        finally:
            for worker in workers:
                worker.kill()
                worker.wait()
    print(dict(totals))
