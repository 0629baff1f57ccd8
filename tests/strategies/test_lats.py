import asyncio
import math
import re

import pytest
from scripts import in_turn, model, results, role, verdict
from support import said

from fourfold import Agent, ConfigurationError, Limits, Verifier, tool
from fourfold.history import History
from fourfold.strategies import LATS
from fourfold.strategies.lats.tree import Node, backpropagate, select, uct
from fourfold.testing import ScriptedModel, call
from fourfold.tools import Toolset


@tool(effect="read")
async def walk(way: str) -> str:
    return way


def agent(llm, check, tools=(walk,), limits=None, **settings):
    actors, limits = [Verifier(check=check)], limits or Limits(steps=500)
    return Agent(llm, tools=tools, strategy=LATS(**settings), actors=actors, limits=limits)


def grow(parent, value, visits):
    node = Node(len(parent.children), parent, History(), value=value, visits=visits)
    parent.children[str(node.id)] = node
    return node


def test_selection_and_backpropagation_on_a_known_tree():
    root = Node(0, None, History(), value=0.5, visits=10)
    tried, fresh = grow(root, 0.8, 8), grow(root, 0.3, 1)
    leaf, other = grow(tried, 0.6, 2), grow(tried, 0.1, 2)
    assert uct(tried, root, 1) == pytest.approx(0.8 + math.sqrt(math.log(10) / 8))
    assert select(root, exploration=1) is fresh
    assert select(root, exploration=0.1) is leaf
    backpropagate(leaf, 0)
    assert [(n.visits, round(n.value, 4)) for n in leaf.path()] == [
        (11, 0.4545),
        (9, 0.7111),
        (3, 0.4),
    ]
    assert select(root, exploration=0.1) is other
    backpropagate(other, 0)
    assert tried.closed and select(root, exploration=0.1) is fresh


async def test_the_search_merges_duplicates_backtracks_and_learns():
    first = in_turn(*[call("walk", way=way) for way in ("left", "left", "left", "right")])
    llm = model(
        think=lambda r: f"went {results(r)[0]}" if results(r) else first(r),
        appraise=lambda r: verdict(True, 0.9 if "Result: left" in said(r) else 0.5),
        reflect="Left is a dead end.",
    )
    result = await agent(llm, lambda answer: answer == "went right", children=4).run("go")
    assert (result.status, result.output) == ("completed", "went right")
    root, left, right, wrong, solved = result.tree.nodes
    assert (left.samples, right.samples, wrong.passed, solved.passed) == (3, 1, False, True)
    assert left.value == pytest.approx((0.5 * 0.9 + 0.5 * 3 / 4 + 0) / 2)
    assert result.tree.chosen == (root.id, right.id, solved.id)
    assert "Left is a dead end." in said(llm.requests[-1])
    assert [role(r) for r in llm.requests].count("appraise") == 2


async def test_children_are_sampled_concurrently():
    barrier = asyncio.Barrier(5)

    async def together(_):
        await asyncio.wait_for(barrier.wait(), 5)
        return "42"

    result = await agent(ScriptedModel(together), lambda _: True, tools=()).run("go")
    assert (result.output, result.usage.requests) == ("42", 5)


async def test_answers_are_sampled_again_with_lessons_until_the_rollouts_end():
    llm = model(think=lambda r: f"try {len(re.findall('Try another way', said(r)))}")
    assert (await agent(llm, lambda a: a == "try 2", tools=()).run("go")).output == "try 2"
    result = await agent(llm, lambda _: False, tools=(), rollouts=2).run("go")
    assert (result.status, result.reason) == ("failed", "verification")


async def test_at_the_budget_it_stops_with_the_best_path():
    llm = model(think=lambda r: call("walk", way=f"w{len(results(r))}"), appraise=verdict(True, 1))
    result = await agent(llm, lambda _: False, limits=Limits(steps=8)).run("go")
    assert (result.status, result.reason, result.usage.requests) == ("stopped", "step_limit", 8)
    assert "w0" in result.output and result.tree.chosen == (0, 1)


async def test_tools_that_may_change_things_are_refused_by_name():
    def send(): ...

    class Remote(Toolset):
        async def tools(self):
            return [tool(send, name="remote_send")]

    with pytest.raises(ConfigurationError, match=r'send.*effect="read"'):
        Agent(ScriptedModel(), tools=[walk, send], strategy="lats")
    with pytest.raises(ConfigurationError, match="remote_send"):
        await Agent(ScriptedModel(), tools=[Remote()], strategy="lats").run("go")
    with pytest.raises(ConfigurationError, match=r"need approval.*: send"):
        agent(ScriptedModel(), None, [tool(send, approval=True)], snapshot=list, restore=print)


@pytest.mark.parametrize(("goal", "final"), [(["b", "a"], ["b", "a"]), (["z"], [])])
async def test_with_snapshots_writes_run_one_branch_at_a_time(goal, final):
    world, samples = [], iter("ab" * 100)

    @tool(effect="write")
    async def push(item: str):
        world.append(item)
        await asyncio.sleep(0)
        return "".join(world)

    def restore(state):
        world[:] = state

    llm = model(
        think=lambda r: (
            results(r)[-1] if len(results(r)) == 2 else call("push", item=next(samples))
        ),
        appraise=verdict(True, 0.5),
    )
    settings = {"snapshot": lambda: world, "restore": restore, "children": 2, "rollouts": 4}
    result = await agent(llm, lambda _: world == goal, [push], **settings).run("go")
    assert {n.action for n in result.tree.nodes if n.passed is not None} <= {"aa", "ab", "ba", "bb"}
    assert (result.status == "completed", world) == (bool(final), final)
