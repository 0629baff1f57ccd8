"""An agent's prompts say "canary", and no response to a user may."""

import pytest
from serving import service
from test_hidden_canaries import ML, everything_seen, flow, leaks, register

from fourfold import ModelError, tool
from fourfold.testing import ScriptedModel


def asks(model="answers", name="ask"):
    prompts = {"system_prompt": "${parameters.persona}", "prompt": "canary ${parameters.question}"}
    return {"type": "MLModelTool", "name": name, "config": {"model_id": model, **prompts}}


@tool(approval=True)
def send(system_prompt: str) -> None: ...


@pytest.mark.parametrize(
    "body",
    [
        flow(asks()),
        flow(asks(), asks("fails", "again"), kind="conversational_flow"),
        flow(*[asks(name=name) for name in "abcd"], kind="conversational_flow"),
        flow(asks(), {"type": "send", "parameters": {"system_prompt": "canary"}}),
        flow(asks(), kind="conversational")
        | {"model": {"model_id": "answers", "model_parameters": {"system_prompt": "canary"}}},
    ],
    ids=["a flow", "one that fails", "one that stops", "one that waits", "a chat"],
)
async def test_a_user_gets_no_prompt_from_a_run_or_a_definition(body):
    models = {
        "answers": ScriptedModel(lambda _: "The answer."),
        "fails": ScriptedModel(lambda _: ModelError("down")),
    }
    async with service({"limits": {"steps": 2}}, models=models, tools=[send]) as s:
        inner = await register(s.admin, body | {"parameters": {"persona": "canary"}})
        outer = await register(s.admin, flow({"type": "AgentTool", "config": {"agent_id": inner}}))
        for agent_id in (inner, outer):
            assert leaks(await everything_seen(s.ana, agent_id)) == []
        search = {"query": {"match": {"parameters.persona": "canary"}}}
        for client, total in ((s.ana, 0), (s.approver, 0), (s.admin, 1)):
            found = await client.post(f"{ML}/agents/_search", json=search)
            assert found.json()["hits"]["total"]["value"] == total
    assert "canary" in models["answers"].requests[0].history.system
