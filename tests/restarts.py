"""Runs with writes on two replicas of `fourfold serve`, through rolling restarts, a provider's
outage and its rate limit. Usage: python restarts.py RUNS RESTARTS OUTAGE_SECONDS

The replicas have default settings. A client sends a request again only if it was not accepted, or
its answer was cut off. Nobody resumes a run or decides anything.
"""

import asyncio
import random
import sys
import tempfile
import time
from asyncio.subprocess import PIPE
from collections import Counter, defaultdict
from contextlib import suppress
from pathlib import Path

import httpx
from databases import database_url
from running import ROOT, environment
from serving import client, events_in

from fourfold import Agent
from fourfold.testing import Raw, ScriptedModel, ScriptedServer, Streamed, call

PARTS, TURNS, REQUESTS_A_SECOND, PATIENCE_SECONDS = 2, 3, 25, 240
RUNS, OWNER = "/v1/agents/agent/runs", "fourfold:admin"
rng, totals = random.Random(0), Counter()


class Provider:
    """It has each task paid in parts, and answers with all the tasks that it was shown."""

    def __init__(self):
        self.down_until, self.accepted = 0, Counter()

    def __call__(self, request):
        now = time.monotonic()
        if now < self.down_until:
            totals["requests in the outage"] += 1
            return Raw(503, {"error": {"message": "Down."}})
        if self.accepted[int(now)] >= REQUESTS_A_SECOND:
            totals["requests over the limit"] += 1
            return Raw(429, {"error": {"message": "Slow down."}}, {"retry-after": "1"})
        self.accepted[int(now)] += 1
        roles = [message["role"] for message in request["messages"]]
        if (paid := roles[::-1].index("user") // 2) < PARTS:
            return call("pay", part=paid)
        tasks = [m["content"] for m in request["messages"] if m["role"] == "user"]
        return Streamed(" ".join(tasks), gap=0.05)


class Replicas:
    def __init__(self, folder, store, provider):
        self.ready, self.started, self.clients, self.log = [], [], [], []
        self._folder, self._store = folder, store
        paths = f"{ROOT}:{ROOT / 'tests'}"
        self._env = environment(provider, FOURFOLD_TOKEN="t", PYTHONPATH=paths)

    async def add(self):
        command = ("-m", "fourfold", "serve", "--port", "0", "--store", self._store)
        process = await asyncio.create_subprocess_exec(
            *(sys.executable, *command, "--agent", "restarts_agent:agent"),
            cwd=self._folder,
            env=self._env,
            stderr=PIPE,
        )
        self.started.append(process)
        while not (line := (await process.stderr.readline()).decode()).startswith("Serving on"):
            assert line, "a replica did not start"
            self.log.append(line)
        self.clients.append(
            http := client(
                line.split()[-1],
                "t",
                limits=httpx.Limits(max_connections=None, max_keepalive_connections=0),
            )
        )
        http.timeout = PATIENCE_SECONDS
        self.ready.append((process, http, asyncio.create_task(process.stderr.read())))

    async def retire(self):
        """The oldest. Clients go on being sent to it until it has gone."""
        process, _, said = self.ready[0]
        process.terminate()
        self.log += (await said).decode().splitlines(keepends=True)
        assert await process.wait() == 0, "a replica did not end in good order"
        del self.ready[0]

    async def roll(self, *, surge):
        for step in (self.add, self.retire) if surge else (self.retire, self.add):
            await step()
        totals["restarts"] += 1

    async def request(self, method, path, **options):
        while True:
            with suppress(httpx.TransportError):
                answer = await rng.choice(self.ready)[1].request(method, path, **options)
                if answer.status_code != 503:
                    return answer.raise_for_status()
            totals["requests sent again"] += 1
            await asyncio.sleep(0.5)


async def send(replicas, run_id, mode, conversation=None):
    body = {"task": run_id, "run_id": run_id, "mode": mode, "conversation": conversation}
    answer = await replicas.request("POST", RUNS, json=body)
    if mode == "wait":
        assert answer.json()["output"] == run_id, answer.text
    if mode == "stream":
        seen = []
        while True:
            seen += [event for event in events_in(answer.text) if event["meta"].get("seq")]
            if seen and seen[-1]["event"] == "run_ended":
                break
            await asyncio.sleep(1)
            after = {"after": len(seen)}
            answer = await replicas.request("GET", f"/v1/runs/{run_id}/events", params=after)
        assert [event["meta"]["seq"] for event in seen] == list(range(1, len(seen) + 1)), run_id


async def customer(replicas, run_ids):
    """It sends its turns one after another, and waits for none of their answers."""
    await asyncio.sleep(rng.uniform(0, 1))
    if len(run_ids) == 1:
        await send(replicas, run_ids[0], rng.choice(["detach", "detach", "wait", "stream"]))
        return
    for run_id in run_ids:
        await send(replicas, run_id, "detach", conversation=run_ids[0])


def customers(runs):
    """The ids of each one's runs. About a third of all runs are turns of conversations."""
    left, made = [f"run{n}" for n in range(runs)], []
    while left:
        count = 1 if len(made) % 7 else TURNS
        made.append(left[:count])
        del left[:count]
    return made


async def check(agent, everyone, ledger):
    paid, first = defaultdict(list), {run_id: own[0] for own in everyone for run_id in own}
    for run_id, part in map(str.split, ledger.splitlines()):
        paid[first[run_id]].append((run_id, int(part)))
    for own in everyone:
        assert paid[own[0]] == [(run_id, n) for run_id in own for n in range(PARTS)], paid[own[0]]
        for turn, run_id in enumerate(own, 1):
            result = await agent.result(run_id, owner=OWNER)
            kinds = Counter(event.wire_name for event in result.events)
            assert (result.status, result.output) == ("completed", " ".join(own[:turn])), result
            assert (kinds["run_ended"], kinds["approval"]) == (1, 0), (run_id, kinds)
            totals.update(
                {"runs": 1, "turns": len(own) > 1, "runs that moved": kinds["suspended"] > 0}
            )


async def exercise(replicas, provider, agent, everyone, restarts, outage):
    await asyncio.gather(replicas.add(), replicas.add())
    async with asyncio.TaskGroup() as clients:
        for restart in range(restarts):
            for own in everyone[restart::restarts]:
                clients.create_task(customer(replicas, own))
            await asyncio.sleep(1.5)
            if restart == restarts // 2:
                provider.down_until = time.monotonic() + outage
            await replicas.roll(surge=restart % 2 == 0)
    while await agent.store.runs(states=["running"], limit=1):  # noqa: ASYNC110
        await asyncio.sleep(0.5)
    while replicas.ready:
        await replicas.retire()


async def drill(runs, restarts, outage, folder, store):
    provider, everyone, began = Provider(), customers(runs), time.monotonic()
    async with ScriptedServer(provider) as server, Agent(ScriptedModel(), store=store) as agent:
        replicas = Replicas(folder, store, server)
        try:
            async with asyncio.timeout(PATIENCE_SECONDS + runs):
                await exercise(replicas, provider, agent, everyone, restarts, outage)
        finally:
            for process in replicas.started:
                if process.returncode is None:
                    process.kill()
                    await process.wait()
            for http in replicas.clients:
                await http.aclose()
            trouble = [line for line in replicas.log if " model.retry " not in line]
            sys.stderr.writelines(trouble[-50:])
        totals["seconds"] = round(time.monotonic() - began)
        await check(agent, everyone, Path(folder, "ledger").read_text())  # noqa: ASYNC240
    assert not trouble, "a replica logged trouble other than the provider's"


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as name, database_url("postgres", name) as url:
        asyncio.run(drill(*map(int, sys.argv[1:]), name, url))
    print(dict(totals))
