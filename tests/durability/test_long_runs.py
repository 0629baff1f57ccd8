"""A run of 400 steps with tool search and clearing goes on from any point as it would have.

FOURFOLD_TEST_EVERY_POINT=1 tries every entry of the journal, in place of a sample.
"""

import json
import os
import random
import re

import pytest
from scenarios import crashed

from fourfold import Agent, Limits, tool
from fourfold.messages import Cleared, Summary, Thought
from fourfold.testing import ScriptedServer, call

STEPS = 400


def shelves():
    async def read(step: int) -> str:
        return f"<step {step}> {'word ' * 300}"

    about = "Read from a shelf. " * 60
    return [tool(read, name=f"shelf_{n}", description=about, effect="read") for n in range(30)]


def turn(request):
    """Decided by the request alone, so that it holds for a resumed run too."""
    latest = json.dumps((request.get("messages") or request["input"])[-3:])
    step = max(map(int, re.findall(r"<step (\d+)>", latest)), default=0) + 1
    name = f"shelf_{step // 20}"
    if step > STEPS:
        return "Done."
    if "call_found_tool" not in json.dumps(request["tools"][-1]):
        return call(name, step=step)
    relayed = call("call_found_tool", name=name, arguments={"step": step})
    return [call("search_for_tools", query=name), relayed] if step % 200 == 1 else relayed


@pytest.mark.timeout(0)
@pytest.mark.parametrize("dialect", ["anthropic", "chat", "responses"])
async def test_a_long_run_resumes_from_any_point(dialect):
    async with ScriptedServer(turn, thinking=True) as server:
        agent = Agent(getattr(server, dialect)(), tools=shelves(), limits=Limits(steps=None))
        whole = await agent.run("Read on.")
        assert (whole.output, whole.all(Summary)) == ("Done.", [])
        clearings = [event.seq for event in whole.all(Cleared)]
        assert clearings
        (record,) = await agent.store.runs()
        entries = await agent.store.read(record.key)
        points = range(2, len(entries) - 1)
        if not os.environ.get("FOURFOLD_TEST_EVERY_POINT"):
            around = range(clearings[0] - 2, clearings[0] + 3)
            points = [*around, *random.Random(0).sample(points, 5)]
        for length in points:
            del server.requests[STEPS + 1 :]
            server.requests += [{}] * length * 3  # The server numbers its ids by this list.
            asked = sum(isinstance(event, Thought) for event in whole.events[:length])
            later = agent.replace(store=await crashed(record, entries[:length]))
            result = await later.resume(whole.run_id, limits=Limits(steps=asked + 2))
            assert result.reason in ("step_limit", "answered"), length
            resumed = server.requests[STEPS + 1 + length * 3 :]
            assert resumed[:1] == server.requests[asked : STEPS + 1][:1], length
