import asyncio
import json
import runpy
import subprocess
import sys

import httpx
from running import ROOT, environment, serving

from fourfold.testing import ScriptedModel, ScriptedServer, Streamed, call


def example(name, *args, server=None):
    command = [sys.executable, ROOT / "examples" / name, *args]
    done = subprocess.run(command, env=environment(server), capture_output=True, text=True)
    assert (done.returncode, done.stderr) == (0, "")
    return done.stdout


def test_custom_actor_refuses_rewrites_answers_and_hears():
    refused, found, sent, end = example("custom_actor.py").splitlines()
    assert refused.startswith("audit: send_mail refused")
    assert found == "audit: find_address ok: 'ops@example.com'"
    assert sent.endswith("The release is out. (sent by an agent)'")
    assert end.startswith("completed")


def test_order_desk_tells_an_applied_write_from_an_ignored_one():
    output = example("order_desk.py")
    assert "cancel_order: verified\nchange_address: failed\n" in output
    assert "'kettle', 'status': 'cancelled'" in output
    assert "'packed', 'address': '4 Mill Lane'" in output


async def test_order_desk_takes_a_named_model():
    address = "1 O'Hare Way'; DROP TABLE orders; --"
    turns = call("cancel_order", order_id=3), call("change_address", order_id=1, address=address)
    async with ScriptedServer(*turns, "Done.") as server:
        args = "order_desk.py", "--model", "openai:gpt-6-luna", "--task", "Do it."
        output = await asyncio.to_thread(example, *args, server=server)
    assert "has been shipped" in server.requests[1]["messages"][-1]["content"]
    assert "change_address: verified" in output and address in output


def service():
    return runpy.run_path(str(ROOT / "examples" / "fastapi_service.py"))


async def test_service_streams_a_run_and_refuses_bad_input():
    module = service()
    async with (
        serving(module["create_app"](ScriptedModel(module["script"]))) as url,
        httpx.AsyncClient(base_url=url, trust_env=False) as client,
    ):
        stream = await client.post("/runs", json={"task": "What is 6 * 7?"})
        end = json.loads(stream.text.rpartition("data: ")[2])
        stored = (await client.get(f"/runs/{end['meta']['run_id']}")).json()
        assert stored["status"] == "completed" and stored["output"].endswith("42.")
        assert (await client.post("/runs", json={"task": " "})).status_code == 422
        assert (await client.get("/runs/other")).status_code == 404


async def test_service_cancels_the_run_of_a_client_that_leaves():
    async with (
        ScriptedServer(Streamed("one two three", fault="stall")) as provider,
        serving(service()["create_app"](provider.chat())) as url,
        httpx.AsyncClient(base_url=url, trust_env=False) as client,
    ):
        async with client.stream("POST", "/runs", json={"task": "Count."}) as response:
            async for line in response.aiter_lines():
                if line.startswith('data: {"event":"text_delta"'):
                    break
        await provider.hung_up.wait()
        path = f"/runs/{json.loads(line.removeprefix('data: '))['meta']['run_id']}"
        status = "running"
        while status == "running":
            status = (await client.get(path)).json()["status"]
        assert status == "cancelled"
