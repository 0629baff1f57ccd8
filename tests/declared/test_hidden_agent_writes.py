from fourfold import Agent, ModelError
from fourfold.service.config import Config
from fourfold.service.declared import Definition, Environment
from fourfold.stores import MemoryStore
from fourfold.testing import ScriptedModel, call


async def test_a_hidden_agent_that_failed_after_a_write_is_not_asked_again():
    charges, store = [], MemoryStore()

    async def charge():
        charges.append(1)

    hidden = Agent(
        ScriptedModel(*[call("charge"), ModelError("down")] * 2), tools=[charge], store=store
    )

    async def find(_):
        return hidden, True

    outer = ScriptedModel(call("billing", input="Bill"), call("billing", input="Bill it"), "done")
    tools = [{"type": "AgentTool", "name": "billing", "parameters": {"agent_id": "hidden"}}]
    body = {"name": "outer", "type": "conversational", "llm": {"model_id": "m"}, "tools": tools}
    async with Environment(Config(), models={"m": outer}) as environment:
        declared = environment.build(Definition.parse(body), name="outer", store=store, find=find)
        task, parameters = declared.request({"question": "Bill"})
        result = await declared.agent.run(task, parameters=parameters)
    assert charges == [1]
    assert all("cannot be asked again" in step.observation.text for step in result.steps[:2])
