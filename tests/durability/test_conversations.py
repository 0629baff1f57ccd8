import asyncio

import pytest
from scenarios import crashed
from scripts import model, plan, verdict
from support import said

from fourfold import Agent, ConfigurationError, ConflictError, Limits, ModelError, TextDelta, tool
from fourfold.errors import ContextOverflowError
from fourfold.stores import MemoryStore
from fourfold.testing import ScriptedModel, ScriptedServer, call
from fourfold.tools import calculator


def texts(messages):
    return [message.text for message in messages if message.role != "tool"]


@pytest.mark.parametrize("strategy", ["react", "plan-execute", "reflexion", "lats", "auto"])
async def test_history_carries_over_for_every_strategy(store, strategy):
    llm = model(think="Noted.", plan=plan(), answer="Noted.", judge=verdict(True))
    agent = Agent(llm, strategy=strategy, store=store)
    await agent.run("I am Ana", conversation="c", owner="ana")
    llm.requests.clear()
    await agent.run("Who am I?", conversation="c", owner="ana")
    assert texts(llm.requests[0].history)[:3] == ["I am Ana", "Noted.", "Who am I?"]
    await agent.run("And I?", conversation="c", owner="bo")
    assert texts(await agent.history("c", owner="bo")) == ["And I?", "Noted."]


async def test_concurrent_turns_queue(store):
    def counting():
        return Agent(ScriptedModel(lambda r: str(len(r.history)), latency=0.01), store=store)

    async with counting() as one, counting() as two:
        turns = [agent.run("next", conversation="c") for agent in [one, two] * 4]
        outputs = sorted(int(result.output) for result in await asyncio.gather(*turns))
    assert outputs == list(range(1, 16, 2))


async def test_a_new_turn_on_a_waiting_conversation_names_the_approval(store):
    llm = ScriptedModel(call("calculator", expression="1"), "hi")
    agent = Agent(llm, tools=[tool(calculator, approval=True)], store=store)
    waiting = await agent.run("go", conversation="c")
    with pytest.raises(ConflictError, match=rf"{waiting.approvals[0].id} \(calculator\)"):
        await agent.run("hello?", conversation="c", run_id="second")
    assert (await agent.cancel(waiting.run_id)).status == "cancelled"
    assert (await agent.run("hello", conversation="c", run_id="second")).output == "hi"
    with pytest.raises(ConflictError, match="later turn"):
        await agent.resume(waiting.run_id, revive=True)
    with pytest.raises(ConflictError, match="waits for nothing"):
        await agent.approve(waiting.run_id, waiting.approvals[0].id)


async def test_text_that_was_seen_is_kept_after_a_cancel(store):
    agent = Agent(ScriptedModel("one two " + "more " * 5000), store=store)
    async with agent.stream("count", conversation="c") as run:
        async for event in run:
            if isinstance(event, TextDelta) and event.text == "two ":
                break
    saved = (await agent.history("c"))[-1].text
    assert saved.startswith("one two") and saved.endswith("[interrupted]")


@pytest.mark.parametrize("dialect", ["anthropic", "chat"])
async def test_the_history_is_valid_after_a_crash_at_any_point(dialect):
    calls = [call("calculator", expression="1"), call("calculator", expression="2")]
    async with ScriptedServer(calls, calls[0], lambda _: "hi", thinking=True) as server:
        agent = Agent(getattr(server, dialect)(), tools=[calculator])
        await agent.run("go", conversation="c")
        (record,) = await agent.store.runs()
        entries = await agent.store.read(record.key)
        gaps = 0
        for length in range(1, len(entries)):
            later = agent.replace(store=await crashed(record, entries[:length]))
            assert (await later.run("hello", conversation="c")).output == "hi"
            gaps += "Interrupted: the run ended" in str(server.requests[-1])
            assert not await later.store.runs(states=["running"])
    assert gaps


async def test_the_history_stays_valid_across_deploys_model_switches_and_deletions(store):
    def turn(request):
        answered = "tool" in str(request["messages"][-1])
        return "done" if answered else call("calculator", expression=str(len(server.requests)))

    async with ScriptedServer(turn, thinking=True) as server:
        first = Agent(server.anthropic(), instructions="v1", tools=[calculator], store=store)
        second = first.replace(instructions="v2")
        agents = [first, first, second, second, first, first.replace(model=server.chat()), first]
        agents += [first.replace(tools=[calculator, tool(calculator, name="more")]), first]
        for agent in agents:
            assert (await agent.run("sum", conversation="c")).output == "done"
        assert str(server.requests[3]).count("signature") == 3
        assert "signature" not in str(server.requests[4])
        async with first.store as opened:
            await opened.delete((await opened.runs())[-1].key)
        assert (await first.run("sum", conversation="c")).output == "done"


async def test_history_is_imported_and_repaired():
    function = {"name": "calculator", "arguments": '{"expression": "1"}'}
    records = [
        {"role": "user", "content": "Add"},
        {
            "role": "assistant",
            "content": None,
            "tool_calls": [{"id": i, "function": function} for i in "ab"],
        },
        {"role": "tool", "tool_call_id": "b", "content": "one"},
        {"role": "assistant", "content": [{"type": "text", "text": "It is one."}]},
    ]
    async with ScriptedServer(lambda _: "hi") as server:
        agent = Agent(server.anthropic(), tools=[calculator])
        await agent.run("Thanks", conversation="c", history=records)
        history = await agent.history("c")
        assert [result.is_error for result in history[2].results] == [True, False]
        await agent.run("Again", history=history)
        with pytest.raises(ConflictError, match="already has turns"):
            await agent.run("More", conversation="c", history=records)
    for bad, problem in [
        ({"role": "system", "content": "x"}, "instructions="),
        (records[2], "no call"),
    ]:
        with pytest.raises(ConfigurationError, match=problem):
            await agent.run("go", history=[bad])


async def test_storage_grows_linearly():
    async def stored(turns):
        agent = Agent(ScriptedModel(lambda _: "y" * 500, record=False))
        for _ in range(turns):
            await agent.run("x" * 500, conversation="c")
        entries = [
            e for r in await agent.store.runs(limit=None) for e in await agent.store.read(r.key)
        ]
        return sum(map(len, entries + await agent.store.turns("agent", "", "c")))

    assert await stored(200) == pytest.approx(2 * await stored(100), rel=0.02)


async def test_lone_runs_evict_no_conversation_and_a_dropped_one_says_so():
    agent = Agent(ScriptedModel(lambda _: "ok"), store=MemoryStore(keep_runs=2, max_runs=2))
    await agent.run("first", conversation="c")
    for _ in range(5):
        await agent.run("alone")
    await agent.run("second", conversation="c")
    assert (len(await agent.history("c")), len(await agent.store.runs())) == (4, 4)
    with pytest.raises(Exception, match="store="):
        await agent.run("third", conversation="c")
    assert (await agent.run("first", conversation="new")).status == "completed"


@tool  # Its effect is unknown, so its results are never cleared.
async def page(n: int) -> str:
    return f"page {n} " + "text " * 100


def reading(pages, summary="Pages were read."):
    numbers = iter(range(pages))
    turn = lambda _: "done" if (n := next(numbers, None)) is None else call("page", n=n)  # noqa: E731
    return model(think=turn, summarize=summary)


async def test_compaction_pins_the_task_and_the_journal_keeps_the_originals():
    llm = reading(40)
    llm.context_window = 3000
    result = await Agent(llm, tools=[page], limits=Limits(steps=60)).run("Read everything")
    last = llm.requests[-1]
    assert (result.output, last.history.messages[0].text) == ("done", "Read everything")
    assert "Pages were read." in said(last) and "page 16 " not in said(last)
    assert len(result.steps) == 41
    assert all(request.history.size // 4 <= 3000 for request in llm.requests)


@pytest.mark.parametrize("summary", ["", ModelError("down")])
async def test_a_failed_summary_never_replaces_the_history(summary):
    llm = reading(16, summary)
    llm.context_window = 3000
    result = await Agent(llm, tools=[page]).run("Read everything")
    assert result.output == "done" and "page 0 " in said(llm.requests[-1])
    assert len(llm.requests) > 17


async def test_overflow_recovery_shrinks_and_ends():
    turns = iter([call("page", n=n) for n in range(5)])
    llm = model(think=lambda _: next(turns, ContextOverflowError("too long")), summarize="Short.")
    result = await Agent(llm, tools=[page]).run("Read")
    sizes = [request.history.size for request in llm.requests[5:] if request.use_tools]
    assert (result.status, result.reason) == ("stopped", "context_overflow")
    assert 2 <= len(sizes) <= 4 and sizes == sorted(set(sizes), reverse=True)


async def test_the_trigger_counts_the_tool_schemas():
    llm = reading(25)
    llm.context_window = 8000
    await Agent(llm, tools=[tool(page, description="word " * 4400)]).run("Read")
    assert "Pages were read." in said(llm.requests[-1])
    assert all(request.history.size // 4 <= 8000 for request in llm.requests)


@pytest.mark.parametrize("window", [6000, None])
async def test_a_strict_server_accepts_a_thousand_steps_with_compaction(window):
    numbers = iter(range(1000))

    def turn(request):
        if "tools" not in request:
            return "Pages were read."
        return "done" if (n := next(numbers, None)) is None else call("page", n=n)

    async with ScriptedServer(turn, thinking=True, context_window=6000) as server:
        agent = Agent(
            server.anthropic(context_window=window), tools=[page], limits=Limits(steps=1300)
        )
        result = await agent.run("Read everything")
    assert (result.output, len(observed := result.steps)) == ("done", 1001)
    assert not any(step.observation.is_error for step in observed[:-1])


@pytest.mark.parametrize("strategy", ["react", "plan-execute", "reflexion"])
async def test_a_strict_server_accepts_two_hundred_turns_with_compaction(strategy):
    summaries = []

    def turn(request):
        last = str(request["messages"][-1])
        if "Summarise" in last:
            return summaries.append(1) or "We talked."
        if "Judge" in last or "Plan the work" in last:
            return verdict(True) if "Judge" in last else plan()
        asked = "question" in last and "tool_result" not in last
        return call("page", n=1) if asked else "answer " * 30

    async with (
        ScriptedServer(turn, thinking=True, context_window=6000) as server,
        Agent(server.anthropic(context_window=6000), tools=[page], strategy=strategy) as agent,
    ):
        for n in range(200):
            assert (await agent.run(f"question {n}", conversation="c")).status == "completed"
    assert 1 < len(summaries) < 60
