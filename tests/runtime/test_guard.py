import json
from collections import Counter
from itertools import count

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from support import always, observations, said

from fourfold import Agent, Guard, Limits, Tool, ToolError, tool
from fourfold.testing import ScriptedModel, call


def counted(effect="read", result="ok", **options):
    calls = []

    async def probe(x: str = ""):
        calls.append(x)
        if isinstance(result, Exception):
            raise result
        return result(x) if callable(result) else result

    return tool(probe, effect=effect, **options), calls


def marks(result):
    return [seen.guard for seen in observations(result)]


async def test_a_failing_call_is_warned_then_refused_then_reflected_on_then_stopped():
    probe, calls = counted(result=ValueError("disk full"))
    model = ScriptedModel(lambda r: call("probe") if r.use_tools else "Free some space first.")
    result = await Agent(model, tools=[probe]).run("go")
    assert len(calls) == 3
    assert marks(result) == [None, None, "warned", "refused", "reflected"]
    assert "Stop repeating" not in said(model.requests[2])
    assert "disk full\n\nThis call has now failed 3 times. Stop" in said(model.requests[3])
    assert "Free some space first." in said(model.requests[-1])
    assert result.lessons == ["Free some space first."]
    assert (result.status, result.reason) == ("stopped", "guard")
    assert "disk full" in result.output


async def test_a_model_that_changes_course_after_a_refusal_completes():
    probe, _ = counted(result=ValueError("no"))
    result = await Agent(ScriptedModel(*[call("probe")] * 4, "I could not."), tools=[probe]).run(
        "go"
    )
    assert (result.status, result.lessons) == ("completed", [])


@pytest.mark.parametrize(("effect", "unremarked"), [("idempotent", 2), ("write", 9)])
async def test_repeats_that_succeed(effect, unremarked):
    probe, calls = counted(effect=effect)
    result = await Agent(ScriptedModel(always(call("probe", x="x"))), tools=[probe]).run("go")
    assert len(calls) == unremarked + 2
    assert marks(result) == [*[None] * unremarked, "warned", "warned", "refused", "reflected"]
    assert result.reason == "guard"


async def test_invented_names_count_as_one_call():
    numbers = count()
    model = ScriptedModel(lambda r: call(f"sum{next(numbers)}") if r.use_tools else "Use probe.")
    result = await Agent(model, tools=[counted()[0]]).run("go")
    assert marks(result) == [None, None, "warned", "refused", "reflected"]
    assert all("probe" in seen.text for seen in observations(result))
    assert result.reason == "guard"


async def test_batches_and_progress_do_not_trip():
    probe, _ = counted(result=True)
    turns = [call("probe", x=str(n)) for n in range(8)]
    assert not any(marks(await Agent(ScriptedModel(*turns, "done"), tools=[probe]).run("go")))
    progress = count(10, 10)
    probe, _ = counted(result=lambda _: next(progress))
    model = ScriptedModel(*[call("probe")] * 8, "done")
    assert not any(marks(await Agent(model, tools=[probe]).run("go")))


async def test_polling_opts_out_of_repeats_but_not_of_failures(caplog):
    model = [*[call("probe")] * 4, "done"]
    probe, _ = counted(poll=True)
    assert not any(marks(await Agent(ScriptedModel(*model), tools=[probe]).run("go")))
    probe, _ = counted(poll=True, result=ValueError())
    assert marks(await Agent(ScriptedModel(*model), tools=[probe]).run("go"))[-1] == "refused"
    await Agent(ScriptedModel(*model), tools=[counted()[0]]).run("go")
    assert "poll=True" in caplog.text


async def test_reworded_searches_that_find_nothing_are_nudged_and_still_run():
    probe, calls = counted(result=[])
    turns = [call("probe", x=q) for q in ("late", "overdue", "past due", "tardy", "slow")]
    result = await Agent(ScriptedModel(*turns, "none"), tools=[probe]).run("go")
    assert marks(result) == [None, None, "nudged", "nudged", "nudged"]
    assert len(calls) == 5


async def test_each_new_edit_earns_one_more_test_run():
    tests, runs = counted(result=ToolError("1 failed"))
    edit, _ = counted(effect="write", name="edit")
    turns = [turn for n in range(6) for turn in (call("edit", x=str(n)), call("probe"))]
    turns += [call("edit", x="0"), call("probe")]
    result = await Agent(ScriptedModel(*turns, "done"), tools=[tests, edit]).run("go")
    assert len(runs) == 6
    assert [seen.status for seen in observations(result)].count("refused") == 1


async def test_refusals_in_one_turn_are_not_persistence():
    turn = [call(f"sum{n}") for n in range(10)]
    result = await Agent(ScriptedModel(turn, "sorry"), tools=[counted()[0]]).run("go")
    assert (result.status, result.lessons) == ("completed", [])


async def test_argument_order_does_not_hide_a_repeat_and_thresholds_are_settings():
    def pair(a: int, b: int):
        raise ValueError

    turns = [call("pair", a=1, b=2), call("pair", b=2, a=1), "done"]
    result = await Agent(ScriptedModel(*turns), tools=[pair], guard=Guard(failures=1)).run("go")
    assert marks(result) == ["warned", "refused"]
    off = Agent(ScriptedModel(*turns[:2] * 4, "done"), tools=[pair], guard=None)
    assert not any(marks(await off.run("go")))


async def test_counts_belong_to_one_run():
    probe, calls = counted(result=ValueError())
    agent = Agent(ScriptedModel(*[call("probe"), call("probe"), "done"] * 3), tools=[probe])
    for _ in range(3):
        assert not any(marks(await agent.run("go")))
    assert len(calls) == 6


@settings(derandomize=True, max_examples=60, deadline=None)
@given(st.lists(st.sampled_from(["bad1", "bad2", "same1", "same2"]), max_size=25))
async def test_no_read_fails_more_than_three_times_or_repeats_more_than_four(names):
    def outcome(x):
        if x.startswith("bad"):
            raise ValueError
        return "same"

    probe, calls = counted(result=outcome)
    turns = iter([*[call("probe", x=name) for name in names], "done"])
    model = ScriptedModel(lambda request: next(turns) if request.use_tools else "lesson")
    result = await Agent(model, tools=[probe]).run("go")
    asked = Counter(seen.call.arguments["x"] for seen in observations(result))
    assert Counter(calls) == {x: min(n, 3 if x.startswith("bad") else 4) for x, n in asked.items()}
    assert len(result.lessons) <= 1
    assert result.status == "completed" or result.lessons


@pytest.mark.parametrize("effect", ["read", None])
async def test_real_trajectories(shared_data, effect):
    flagged, stuck = set(), set()
    for line in (shared_data / "trajectories.jsonl").read_text().splitlines():
        trajectory = json.loads(line)
        result = await replayed(trajectory["calls"], effect)
        if trajectory["reward"]:
            assert result.status == "completed"
            assert all(seen.status != "refused" for seen in observations(result))
        if any(seen.guard == "warned" for seen in observations(result)):
            flagged.add(trajectory["id"])
        failures = Counter(
            (c["tool"], json.dumps(c["args"], sort_keys=True))
            for c in trajectory["calls"]
            if c["error"]
        )
        if max(failures.values(), default=0) >= 3:
            stuck.add(trajectory["id"])
    assert flagged == stuck
    assert len(stuck) == 6


async def replayed(calls, effect):
    remaining, current = iter(calls), {}

    def turn(request):
        if not request.use_tools or (made := next(remaining, None)) is None:
            return "done"
        current.update(made)
        return call(made["tool"], **made["args"])

    async def recorded(**_):
        if current["error"]:
            raise ToolError(current["result_hash"])
        return current["result_hash"]

    tools = [Tool(name=name, fn=recorded, effect=effect) for name in {c["tool"] for c in calls}]
    return await Agent(ScriptedModel(turn), tools=tools, limits=Limits(steps=200)).run("go")
