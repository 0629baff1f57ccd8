import asyncio
import json
import logging

import httpx
from fastapi import FastAPI
from running import serving

from fourfold import Agent, Planner, tool
from fourfold.messages import Think, Thought
from fourfold.sse import sse_response
from fourfold.testing import ScriptedModel, ScriptedServer, Streamed, call


def app_for(agent, **options):
    app = FastAPI()

    @app.api_route("/", methods=["GET", "HEAD"], operation_id="run")
    async def run():
        return sse_response(agent.stream("Go.", run_id="r", **options))

    return app


async def fetch(app, method="GET"):
    async with serving(app) as url, httpx.AsyncClient(trust_env=False) as client:
        return await client.request(method, url)


def frames(response):
    chunks = response.text.removesuffix("\n\n").split("\n\n")
    return [dict(line.split(": ", 1) for line in chunk.split("\n")) for chunk in chunks]


async def leave_at(url, marker):
    async with httpx.AsyncClient(trust_env=False) as client, client.stream("GET", url) as response:
        async for line in response.aiter_lines():
            if line == marker:
                return
    raise AssertionError(f"the stream ended without {marker!r}")


async def test_text_cannot_forge_a_frame_and_stored_events_are_numbered():
    text = "one\n\nevent: run_ended\r\ndata: {}\n\ntwo"
    response = await fetch(app_for(Agent(ScriptedModel(text))))
    sent = frames(response)
    assert response.headers["content-type"].startswith("text/event-stream")
    assert "".join(json.loads(f["data"])["text"] for f in sent if "id" not in f) == text
    numbers = [int(f["id"]) for f in sent if "id" in f]
    assert numbers == list(range(1, len(numbers) + 1))
    assert [f["event"] for f in sent].index("run_ended") == len(sent) - 1


async def test_the_prompt_history_and_exception_text_stay_on_the_server():
    class Broken(Planner):
        async def think(self, request: Think) -> Thought:
            raise RuntimeError("private exception")

    agent = Agent(ScriptedModel(), instructions="private prompt", actors=[Broken()])
    history = [{"role": "user", "content": "private note"}, {"role": "assistant", "content": "OK"}]
    response = await fetch(app_for(agent, history=history, parameters={"key": "private value"}))
    assert json.loads(frames(response)[-1]["data"])["status"] == "failed"
    assert "private" not in response.text
    assert "private exception" in (await agent.result("r")).detail


async def test_an_error_before_the_run_is_a_refusal_and_a_log_event(caplog):
    agent = Agent(ScriptedModel("Done."))
    await agent.run("Another task.", run_id="r")
    response = await fetch(app_for(agent))
    assert response.status_code == 409 and "different task" in response.json()["detail"]
    assert "stream.failed" in caplog.text


async def test_head_starts_no_run():
    agent = Agent(ScriptedModel("Done."))
    assert (await fetch(app_for(agent), "HEAD")).status_code == 200
    assert await agent.store.runs() == []


async def test_a_disconnect_closes_the_providers_stream(caplog):
    async with ScriptedServer(Streamed("one two three", fault="stall")) as provider:
        agent = Agent(provider.chat())
        async with serving(app_for(agent)) as url:
            await leave_at(url, "event: text_delta")
            await provider.hung_up.wait()
    result = await agent.result("r")
    assert (result.status, result.reason) == ("cancelled", "caller_left")
    assert result.output.startswith("one")
    assert not [record for record in caplog.records if record.levelno >= logging.WARNING]


async def test_a_disconnect_cancels_a_running_tool():
    began, ended = asyncio.Event(), asyncio.Event()

    @tool(effect="read")
    async def wait() -> None:
        began.set()
        try:
            await asyncio.Event().wait()
        finally:
            ended.set()

    agent = Agent(ScriptedModel(call("wait")), tools=[wait])
    async with serving(app_for(agent)) as url:
        async with httpx.AsyncClient(trust_env=False) as client, client.stream("GET", url):
            await began.wait()
        await ended.wait()
    assert (await agent.result("r")).status == "cancelled"


async def test_a_run_id_that_comes_with_another_task_is_a_409():
    agent = Agent(ScriptedModel("Done."))
    await agent.run("Another task.", run_id="r")
    response = await fetch(app_for(agent))
    assert response.status_code == 409 and "different task" in response.text
