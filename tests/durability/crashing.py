"""A process that a run kills, started again and again as a supervisor would.

Usage: python crashing.py FOLDER KILLER, where the killer is "tool" or "instructions". Each life is
a fork, since importing takes longer than all the rest. It prints how many died.
"""

import asyncio
import os
import signal
import sys
from pathlib import Path

from fourfold import Agent, tool
from fourfold.runtime.runs import crashes
from fourfold.testing import ScriptedModel, call

INNOCENTS = ["slow", *[f"quick{n}" for n in range(40)]]


def desk(folder, killer=None):
    def die_in(place, deps):
        if place == killer and deps == "poison":
            os.kill(os.getpid(), signal.SIGKILL)

    def instructions(deps):
        die_in("instructions", deps)
        return "Be brief."

    @tool(effect="read")
    async def convert(name: str):
        await asyncio.sleep({"poison": 0, "slow": 0.6}.get(name, 0.3))
        die_in("tool", name)

    def think(request):
        task = request.history.messages[0].text
        return "Done." if len(request.history) > 1 else call("convert", name=task)

    store = f"sqlite:///{folder}/runs.db"
    return Agent(ScriptedModel(think), instructions=instructions, tools=[convert], store=store)


async def live(agent):
    async with agent:
        await agent.resume_all(deps=lambda owner: owner)
        if not await agent.store.runs():
            names = [*INNOCENTS, "poison"]
            await asyncio.gather(*[agent.start(n, run_id=n, owner=n, deps=n) for n in names])
        while agent.in_flight:  # noqa: ASYNC110
            await asyncio.sleep(0.02)


if __name__ == "__main__":
    crashes._WATCH_SECONDS = 0.1  # So that "slow" outlasts the time that a suspect is watched for.
    for deaths in range(12):
        if not (child := os.fork()):
            asyncio.run(live(desk(Path(sys.argv[1]), sys.argv[2])))
            os._exit(0)
        if not os.waitpid(child, 0)[1]:
            print(deaths)
            break
