"""Features through the library, the command line and HTTP, at a usual size and at ten times it.

Each figure is this process's CPU for a streamed run on SQLite, the best of three. It leaves out the
interpreter's start, and includes the scripted model and the HTTP client.

Usage: python features.py [PART_OF_A_NAME]
"""

import asyncio
import json
import operator
import os
import secrets
import sys
import tempfile
import time
from contextlib import asynccontextmanager, chdir, contextmanager
from functools import partial
from pathlib import Path
from types import SimpleNamespace

import aiohttp
from anyio.from_thread import start_blocking_portal
from feature_agents import FEATURES, Feature

from fourfold import Agent, Approval
from fourfold.cli import app as command_line
from fourfold.service import create_app
from fourfold.service.config import Config
from fourfold.service.serving import Server, listen

OWNER = "ana"


def edited(approval: Approval) -> dict:
    return approval.arguments | {"amount": 20}


@asynccontextmanager
async def library(agent: Agent, store: str):
    async def run(run_id, conversation=None, task="Go"):
        options = {"conversation": conversation} if task else {}
        async with agent.stream(task, run_id=run_id, owner=OWNER, **options) as events:
            async for _ in events:
                pass

    async def decide(run_id, approval):
        if approval.kind == "external":
            await agent.answer(run_id, approval.id, "Yes", owner=OWNER)
        else:
            await agent.approve(run_id, approval.id, arguments=edited(approval), owner=OWNER)
        await run(run_id, task=None)

    async def send(run_id, text):
        await agent.send(run_id, text, owner=OWNER)

    async with agent:
        yield SimpleNamespace(run=run, decide=decide, send=send)


@contextmanager
def captured(shown: Path):
    """By descriptor, since a command writes its answer to a copy of that."""
    saved = {number: os.dup(number) for number in (1, 2)}
    with shown.open("w") as file:
        try:
            for number in saved:
                os.dup2(file.fileno(), number)
            yield
        finally:
            sys.stdout.flush()
            for number, copy in saved.items():
                os.dup2(copy, number)
                os.close(copy)


@contextmanager
def terminal(agent: Agent, store: str):
    sys.modules["measured"] = SimpleNamespace(agent=agent)

    def fourfold(*arguments):
        with captured(shown := Path("shown.txt")):
            try:
                command_line([*arguments, "--owner", OWNER, "--store", store])
            except SystemExit as end:
                assert end.code in (0, 3), shown.read_text()

    def run(run_id, conversation=None):
        turn = ("--conversation", conversation) if conversation else ()
        options = "--agent", "measured:agent", "--run-id", run_id, *turn
        fourfold("run", "Go", *options)

    def decide(run_id, approval):
        command, *options = (
            ("answer", "--result", "Yes")
            if approval.kind == "external"
            else ("approve", "--arguments", json.dumps(edited(approval)))
        )
        fourfold(command, run_id, approval.id, *options)

    def send(run_id, text):
        fourfold("send", run_id, text)

    yield SimpleNamespace(run=run, decide=decide, send=send)


@asynccontextmanager
async def http(agent: Agent, store: str):
    token = secrets.token_hex(16)
    config = Config.model_validate({"users": [{"name": OWNER, "role": "admin", "token": token}]})
    app = create_app(config, agents=[agent], store=store)
    server, listener = Server(app), listen("127.0.0.1", 0)
    url = f"http://127.0.0.1:{listener.getsockname()[1]}"
    session = aiohttp.ClientSession(url, headers={"Authorization": f"Bearer {token}"})

    async def post(path, **body):
        async with session.post(f"/v1/{path}", json=body, raise_for_status=True) as response:
            await response.read()

    async def run(run_id, conversation=None):
        body = {"task": "Go", "run_id": run_id, "conversation": conversation, "mode": "stream"}
        await post("agents/agent/runs", **body)

    async def decide(run_id, approval):
        path = f"runs/{run_id}/approvals/{approval.id}"
        if approval.kind == "external":
            await post(f"{path}/answer", result="Yes")
        else:
            await post(f"{path}/approve", arguments=edited(approval))

    async def send(run_id, text):
        await post(f"runs/{run_id}/messages", text=text)

    async with app.lifespan(), session:
        serving = asyncio.create_task(server.serve([listener]))
        yield SimpleNamespace(run=run, decide=decide, send=send)
        server.should_exit = True
    await serving


def cpu_ms(feature: Feature, size: int, through, call, result_of) -> float:
    """Looking up what a run waits for is not counted."""
    spent, conversation = 0.0, secrets.token_hex(8) if feature.turns else None

    def counted(*work):
        nonlocal spent
        started = time.process_time()
        call(*work)
        spent += time.process_time() - started

    for _ in range(size if feature.turns else 1):
        counted(through.run, run_id := secrets.token_hex(8), conversation)
        for number in range(size if feature.messages else 0):
            counted(through.send, run_id, f"Also this: {number}")
        while (result := result_of(run_id)).status == "waiting":
            counted(through.decide, run_id, result.approvals[0])
        assert result.status == "completed", result.detail
        assert not any(step.observation and step.observation.is_error for step in result.steps)
    return spent * 1e3


def best(feature: Feature, size: int, interface) -> float:
    """Commands need the main thread, so all that is async runs on another."""
    with tempfile.TemporaryDirectory() as folder, chdir(folder), start_blocking_portal() as portal:
        store = f"sqlite:///{folder}/runs.db"
        agent = feature.build(size).replace(store=store)
        opened, call = interface(agent, store), operator.call
        if interface is not terminal:
            opened, call = portal.wrap_async_context_manager(opened), portal.call
        result_of = partial(portal.call, partial(agent.result, owner=OWNER))
        with opened as through:
            return min(cpu_ms(feature, size, through, call, result_of) for _ in range(3))


def main(wanted: str = "") -> None:
    print("| CPU in ms | N | Library | at 10 N | Command line | at 10 N | HTTP | at 10 N |")
    print("| --- " * 8 + "|")
    for name, feature in FEATURES.items():
        if wanted in name:
            cells = [
                f"{best(feature, size, interface):,.0f}"
                for interface in (library, terminal, http)
                for size in (feature.usual, 10 * feature.usual)
            ]
            print(f"| {name} | {feature.usual:,} | {' | '.join(cells)} |", flush=True)


if __name__ == "__main__":
    os.environ["FOURFOLD_TOKEN"] = os.environ["FOURFOLD_SUPERADMIN_TOKEN"] = ""
    main(*sys.argv[1:])
