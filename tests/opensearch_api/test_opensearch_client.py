"""The real opensearch-py client, over real HTTP."""

import asyncio
from contextlib import asynccontextmanager
from types import SimpleNamespace

import pytest
from opensearchpy import OpenSearch, TransportError
from scripts import in_turn, model, plan, step
from serving import TOKENS, service
from support import said

from fourfold import Agent, tool
from fourfold.errors import ModelError
from fourfold.stores import RunKey, RunRecord
from fourfold.testing import ScriptedModel, call

SUMS = {"name": "Sums", "type": "flow", "tools": [{"type": "calculator"}]}
CHAT = SUMS | {"type": "conversational", "llm": {"model_id": "llm"}}
ASYNC = {"params": {"async": "true"}}


class Ml:
    """`plugins.ml`, called in a thread, since the server shares the test's loop."""

    def __init__(self, url, user="admin"):
        headers = {"Authorization": f"Bearer {TOKENS[user]}"}
        self.client = OpenSearch(url, headers=headers, timeout=600)

    def __getattr__(self, name):
        return lambda **given: asyncio.to_thread(getattr(self.client.plugins.ml, name), **given)

    async def register(self, body):
        return (await self.register_agents(body=body))["agent_id"]

    async def ask(self, agent_id, **parameters):
        return entries(await self.execute_agent(agent_id=agent_id, body={"parameters": parameters}))

    async def start(self, agent_id, **parameters):
        return await self.execute_agent(agent_id=agent_id, body={"parameters": parameters}, **ASYNC)

    async def ended(self, task_id):
        while (task := await self.get_task(task_id=task_id))["state"] == "RUNNING":  # noqa: ASYNC110
            await asyncio.sleep(0.01)
        return task


def entries(answer):
    output = answer["inference_results"][0]["output"]
    return {entry["name"]: entry.get("result", entry.get("dataAsMap")) for entry in output}


@asynccontextmanager
async def served(llm=None, **options):
    async with service(models={"llm": llm or ScriptedModel()}, **options) as running:
        ml, bob = Ml(running.url), Ml(running.url, "bob")
        yield SimpleNamespace(ml=ml, bob=bob, http=running.admin, hub=running.hub)


async def refusal(request):
    with pytest.raises(TransportError) as caught:
        await request
    error = caught.value
    assert error.info["status"] == error.status_code
    assert error.error == error.info["error"]["type"]
    return error.status_code, error.info["error"]["reason"]


async def test_a_flow_is_registered_read_executed_and_deleted():
    async with served() as s:
        agent_id = await s.ml.register(SUMS | {"is_hidden": True})
        found = await s.bob.get_agent(agent_id=agent_id)
        assert found.items() >= (SUMS | {"is_hidden": False}).items()
        assert await s.bob.ask(agent_id, expression="6 * 7") == {"response": "42"}
        assert (await s.ml.delete_agent(agent_id=agent_id))["result"] == "deleted"
        assert (await refusal(s.ml.get_agent(agent_id=agent_id)))[0] == 404
        assert (await refusal(s.ml.ask(agent_id, expression="1")))[0] == 404


async def test_a_conversational_flow_gets_its_history():
    prompt = "Before: ${parameters.chat_history:-} Now: ${parameters.question}"
    tools = [{"type": "MLModelTool", "parameters": {"model_id": "llm", "prompt": prompt}}]
    async with served(llm := ScriptedModel("Paris", "Two million")) as s:
        agent_id = await s.ml.register(SUMS | {"type": "conversational_flow", "tools": tools})
        first = await s.ml.ask(agent_id, question="Capital?")
        second = await s.ml.ask(agent_id, question="How big?", memory_id=first["memory_id"])
    assert list(second) == ["memory_id", "parent_interaction_id", "MLModelTool"]
    assert (second["memory_id"], second["MLModelTool"]) == (first["memory_id"], "Two million")
    assert "Paris" in said(llm.requests[1])


async def test_a_conversation_is_continued_read_and_deleted():
    llm = ScriptedModel(call("calculator", expression="1001 * 7"), "Many.", "Twice as many.")
    async with served(llm) as s:
        agent_id = await s.ml.register(CHAT)
        first = await s.ml.ask(agent_id, question="How many?")
        memory = {"memory_id": first["memory_id"]}
        second = await s.ml.ask(agent_id, question="Doubled?", **memory)
        assert second["response"]["response"] == "Twice as many."
        assert "Many." in said(llm.requests[-1])

        messages = (await s.ml.get_all_messages(**memory))["messages"]
        pairs = [(message["input"], message["response"]) for message in messages]
        assert pairs == [("How many?", "Many."), ("Doubled?", "Twice as many.")]
        assert await s.ml.get_message(message_id=first["parent_interaction_id"]) == messages[0]
        page = await s.ml.get_all_messages(**memory, max_results=1)
        assert page == {"messages": messages[:1], "next_token": 1}
        assert await s.ml.get_all_messages(**memory, next_token=1) == {"messages": messages[1:]}
        about = await s.ml.get_memory(**memory)
        assert (about["name"], about["user"]) == ("How many?", "admin")
        assert await s.ml.get_all_memories() == {"memories": [about]}
        assert await s.bob.get_all_memories() == {"memories": []}

        other_agent = await s.ml.register(CHAT)
        assert (await refusal(s.ml.ask(other_agent, question="?", **memory)))[0] == 404
        assert (await refusal(s.bob.ask(agent_id, question="?", **memory)))[0] == 404
        assert await s.ml.delete_memory(**memory) == {"success": True}
        assert (await refusal(s.ml.ask(agent_id, question="?", **memory)))[0] == 404
        assert await s.ml.get_all_memories() == {"memories": []}


async def test_a_page_of_a_long_conversation_loads_only_its_beginning(monkeypatch):
    async with served() as s:
        for n in range(400):
            turn = RunRecord(RunKey("talker", "admin", f"r{n}"), "c", f"q{n}", n, n)
            await s.hub.store.create(turn, b"")
        loaded, runs = [], s.hub.store.runs

        async def counted(**filters):
            loaded.append(len(found := await runs(**filters)))
            return found

        monkeypatch.setattr(s.hub.store, "runs", counted)
        assert (await s.ml.get_memory(memory_id="c"))["name"] == "q0"
        assert (await s.ml.get_all_memories())["memories"][0]["name"] == "q0"
        page = await s.ml.get_all_messages(memory_id="c", max_results=2, next_token=3)
        assert ([m["input"] for m in page["messages"]], page["next_token"]) == (["q3", "q4"], 5)
        assert max(loaded) < 150
        last = await s.ml.get_all_messages(memory_id="c", max_results=2, next_token=398)
        assert ([m["input"] for m in last["messages"]], len(last)) == (["q398", "q399"], 1)


async def test_deleting_a_memory_spares_another_agents_conversation_of_that_name():
    async with served(agents=[Agent(ScriptedModel("Hi"), name=name) for name in "ab"]) as s:
        for name in "ab":
            await s.hub.fixed[name].agent.run(f"To {name}", owner="admin", conversation="c")
        for name in "ba":
            [message] = (await s.ml.get_all_messages(memory_id="c"))["messages"]
            assert message["input"] == f"To {name}"
            await s.ml.delete_memory(memory_id="c")
        assert await s.ml.get_all_memories() == {"memories": []}


async def test_messages_outlast_their_agent():
    async with served(ScriptedModel("Hello.")) as s:
        first = await s.ml.ask(agent_id := await s.ml.register(CHAT), question="Hi")
        await s.ml.delete_agent(agent_id=agent_id)
        [message] = (await s.ml.get_all_messages(memory_id=first["memory_id"]))["messages"]
        assert message == await s.ml.get_message(message_id=first["parent_interaction_id"])
        assert message["response"] == "Hello."


async def test_a_finished_task_keeps_its_answer_when_the_agent_is_updated():
    async with served() as s:
        tools = [{"type": "calculator", "name": name} for name in "abc"]
        agent_id = await s.ml.register(SUMS | {"tools": tools[:2]})
        task_id = (await s.ml.start(agent_id, expression="6 * 7"))["task_id"]
        assert entries((await s.ml.ended(task_id))["response"]) == {"b": "42"}
        await s.http.put(f"/_plugins/_ml/agents/{agent_id}", json={"tools": tools})
        assert entries((await s.ml.ended(task_id))["response"]) == {"b": "42"}


async def test_a_planner_runs_as_a_task_and_takes_a_follow_up():
    plans = in_turn(plan(step("a", "calculator", expression="6 * 7")), *[plan()] * 5)
    async with served(llm := model(plan=plans, answer="It is 42.")) as s:
        agent_id = await s.ml.register(CHAT | {"type": "plan_execute_and_reflect"})
        started = await s.ml.start(agent_id, question="Six sevens?")
        task = await s.ml.ended(started["task_id"])
        assert (started["status"], task["state"]) == ("RUNNING", "COMPLETED")
        assert entries(task["response"])["response"]["response"] == "It is 42."
        await s.ml.ask(agent_id, question="Sure?", memory_id=started["response"]["memory_id"])
        assert "Six sevens?" in said(llm.requests[-1])


async def test_a_task_remembers_that_it_is_verbose():
    async with served(ScriptedModel(call("calculator", expression="6 * 7"), "Done.")) as s:
        started = await s.ml.start(await s.ml.register(CHAT), question="?", verbose=True)
        output = (await s.ml.ended(started["task_id"]))["response"]["inference_results"][0]
    assert [entry["result"] for entry in output["output"][2:]] == ["42", "Done."]


async def test_a_task_holds_its_place_and_its_memory_until_it_is_cancelled():
    async def never(_):
        await asyncio.Event().wait()

    async with served(ScriptedModel(never), config={"max_runs": 1}) as s:
        agent_id = await s.ml.register(CHAT)
        started = await s.ml.start(agent_id, question="Slow?")
        memory = {"memory_id": started["response"]["memory_id"]}
        assert (await refusal(s.ml.ask(agent_id, question="More?")))[0] == 429
        assert (await refusal(s.ml.delete_memory(**memory)))[0] == 409
        cancel = f"/_plugins/_ml/tasks/{started['task_id']}/_cancel"
        assert (await s.http.post(cancel)).json() == {"status": "OK"}
        assert (await s.ml.get_task(task_id=started["task_id"]))["state"] == "CANCELLED"
        assert (await s.http.post(cancel)).status_code == 400
        assert await s.ml.delete_memory(**memory) == {"success": True}


async def test_a_failure_is_not_executed_again_and_names_no_address():
    async with served(llm := ScriptedModel(lambda _: ModelError("inner.example is down"))) as s:
        agent_id = await s.ml.register(CHAT)
        status, reason = await refusal(s.ml.ask(agent_id, question="?"))
        assert (status, len(llm.requests)) == (500, 1)
        task = await s.ml.ended((await s.ml.start(agent_id, question="?"))["task_id"])
    assert task["state"] == "FAILED"
    assert "inner.example" not in reason + task["response"]["error_message"]


async def test_bad_requests_and_failed_tools_are_named():
    @tool(effect="read")
    async def broken():
        raise OSError("inner.example is down")

    async with served(tools=[broken]) as s:
        agent_id = await s.ml.register(SUMS)
        for parameters, status, named in [
            ({}, 400, "expression"),
            ({"expression": "1", "verbose": "very"}, 400, "verbose"),
            ({"expression": "1", "memory_id": 7}, 400, "memory_id"),
            ({"expression": "1 +"}, 424, "calculator"),
        ]:
            found, reason = await refusal(s.ml.ask(agent_id, **parameters))
            assert (found, named in reason) == (status, True), reason
        failing = await s.ml.register(SUMS | {"tools": [{"type": "broken"}]})
        assert "inner.example" not in (await refusal(s.ml.ask(failing)))[1]
        status, reason = await refusal(s.ml.get_agent(agent_id=agent_id, filter_path="name"))
        assert (status, "filter_path" in reason) == (400, True)


async def test_an_agent_written_in_python_is_executed_but_not_deleted():
    async with served(agents=[Agent(ScriptedModel("Hello."), name="greeter")]) as s:
        assert (await s.bob.ask("greeter", question="Hi"))["response"] == {"response": "Hello."}
        assert (await refusal(s.bob.ask("greeter")))[0] == 400
        assert (await s.bob.get_agent(agent_id="greeter"))["type"] == "python"
        assert (await refusal(s.ml.delete_agent(agent_id="greeter")))[0] == 409


async def test_an_update_is_partial_checked_and_takes_effect():
    async with served(llm := ScriptedModel("One", "Two")) as s:
        agent_id = await s.ml.register(CHAT)
        path = f"/_plugins/_ml/agents/{agent_id}"
        await s.ml.ask(agent_id, question="?")
        done = await s.http.put(path, json={"llm": {"parameters": {"system_prompt": "Be terse."}}})
        assert (done.json()["result"], done.json()["_version"]) == ("updated", 2)
        for bad in ({"type": "flow"}, {"tools": [{"type": "PPLTool"}]}, {"nmae": "x"}):
            assert (await s.http.put(path, json=bad)).status_code == 400
        read = await s.ml.get_agent(agent_id=agent_id)
        assert (read["llm"]["model_id"], read["tools"]) == ("llm", CHAT["tools"])
        assert (await s.http.put(path, json=read)).status_code == 200
        await s.ml.ask(agent_id, question="?")
    assert ["Be terse." in request.history.system for request in llm.requests] == [False, True]


async def test_search_matches_pages_and_refuses_the_rest_by_name():
    async with served() as s:
        await s.ml.register(SUMS | {"name": "Red sums"})
        await s.ml.register(SUMS | {"name": "Blue sums"})
        chat = await s.ml.register(CHAT | {"name": "Blue chat"})
        for query, names in [
            ({"match_all": {}}, ["Red sums", "Blue sums", "Blue chat"]),
            ({"term": {"type": {"value": "flow"}}}, ["Red sums", "Blue sums"]),
            ({"term": {"name": "red"}}, ["Red sums"]),
            ({"term": {"name.keyword": "red"}}, []),
            ({"term": {"name.keyword": "Red sums"}}, ["Red sums"]),
            ({"term": {"_id": chat}}, ["Blue chat"]),
            ({"term": {"llm.model_id": "llm"}}, ["Blue chat"]),
            ({"match": {"name": "CHAT blue"}}, ["Blue chat", "Blue sums"]),
            ({"match": {"name": {"query": "sums blue", "operator": "and"}}}, ["Blue sums"]),
        ]:
            hits = (await s.ml.search_agents(body={"query": query}))["hits"]["hits"]
            assert [hit["_source"]["name"] for hit in hits] == names, query
        page = (await s.ml.search_agents(body={"from": 2, "size": 1}))["hits"]
        assert (page["total"]["value"], [hit["_id"] for hit in page["hits"]]) == (3, [chat])
        await s.ml.register(SUMS | {"name": "测试代理"})
        found = await s.ml.search_agents(body={"query": {"match": {"name": "代理"}}})
        assert found["hits"]["total"]["value"] == 1
        for body, named in [
            ({"query": {"bool": {}}}, "bool"),
            ({"query": {"match": {"name": {"query": "x", "fuzziness": 1}}}}, "fuzziness"),
            ({"sort": ["name"]}, "sort"),
            ({"size": -1}, "size"),
        ]:
            status, reason = await refusal(s.ml.search_agents(body=body))
            assert (status, named in reason) == (400, True), reason
