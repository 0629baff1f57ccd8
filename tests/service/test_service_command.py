"""`fourfold serve`, as a process."""

import asyncio
import json
import shutil
import ssl
import sys
from asyncio.subprocess import PIPE
from contextlib import asynccontextmanager

import pytest
import trustme
from running import environment
from serving import client, events_in
from support import unavailable

SHOP = """
import asyncio, os
from fourfold import Agent
from fourfold.testing import ScriptedModel

async def answer(request):
    while not os.path.exists("go"):
        await asyncio.sleep(0.02)
    return "Done."

agent = Agent(ScriptedModel(answer))
"""
RUNS = "/v1/agents/agent/runs"


async def launch(folder, *options, **variables):
    (folder / "shop.py").write_text(SHOP)
    env = environment(**{"FOURFOLD_TOKEN": "t", "FOURFOLD_SUPERADMIN_TOKEN": ""} | variables)
    command = ("-m", "fourfold", "serve", "--port", "0", "--store", "sqlite:///runs.db", *options)
    return await asyncio.create_subprocess_exec(
        sys.executable, *command, cwd=folder, env=env, stderr=PIPE
    )


@asynccontextmanager
async def served(folder, *options, **variables):
    process = await launch(folder, "--agent", "shop:agent", *options, **variables)
    try:
        line = (await process.stderr.readline()).decode()
        assert line.startswith("Serving on ") and "//127.0.0.1:" in line, line
        yield process, line.split()[-1]
    finally:
        if process.returncode is None:
            process.kill()
        await process.wait()


async def test_a_killed_run_resumes_and_sigterm_lets_it_finish_for_its_listener(tmp_path):
    async with served(tmp_path) as (_, url), client(url, "t") as http:
        await http.post(RUNS, json={"task": "Go", "run_id": "r", "mode": "detach"})
    async with (
        served(tmp_path, OTEL_TRACES_EXPORTER="console") as (process, url),
        client(url, "t") as http,
        http.stream("GET", "/v1/runs/r/events") as stream,
    ):
        process.terminate()
        while (await http.get("/ready")).status_code == 200:  # noqa: ASYNC110
            await asyncio.sleep(0.02)
        assert (await http.post(RUNS, json={"task": "More"})).status_code == 503
        (tmp_path / "go").touch()
        assert events_in((await stream.aread()).decode())[-1]["output"] == "Done."
        _, said = await process.communicate()
    assert process.returncode == 0 and b"invoke_agent" in said and b"Traceback" not in said


async def test_sigterm_leaves_a_run_that_outlasts_the_drain(tmp_path):
    (tmp_path / "c.json").write_text('{"drain_seconds": 0.2}')
    async with served(tmp_path, "--config", "c.json") as (process, url), client(url, "t") as http:
        async with http.stream("POST", RUNS, json={"task": "Go", "mode": "stream"}) as stream:
            process.terminate()
            assert b"run_ended" not in await stream.aread()
        assert (await process.communicate())[1] == b"" and process.returncode == 0


async def test_sigterm_ends_a_stream_of_a_run_that_another_replica_has(tmp_path):
    async with served(tmp_path) as (_, url), client(url, "t") as http:
        await http.post(RUNS, json={"task": "Go", "run_id": "r", "mode": "detach"})
        async with served(tmp_path) as (process, url), client(url, "t") as other:
            async with other.stream("GET", "/v1/runs/r/events") as stream:
                process.terminate()
                assert b"run_started" in await stream.aread()
            assert (await process.communicate())[1] == b"" and process.returncode == 0


async def test_curl_with_a_certificate_registers_a_hidden_agent(tmp_path):
    if not shutil.which("curl"):
        unavailable("curl is not installed")
    authority = trustme.CA()
    authority.cert_pem.write_to_path(tmp_path / "ca.pem")
    for name, issuer, common_name in [
        ("server", authority, "server"),
        ("kirk", authority, "kirk"),
        ("spock", authority, "spock"),
        ("stranger", trustme.CA(), "kirk"),
    ]:
        issuer.issue_cert(
            "127.0.0.1",
            common_name=common_name,
            organization_name="A, B",
            organization_unit_name="ops",
        ).private_key_and_cert_chain_pem.write_to_path(tmp_path / f"{name}.pem")
    (tmp_path / "c.json").write_text(
        json.dumps({"superadmin_subjects": [r"CN=kirk, OU=ops, O=A\, B"]})
    )
    definition = {"name": "sums", "type": "flow", "tools": [{"type": "calculator"}]}
    options = ("--config", "c.json", "--tls-cert", "server.pem", "--tls-client-ca", "ca.pem")

    async def register(name):
        curl = await asyncio.create_subprocess_exec(
            *("curl", "-s", "--cacert", "ca.pem", "--cert", f"{name}.pem"),
            *("-H", "Content-Type: application/json", "-d", json.dumps(definition)),
            f"{url}/_plugins/_ml/agents/_register",
            cwd=tmp_path,
            env=environment(),
            stdout=PIPE,
        )
        return json.loads((await curl.communicate())[0] or "null")

    trust = ssl.create_default_context(cafile=tmp_path / "ca.pem")
    async with served(tmp_path, *options) as (_, url), client(url, "t", verify=trust) as admin:
        agent_id = (await register("kirk"))["agent_id"]
        assert (await register("spock"))["status"] == 401
        assert await register("stranger") is None
        assert (await admin.get(f"/_plugins/_ml/agents/{agent_id}")).status_code == 403
        body = {"parameters": {"expression": "6*7"}}
        run = (await admin.post(f"/v1/agents/{agent_id}/runs", json=body)).json()
        assert (run["output"], run["steps"]) == ("42", [])


@pytest.mark.parametrize("options", [("--tls-cert", "absent.pem"), ("--agent", "absent.json")])
async def test_a_bad_option_is_one_line(options, tmp_path):
    process = await launch(tmp_path, *options)
    [line] = (await process.communicate())[1].decode().splitlines()
    assert process.returncode == 1 and line.startswith("error: ") and options[1] in line
