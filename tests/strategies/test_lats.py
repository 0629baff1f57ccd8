import asyncio
import math
import re
from collections import Counter
from itertools import count

import pytest
from scripts import in_turn, model, results, role, verdict
from support import said

from fourfold import Actor, Agent, ConfigurationError, Limits, Proceed, Verifier, tool
from fourfold.history import History
from fourfold.messages import Appraise, Reflect, Verify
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


def wandering(steps, **roles):
    """It takes a new way at every sample, and answers with its path after so many steps."""
    ways = count()
    return model(
        think=lambda r: (
            " ".join(results(r)) if len(results(r)) == steps else call("walk", way=f"w{next(ways)}")
        ),
        **roles,
    )


def asked(llm):
    return Counter(map(role, llm.requests))


async def test_a_path_that_goes_well_takes_one_sample_and_one_score_a_step():
    llm = wandering(3, appraise=verdict(True, 0.8))
    result = await agent(llm, lambda _: True).run("go")
    assert (result.output, asked(llm)) == ("w0 w5 w6", {"think": 5 + 3, "appraise": 3})
    assert [node.observation for node in result.tree.nodes[1:6]] == ["w0", "", "", "", ""]


async def test_a_step_that_is_ruled_out_is_sampled_again_and_not_followed():
    def score(request):
        last = re.findall(r"Result: (w\d+)", said(request))[-1]
        return verdict(True, 0.9) if last in ("w2", "w7") else verdict(False, 0)

    llm = wandering(2, appraise=score)
    result = await agent(llm, lambda _: True).run("go")
    assert (result.output, asked(llm)) == ("w2 w7", {"think": 5 + 3 + 1, "appraise": 6})


async def test_a_failed_path_gets_one_retry_from_each_step_and_then_the_root():
    checked = []
    llm = wandering(3)
    await agent(llm, checked.append, children=1, rollouts=4, model_weight=0).run("go")
    assert checked == ["w0 w1 w2", "w0 w1 w3", "w0 w4 w5", "w6 w7 w8"]
    assert "appraise" not in asked(llm)


@pytest.mark.parametrize(
    ("score", "most"), [(verdict(True, 0.9), 3), ("No idea.", 3), (verdict(False, 0), 20)]
)
async def test_scores_that_tell_nothing_are_given_up(score, most):
    llm = wandering(3, appraise=score)
    result = await agent(llm, lambda _: False, rollouts=20).run("go")
    assert asked(llm)["appraise"] == most
    assert sum(node.passed is False for node in result.tree.nodes) == 20


async def test_scores_that_rule_most_steps_out_are_kept_after_a_miss():
    scores = count(1)
    llm = wandering(1, appraise=lambda _: verdict(True, float(next(scores) % 5 == 0)))
    await agent(llm, lambda _: False, rollouts=3).run("go")
    assert asked(llm)["appraise"] == 15


@pytest.mark.parametrize(("reason", "lessons"), [(lambda _: "Too low.", 1), (str, 3)])
async def test_every_failure_is_told_but_only_new_problems_buy_a_lesson(reason, lessons):
    llm = wandering(1)
    settings = {"children": 1, "rollouts": 8, "model_weight": 0}
    result = await agent(llm, lambda answer: (False, reason(answer)), **settings).run("go")
    assert len(result.lessons) == lessons
    assert f"> w6: {reason('w6')}" in said(llm.requests[-1])


async def test_a_step_that_the_model_always_takes_is_followed_again_with_the_lesson():
    def turn(request):
        answer = "right" if "Try another way" in said(request) else "wrong"
        return answer if results(request) else call("walk", way="only")

    llm = model(think=turn, appraise=verdict(False, 0))
    result = await agent(llm, lambda answer: answer == "right").run("go")
    assert (result.output, len(result.tree.nodes)) == ("right", 4)


async def test_roles_see_one_path_with_whole_results_and_the_brief_once():
    shown = []

    class Watcher(Actor):
        async def appraise(self, request: Appraise, proceed: Proceed):
            shown.append(request.trajectory)
            return await proceed(request)

        async def verify(self, request: Verify, proceed: Proceed):
            shown.append(request.trajectory)
            return await proceed(request)

        async def reflect(self, request: Reflect, proceed: Proceed):
            shown.append(request.trajectory)
            return await proceed(request)

    @tool(effect="read")
    async def read(page: int) -> str:
        return f"page {page} " * 4000

    pages = count(1)
    llm = model(
        think=lambda r: "Read." if results(r) else call("read", page=next(pages)),
        appraise=verdict(True, 0.5),
        judge=verdict(False, reason="Not that page."),
    )
    search = LATS(children=1, rollouts=2)
    await Agent(llm, tools=[read], strategy=search, actors=[Watcher()]).run("Find the page.")
    one, two = (f'Call: read({{"page":{n}}})\nResult: ' + f"page {n} " * 4000 for n in (1, 2))
    end = "\nAssistant: Read."
    assert shown == [one, one + end, one + end, two, two + end]
    assert {said(request).count("Find the page.") for request in llm.requests} == {1}
    scoring = said([request for request in llm.requests if role(request) == "appraise"][-1])
    assert scoring.index("Not that page.") < scoring.index("Result: page 2")


async def test_an_answer_that_failed_is_judged_again_once_the_user_has_said_more():
    async def check(answer):
        if not checked:
            await searcher.send("r", "Yes will do.")
        checked.append(answer)
        return len(checked) > 1

    checked = []
    searcher = agent(model(think="Yes."), check, tools=(), children=1)
    assert (await searcher.run("go", run_id="r")).output == "Yes."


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
