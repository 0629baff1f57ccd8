import asyncio
import gc
import sys
import threading
from itertools import count

import pytest

from fourfold import Agent, ConfigurationError, Limits, ModelError
from fourfold.evaluation import Judge, TaskFile, evaluate
from fourfold.stores import MemoryStore
from fourfold.strategies import ReAct
from fourfold.testing import ScriptedModel, ScriptedServer, call
from fourfold.tools import calculator

TASKS = [(f"Question {n}", "1" if n < 8 else "2") for n in range(10)]


def saying(turn, **options):
    return ScriptedModel(lambda request: turn, **options)


async def one(agent, tasks=TASKS, **options):
    return (await evaluate({"a": agent}, tasks, **options)).to_dict()["results"][0]


async def test_figures():
    found = await one(Agent(saying("It is 1.", price=0.5)))
    assert (found["success"], found["wrong"], found["model_calls"]) == (0.8, 2, 10)
    assert found["interval"] == pytest.approx((0.4902, 0.9433), abs=1e-4)
    assert (found["cost"], found["cost_per_solved"]) == (5, 0.625)
    assert [failure["position"] for failure in found["failures"]] == [9, 10]


async def test_an_unknown_price_is_not_zero_and_cannot_be_limited():
    found = await one(Agent(saying("1")))
    assert found["cost"] is found["cost_per_solved"] is None
    with pytest.raises(ConfigurationError, match="unknown"):
        await one(Agent(saying("1")), max_total_cost=1)
    async with ScriptedServer() as server:
        with pytest.raises(ConfigurationError, match="homemade"):
            await one(Agent(server.chat("homemade")), max_total_cost=1)
    assert not server.requests


async def test_a_stopped_run_is_no_success_whatever_it_says():
    model = ScriptedModel(call("calculator", expression="1"), "1")
    found = await one(Agent(model, tools=[calculator], limits=Limits(steps=1)), TASKS[:1])
    assert (found["success"], found["incomplete"], found["failures"][0]["answer"]) == (0, 1, "1")


async def test_runs_and_verdicts_are_paid_for_once_until_a_fresh_start():
    model, judge = saying("one", price=1), saying('{"reason": "", "correct": true}', price=2)
    agent = Agent(model)
    first = await one(agent, scorer=Judge(judge))
    assert (first["success"], first["judge_cost"]) == (1, 20)
    assert await one(agent, scorer=Judge(judge)) == first | {"reused": 10}
    assert len(model.requests) == len(judge.requests) == 10
    await one(agent, scorer=Judge(judge), fresh=True)
    assert len(model.requests) == len(judge.requests) == 20


async def test_changed_settings_reuse_nothing():
    def lookup(value):
        def look() -> int:
            return value

        return [look]

    async with ScriptedServer(lambda request: "1") as server:
        agent = Agent(server.chat())
        for change in (
            {},
            {"instructions": "Be brief."},
            {"strategy": ReAct(max_turns=3)},
            {"limits": Limits(steps=9)},
            {"model": server.chat(temperature=0.5)},
            {"model": server.chat("gpt-6-sol")},
            {"tools": lookup(1)},
            {"tools": lookup(2)},
        ):
            assert (await one(agent.replace(**change), TASKS[:1]))["reused"] == 0, change
        assert (await one(agent.replace(model=server.chat()), TASKS[:1]))["reused"] == 1
        assert (await one(agent, [("Another", "1")]))["reused"] == 0


async def test_agents_that_look_alike_do_not_share_runs():
    store = MemoryStore()
    agents = {answer: Agent(saying(answer), store=store) for answer in "12"}
    assert [found.success for found in (await evaluate(agents, TASKS)).results] == [0.8, 0.2]


async def test_a_judge_that_gave_no_verdict_is_asked_again():
    judge = Judge(ScriptedModel(*["Hmm."] * 3, lambda _: '{"reason": "", "correct": true}'))
    agent = Agent(saying("one"))
    assert (await one(agent, TASKS[:1], scorer=judge))["errors"] == 1
    assert (await one(agent, TASKS[:1], scorer=judge))["solved"] == 1
    await one(agent, TASKS[:1], scorer=judge, fresh=True)
    assert len(await agent.store.runs(agent="judge")) == 1


async def test_a_slow_scorer_does_not_hold_up_other_runs():
    def scorer(answer, expected):
        return threading.current_thread() is not threading.main_thread()

    assert (await one(Agent(saying("1")), TASKS[:1], scorer=scorer))["solved"] == 1


async def test_the_limit_counts_judges_and_earlier_attempts():
    model, judge = saying("one", price=1), saying('{"reason": "", "correct": true}', price=2)
    agent = Agent(model)
    for _ in range(2):
        found = await one(agent, scorer=Judge(judge), max_total_cost=9, concurrency=1)
        assert (found["solved"], found["skipped"], len(model.requests)) == (3, 7, 3)
    found = await one(agent, scorer=Judge(judge), max_total_cost=100)
    assert found["solved"] == len(model.requests) == len(judge.requests) == 10


async def test_the_limit_stops_runs_in_flight():
    numbers = count()
    model = ScriptedModel(
        lambda request: call("calculator", expression=str(next(numbers))), price=1, latency=0.01
    )
    found = await one(Agent(model, tools=[calculator]), max_total_cost=10, concurrency=4)
    assert 10 <= found["cost"] <= 14
    assert (found["skipped"], found["success"]) == (10, None)


@pytest.mark.parametrize(("status", "errors"), [(401, 1), (503, 5)])
async def test_an_outage_stops_early_and_is_made_up_later(status, errors):
    agent = Agent(ScriptedModel(*[ModelError("down", status=status)] * errors, lambda _: "1"))
    found = await one(agent, concurrency=1)
    assert (found["errors"], found["wrong"], found["success"]) == (errors, 0, None)
    assert found["skipped"] == 10 - errors
    assert (await one(agent))["success"] == 0.8


async def test_an_interrupted_evaluation_goes_on():
    reached = asyncio.Event()

    async def hang(request):
        reached.set()
        await asyncio.Event().wait()

    model = ScriptedModel("1", "1", hang, lambda request: "1")
    agent = Agent(model)
    running = asyncio.create_task(one(agent, concurrency=1))
    await reached.wait()
    running.cancel()
    await asyncio.wait([running])
    found = await one(agent)
    assert (found["reused"], found["scored"], len(model.requests)) == (2, 10, 11)


async def test_one_answer_in_words_does_not_change_how_numbers_are_scored():
    assert (await one(Agent(saying("It is 1.")), [*TASKS, ("Last", "n/a")]))["solved"] == 8


async def test_a_broken_scorer_is_an_error():
    for scorer in (lambda answer, expected: 1 / 0, lambda answer, expected: "no"):
        assert (await one(Agent(saying("1")), TASKS[:1], scorer=scorer))["errors"] == 1


async def test_the_last_task_is_checked_before_the_first_runs():
    model = saying("1")
    with pytest.raises(ConfigurationError, match="task 11"):
        await one(Agent(model), [*TASKS, ("Last", "3,5")], scorer="numeric")
    assert not model.requests


async def test_memory_is_flat(tmp_path):
    (tmp_path / "t.csv").write_text("task,expected\n" + "Question,1\n" * 900)
    blocks = []

    def measure(done, total):
        if done in (300, 890):
            gc.collect()
            blocks.append(sys.getallocatedblocks())

    agent = Agent(saying("1", record=False), store=MemoryStore(keep_runs=10))
    assert (await one(agent, TaskFile(tmp_path / "t.csv"), progress=measure))["solved"] == 900
    assert blocks[1] - blocks[0] < 2000
