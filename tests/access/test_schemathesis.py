"""Generated requests find no server error. FOURFOLD_TEST_EXAMPLES makes the search longer."""

import asyncio
import json
import os
import sys
from pathlib import Path

from running import environment
from serving import TOKENS, service

from fourfold import Agent, tool
from fourfold.testing import ScriptedModel, call

EXAMPLES = os.environ.get("FOURFOLD_TEST_EXAMPLES", "5")
CHAT = {"name": "chat", "type": "conversational", "llm": {"model_id": "llm"}}


@tool(approval=True)
async def pay():
    return "paid"


async def test_schemathesis_finds_no_server_error(tmp_path):
    payer = Agent(ScriptedModel(call("pay"), lambda _: "Done"), name="payer", tools=[pay])
    models = {"llm": ScriptedModel(lambda _: "Hello", record=False)}
    async with service(agents=[payer], models=models, store=f"sqlite:///{tmp_path}/db") as s:
        ids = (await s.admin.post("/_plugins/_ml/agents/_register", json=CHAT)).json()
        start = {"task": "Pay", "conversation": "talk"}
        run = (await s.admin.post("/v1/agents/payer/runs", json=start)).json()
        ids |= dict.fromkeys(("run_id", "task_id", "message_id"), run["run_id"])
        ids |= {"memory_id": "talk", "approval_id": run["approvals"][0]["id"]}
        # Ids that exist, or nearly every request would end at a 404. Deletions get made-up ones.
        known = ", ".join(f'"path.{name}" = {json.dumps(value)}' for name, value in ids.items())
        settings = f'[[operations]]\nexclude-method = "DELETE"\nparameters = {{ {known} }}\n'
        (tmp_path / "schemathesis.toml").write_text(settings)
        process = await asyncio.create_subprocess_exec(
            Path(sys.executable).with_name("schemathesis"),
            *("run", f"{s.url}/openapi.json", "--checks=not_a_server_error", "--seed=1"),
            *("--phases=examples,fuzzing", f"--max-examples={EXAMPLES}", "--no-color"),
            *("--suppress-health-check=all", f"--header=Authorization: Bearer {TOKENS['admin']}"),
            cwd=tmp_path,
            env=environment(),
            stdout=asyncio.subprocess.PIPE,
            stderr=asyncio.subprocess.STDOUT,
        )
        report = (await process.communicate())[0].decode()
        print(report)
        assert process.returncode == 0
        assert await s.hub.store.runs(agent=ids["agent_id"]), "no request reached the agent"
