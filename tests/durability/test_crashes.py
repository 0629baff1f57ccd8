"""A run that kills its process is set aside, and no other run is."""

import asyncio
import subprocess
import sys

import crashing
import pytest
from scenarios import crash_again
from serving import service

from fourfold import Agent, FourfoldError
from fourfold.testing import ScriptedModel


@pytest.mark.parametrize("killer", ["tool", "instructions"])
def test_the_process_comes_to_stay_up_and_the_runs_beside_the_killer_complete(tmp_path, killer):
    command = [sys.executable, crashing.__file__, tmp_path, killer]
    assert subprocess.check_output(command, text=True).strip() in ("5", "6"), "it never stayed up"
    agent = crashing.desk(tmp_path)
    states = {run.key.run_id: run.state for run in asyncio.run(agent.store.runs())}
    assert states == dict.fromkeys(crashing.INNOCENTS, "completed") | {"poison": "error"}
    assert "set aside" in asyncio.run(agent.result("poison", owner="poison")).detail


async def test_a_run_goes_on_after_four_crashes(store):
    async with Agent(ScriptedModel("Done."), store=store) as agent:
        await crash_again(agent, "r", times=4)
        assert (await agent.resume("r")).output == "Done."


async def test_a_run_stays_set_aside_until_it_is_revived(store):
    async with Agent(model := ScriptedModel("Done."), store=store) as agent:
        await crash_again(agent, "r", times=5)
        for _ in range(2):
            with pytest.raises(FourfoldError, match=r"set aside.*5 times"):
                await agent.resume("r")
            with pytest.raises(FourfoldError, match="set aside"):
                await agent.run("Go", run_id="r")
        assert (await agent.resume_all(), model.requests) == ([], [])
        assert (await agent.resume("r", revive=True)).output == "Done."


async def test_a_revival_outlasts_a_shutdown_but_not_another_crash(tmp_path):
    slow = Agent(ScriptedModel(lambda _: "No.", latency=600), store=f"sqlite:///{tmp_path}/runs.db")
    async with slow:
        for run_id in "ab":
            await crash_again(slow, run_id, times=5)
        for run_id in "ab":
            await slow.start(None, run_id=run_id, revive=True)
            async for event in slow.events(run_id, after=6):
                if event.wire_name == "briefing":
                    break
            await slow.drain(0)
    async with slow.replace(model=ScriptedModel("Done.")) as agent:
        assert (await agent.resume("a")).output == "Done."
        await crash_again(agent, "b", times=1)
        with pytest.raises(FourfoldError, match="set aside"):
            await agent.resume("b")


async def test_the_service_answers_a_retry_with_the_error_and_the_next_turn_goes_on(store):
    agent = Agent(ScriptedModel("Done."), store=store)
    await crash_again(agent, "r", times=5, owner="ana", conversation="c")
    async with service(agents=[agent], store=store) as s:
        turn = {"task": "Go", "conversation": "c"}
        retried = (await s.ana.post("/v1/agents/agent/runs", json=turn | {"run_id": "r"})).json()
        assert retried["status"] == "error" and "set aside" in retried["detail"]
        assert (await s.ana.post("/v1/agents/agent/runs", json=turn)).json()["output"] == "Done."
