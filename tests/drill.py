"""Kill a run's process at random points, and resume it. Usage: python drill.py KILLS

Each life of a run is a fork of this process, and ends by SIGKILL or by itself. The world is a
file, so it outlasts them. Every other run speaks to its model over HTTP, in the Responses dialect.
"""

import asyncio
import os
import random
import signal
import sys
import tempfile
import time
import traceback
from collections import Counter
from itertools import count, cycle, product
from pathlib import Path

from databases import database_url
from over_the_wire import OverTheWire, wire_server
from scenarios import SCENARIOS, World, essence

from fourfold import Event

SET_ASIDE = "The run was set aside"
"""That happens when five kills fall on one step. The drill then revives it."""


class Lines:
    """A list that is a file."""

    def __init__(self, path):
        self.path = path
        path.touch()

    def append(self, line):
        with self.path.open("a") as file:
            file.write(f"{line}\n")

    def __iter__(self):
        return iter(self.path.read_text().split("\n")[:-1])


class LastingWorld(World):
    def __init__(self, seed, folder, wire):
        super().__init__(seed)
        self.wire = wire
        self.written = Lines(folder / f"{seed}.written")

    def model(self, **roles):
        script = super().model(**roles)
        return OverTheWire(script, self.wire, "responses") if self.wire else script

    async def jitter(self):
        await asyncio.sleep(self.rng.uniform(0, 0.01))


def live(agent, run_id, acknowledged, seconds, revive):
    """Work on the run in a child process. Returns whether it had to be killed."""

    async def work():
        task = None if revive else "Go"
        async with agent, agent.stream(task, run_id=run_id, revive=revive) as run:
            os.write(tell, b"!")
            async for event in run:
                if event.seq:
                    acknowledged.append(event.to_json().decode())
        if run.result.status == "waiting":
            await agent.resume(run_id)

    hear, tell = os.pipe()
    if not (child := os.fork()):
        try:
            asyncio.run(work())
        except BaseException as error:
            if SET_ASIDE not in str(error):
                traceback.print_exc()
                os._exit(1)
        os._exit(0)
    os.close(tell)
    os.read(hear, 1)
    os.close(hear)
    time.sleep(seconds)
    os.kill(child, signal.SIGKILL)
    code = os.waitstatus_to_exitcode(os.waitpid(child, 0)[1])
    assert code in (0, -signal.SIGKILL)
    return bool(code)


async def inspect(agent, run_id, world, acknowledged, totals):
    """Check the journal, and answer what a person is asked. Returns the result, if it is final."""
    async with agent.store as store:
        if not await store.runs(run_id=run_id):
            assert not list(acknowledged)
            return None
        stored = [event async for event in agent.events(run_id)]
        for line in acknowledged:
            event = Event.from_json(line.encode())
            assert stored[event.seq - 1] == event, "an acknowledged entry was lost"
        result = await agent.result(run_id)
        for question in result.approvals if result else ():
            totals["questions"] += 1
            happened = question.arguments["key"] in world.written
            await agent.settle(run_id, question.id, happened=happened)
        return result if result and result.status != "waiting" else None


def drill(kills, urls, folder, server):
    rng, totals = random.Random(0), Counter()
    cases = cycle(product(SCENARIOS, urls))
    for number in count():
        if totals["kills"] >= kills and number >= len(SCENARIOS) * len(urls):
            return totals
        (build, url), run_id = next(cases), f"run{number}"
        # Each scenario gets both kinds of model, and the next round swaps their stores.
        wire = server if (number + number // (len(SCENARIOS) * len(urls))) % 2 else None
        calm = LastingWorld(f"calm{number}", folder, wire)
        started = time.perf_counter()
        expected = asyncio.run(build(calm).run("Go"))
        duration = time.perf_counter() - started + 0.03
        world = LastingWorld(run_id, folder, wire)
        acknowledged = Lines(folder / f"{run_id}.events")
        agent, is_set_aside = build(world).replace(store=url), False
        for life in count(1):
            seconds = rng.uniform(0, duration * (1 + life // 4))
            killed = live(agent, run_id, acknowledged, seconds, revive=is_set_aside)
            result = asyncio.run(inspect(agent, run_id, world, acknowledged, totals))
            is_set_aside = bool(result and SET_ASIDE in result.detail)
            if result and not is_set_aside:
                break
            totals["kills"] += killed
            totals["kills over the wire"] += bool(killed and wire)
        assert essence(result) == essence(expected), (build.__name__, url, result)
        assert sorted(world.written) == sorted(calm.written), (build.__name__, url)
        totals["runs"] += 1


if __name__ == "__main__":
    with (
        wire_server() as server,
        tempfile.TemporaryDirectory() as name,
        database_url("sqlite", Path(name)) as sqlite,
        database_url("postgres", Path(name)) as postgres,
    ):
        print(dict(drill(int(sys.argv[1]), [sqlite, postgres], Path(name), server)))
