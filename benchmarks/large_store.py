"""CPU time of each command and route on a SQLite store of 100,000 runs, beside one of 1,000.

The runs are copies of real ones by scripted models: three agents, five owners, half of the runs in
conversations of five turns, and one in a hundred waiting. Commands run in this process, so start-up
is left out; a route's figure includes its client. Each is the least of three tries.
`fourfold worker` is left out, since it needs Temporal.

Usage: python large_store.py
"""

import asyncio
import os
import sqlite3
import tempfile
import time
from collections import defaultdict
from contextlib import closing, contextmanager
from pathlib import Path

import aiohttp
from features import captured

from fourfold import ActionStarted, Agent, tool
from fourfold.cli import app as command_line
from fourfold.cli import home
from fourfold.cli.options import AgentOptions
from fourfold.service import create_app
from fourfold.service.config import Config
from fourfold.service.serving import Server, listen
from fourfold.stores import RunKey
from fourfold.stores.schema import SPAN
from fourfold.testing import ScriptedModel, call

SIZES, TRIES, OLD_RUNS = (1_000, 100_000), 3, 100
OWNERS = ("ana", "ben", "cy", "dee", "eli")
FLOW = {"name": "sums", "type": "flow", "tools": [{"type": "calculator"}]}
ML = "/_plugins/_ml"


async def look_up(order: str) -> str:
    return f"Order {order} left the warehouse on Monday."


@tool(effect="write", approval=True)
async def refund(order: str) -> str:
    return "Refunded."


@tool(effect="write")
async def ship(order: str) -> str:
    await asyncio.Event().wait()


@tool(external=True)
def ask_user(order: str) -> str:
    raise NotImplementedError


TOOLS = {"look_up": look_up, "refund": refund, "ship": ship, "ask_user": ask_user}


def turn(request):
    last = getattr(list(request.history)[-1], "text", "")
    return call(last, order="A1") if last in TOOLS else "word " * 20


support = Agent(ScriptedModel(turn, record=False), name="support", tools=[*TOOLS.values()])
AGENTS = [support, support.replace(name="billing"), support.replace(name="research")]


async def make_originals(file: Path) -> None:
    kinds = ("look_up", None), ("look_up", "THE-TALK"), ("refund", None)
    for agent in AGENTS:
        async with agent.replace(store=f"sqlite:///{file}") as stored:
            for n, (task, talk) in enumerate(kinds):
                await stored.run(task, run_id="THE-RUN", owner=f"kind-{n}", conversation=talk)


def fill(file: Path, size: int) -> None:
    asyncio.run(make_originals(file))
    originals, now, copies, setups = 3 * len(AGENTS), time.time(), [], []
    options = AgentOptions(agent="large_store:support")
    setup = {"folder": Path.cwd(), "options": options, "database": file, "store_is_agents": False}
    for n in range(size - originals):
        group, run_id = n // 5, f"run-{n}"
        agent, owner = group % len(AGENTS), OWNERS[group % len(OWNERS)]
        talk = f"talk-{group}" if group % 2 else None
        kind = 1 if talk else 2 if n % 100 == 0 else 0
        at = now - (60 * 86400 if n < OLD_RUNS else size - n)
        copies.append((originals + 1 + n, 3 * agent + kind + 1, owner, run_id, talk, at))
        key = RunKey(AGENTS[agent].name, owner, run_id)
        setups.append(home.Setup.model_construct(key=key, created=at, **setup))
    home.remember(*setups)
    with closing(sqlite3.connect(file)) as database:
        database.executescript(
            "PRAGMA journal_mode = OFF; PRAGMA synchronous = OFF; PRAGMA cache_size = -100000;"
            "CREATE TEMP TABLE copy (id INTEGER PRIMARY KEY, original, owner, run_id, talk, at)"
        )
        database.executemany("INSERT INTO copy VALUES (?, ?, ?, ?, ?, ?)", copies)
        database.executescript(f"""
            INSERT INTO fourfold_runs SELECT c.id, agent, c.owner, c.run_id, talk, task, at, at,
                state, epoch, holder, lease_until, length, cancel, resets, turn
                FROM copy c CROSS JOIN fourfold_runs r ON r.id = original;
            INSERT INTO fourfold_entries SELECT id * {SPAN} + position % {SPAN}, CAST(replace(
                replace(entry, 'THE-RUN', run_id), 'THE-TALK', coalesce(talk, '')) AS BLOB)
                FROM copy CROSS JOIN fourfold_entries
                ON position BETWEEN original * {SPAN} AND (original + 1) * {SPAN} - 1;
            PRAGMA journal_mode = WAL;
        """)


class Timings(defaultdict):
    @contextmanager
    def of(self, name: str):
        started = time.process_time()
        yield
        self[name].append((time.process_time() - started) * 1e3)


def time_commands(timings: Timings, folder: Path, n: int) -> None:
    def fourfold(line: str, expected: int = 0, **values: object) -> None:
        name = f"fourfold {line}".replace("{", "").replace("}", "")
        with captured(log := folder / "log"), timings.of(name):
            try:
                command_line(line.format(**values).split())
            except SystemExit as end:
                code = end.code
        assert code == expected, (line, log.read_text())

    agent, tasks = "--agent large_store:support", folder / "tasks.jsonl"
    for run_id in (f"approved-{n}", f"cancelled-{n}"):
        fourfold("run {TASK}", 3, TASK=f"refund {agent} --run-id {run_id}")
    fourfold("run {TASK} --conversation {ID}", TASK=f"look_up {agent} --owner ana", ID="talk-45")
    fourfold("approve {RUN} --no-resume", RUN=f"approved-{n}")
    fourfold("resume {RUN}", RUN=f"approved-{n}")
    fourfold("cancel {RUN}", RUN=f"cancelled-{n}")
    for flags in (
        "",
        " --state waiting",
        " --state interrupted",
        " --name billing --owner ana",
        " --owner ana --state failed",
        " --conversation talk-45",
        " --conversations",
    ):
        fourfold(f"runs{flags}")
    fourfold("show {RUN}", RUN="run-501")
    fourfold("show {RUN} --html {FILE}", RUN="run-501", FILE=folder / "run.html")
    fourfold("delete {RUN}", RUN=f"run-{601 + n}")
    fourfold("delete --conversation {ID}", ID=f"talk-{141 + 2 * n}")
    tasks.write_text('{"task": "look_up", "expected": "word"}\n')
    fourfold("eval {TASKS} --fresh", TASKS=f"{tasks} {agent} --scorer contains")
    if n == TRIES - 1:  # It can be done only once.
        fourfold("prune --older-than 30d")


async def waiting(agent: Agent, task: str) -> dict[str, str]:
    """A run of Ana's that waits for a person, or to be told whether `ship` happened."""
    async with agent.stream(task, owner="ana") as run:
        async for event in run:
            if isinstance(event, ActionStarted):
                await asyncio.sleep(0.05)  # Until the tool has been entered.
                run.cancel()
    result = await agent.resume(run.run_id, owner="ana", revive=True)
    return {"run_id": run.run_id, "approval_id": result.approvals[0].id}


async def time_routes(timings: Timings, http: aiohttp.ClientSession, agent: Agent) -> None:
    async def send(route: str, body: dict | None = None, **ids: str):
        method, path = route.split()
        with timings.of(route):
            async with http.request(method, path.format(**ids), json=body) as reply:
                content = await reply.read()
        assert reply.ok, (route, content)
        return await reply.json() if reply.content_type == "application/json" else None

    await send("GET /v1/agents")
    await send("POST /v1/agents/{agent_id}/runs", {"task": "look_up"}, agent_id="support")
    message = {"id": "m", "role": "user", "content": "look_up"}
    chat = {"threadId": os.urandom(6).hex(), "runId": os.urandom(6).hex(), "messages": [message]}
    await send("POST /v1/agents/{agent_id}/ag-ui", chat, agent_id="support")
    for query in ("", "?agent=billing", "?conversation=talk-45", "?status=running"):
        await send(f"GET /v1/runs{query}")
    await send("GET /v1/runs?status=failed")
    for part in ("", "/events", "/report"):
        await send("GET /v1/runs/{run_id}" + part, run_id="run-501")
    await send("POST /v1/runs/{run_id}/cancel", **await waiting(agent, "refund"))
    decide = "POST /v1/runs/{run_id}/approvals/{approval_id}/"
    for answer in ("approve", "deny"):
        await send(decide + answer, {"mode": "wait"}, **await waiting(agent, "refund"))
    await send("GET /v1/approvals")
    question = await waiting(agent, "ask_user")
    await send("POST /v1/runs/{run_id}/messages", {"text": "Soon, please."}, **question)
    await send(decide + "answer", {"result": "Yes", "mode": "wait"}, **question)
    await send(
        decide + "settle", {"happened": True, "mode": "wait"}, **await waiting(agent, "ship")
    )

    registered = await send(f"POST {ML}/agents/_register", FLOW)
    for method in ("GET", "POST"):
        await send(f"{method} {ML}/agents/_search")
    for method, body in (("GET", None), ("PUT", {"name": "new"}), ("DELETE", None)):
        await send(f"{method} {ML}/agents/{{agent_id}}", body, **registered)
    question = {"parameters": {"question": "look_up"}}
    answer = await send(f"POST {ML}/agents/{{agent_id}}/_execute", question, agent_id="support")
    memory_id = answer["inference_results"][0]["output"][0]["result"]
    await send(f"GET {ML}/tasks/{{task_id}}", task_id="run-501")
    task_id = (await waiting(agent, "refund"))["run_id"]
    await send(f"POST {ML}/tasks/{{task_id}}/_cancel", task_id=task_id)
    for part in ("", "/message/{message_id}", "/{memory_id}", "/{memory_id}/messages"):
        await send(f"GET {ML}/memory{part}", memory_id="talk-45", message_id="run-225")
    await send(f"DELETE {ML}/memory/{{memory_id}}", memory_id=memory_id)


async def time_service(timings: Timings, store: str) -> None:
    token = os.urandom(16).hex()
    config = Config(users=[{"name": "ana", "role": "admin", "token": token}])
    app = create_app(config, agents=AGENTS, store=store)
    server, listener = Server(app), listen("127.0.0.1", 0)
    url = f"http://127.0.0.1:{listener.getsockname()[1]}"
    for _ in range(TRIES):
        with timings.of("fourfold serve (opening and closing)"):
            async with app.lifespan():
                pass
    headers = {"Authorization": f"Bearer {token}"}
    async with app.lifespan(), aiohttp.ClientSession(url, headers=headers) as http:
        serving = asyncio.create_task(server.serve([listener]))
        for _ in range(TRIES):
            await time_routes(timings, http, app.hub.fixed["support"].agent)
        server.should_exit = True
        await serving
    paths = app.openapi()["paths"]
    routes = {f"{m.upper()} {p}" for p in paths for m in paths[p] if p.startswith(("/v1", ML))}
    assert routes <= timings.keys(), f"not timed: {routes - timings.keys()}"


def measure(size: int) -> Timings:
    timings = Timings(list)
    with tempfile.TemporaryDirectory() as name:
        folder = Path(name).resolve()
        store = f"sqlite:///{folder / 'runs.db'}"
        os.environ.update(XDG_DATA_HOME=name, FOURFOLD_STORE=store)
        fill(folder / "runs.db", size)
        for n in range(TRIES):
            time_commands(timings, folder, n)
        asyncio.run(time_service(timings, store))
    return timings


if __name__ == "__main__":
    small, large = map(measure, SIZES)
    print(f"| CPU time | {SIZES[0]:,} runs | {SIZES[1]:,} runs | Ratio |\n{'| --- ' * 4}|")
    for name in small:
        few, many = min(small[name]), min(large[name])
        print(f"| `{name}` | {few:.1f} ms | {many:.1f} ms | {many / few:.1f} |")
