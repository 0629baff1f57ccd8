"""Results that are too long to show."""

import json
import re

import pytest
from tool_helpers import last_results, play

from fourfold import Agent, Limits, tool
from fourfold.testing import ScriptedModel, call

MARK = re.compile(r'\n\[Truncated at .*handle=(".*"), offset=(\d+)\)\.\]$')


def numbers(size):
    return " ".join(map(str, range(size // 4)))[:size].ljust(size)


@tool(effect="read")
def fetch(size: int):
    return numbers(size)


def read_on(text):
    mark = MARK.search(text)
    return mark and call("read_result", handle=json.loads(mark[1]), offset=int(mark[2]))


async def test_a_huge_result_is_cut_and_the_small_one_survives():
    result, model = await play([fetch], call("fetch", size=2), call("fetch", size=2_000_000))
    task, _, small, _, huge = model.requests[-1].history.messages
    assert (task.text, small.results[0].text) == ("go", numbers(2))
    assert len(huge.results[0].text) <= 40_000
    assert read_on(huge.results[0].text)
    assert result.steps[1].observation.text == numbers(2_000_000)


async def test_parallel_results_share_a_cap():
    calls = [call("fetch", size=39_000 + n) for n in range(20)] + [call("fetch", size=2)]
    _, model = await play([fetch], calls)
    *long, short = texts = [result.text for result in last_results(model.requests[1])]
    assert sum(map(len, texts)) <= 160_000
    assert len({read_on(text).arguments["handle"] for text in long}) == 20
    assert short == numbers(2)


@pytest.mark.parametrize(("limit", "run_id"), [(1000, "r"), (100, "r"), (500, 'a:"b' * 30)])
async def test_paging_gives_back_the_whole_result(limit, run_id):
    pages = []

    def reader(request):
        text = last_results(request)[0].text
        pages.append(MARK.sub("", text))
        return read_on(text) or "done"

    model = ScriptedModel(call("fetch", size=2000), reader)
    agent = Agent(model, tools=[fetch], limits=Limits(result_chars=limit))
    assert (await agent.run("go", run_id=run_id)).status == "completed"
    assert "".join(pages) == numbers(2000)


@pytest.mark.parametrize(
    ("options", "readable"),
    [
        ({"conversation": "c", "owner": "ann"}, True),
        ({"conversation": "d", "owner": "ann"}, False),
        ({"conversation": "c", "owner": "bob"}, False),
        ({"owner": "ann"}, False),
    ],
)
async def test_a_handle_works_only_within_its_conversation(options, readable):
    def later(_):
        return read_on(last_results(model.requests[1])[0].text)

    model = ScriptedModel(call("fetch", size=50_000), "done", later, "done")
    agent = Agent(model, tools=[fetch])
    await agent.run("go", conversation="c", owner="ann")
    seen = (await agent.run("more", **options)).steps[0].observation
    assert seen.text[-100:] == numbers(50_000)[-100:] if readable else "No result" in seen.text


@pytest.mark.parametrize("handle", ["", "r", "r:0", "r:1", "r:-1", "r:99", "r:" + "9" * 5000])
async def test_a_wrong_handle_is_explained(handle):
    model = ScriptedModel(call("read_result", handle=handle), "done")
    result = await Agent(model, tools=[fetch]).run("go", run_id="r")
    assert result.steps[0].observation.text.startswith("No result has this handle.")


async def test_without_a_cap_nothing_is_cut_and_no_tool_is_added():
    _, model = await play([fetch], call("fetch", size=50_000), limits=Limits(result_chars=None))
    assert last_results(model.requests[1])[0].text == numbers(50_000)
    assert [spec.name for spec in model.requests[0].history.tools.specs] == ["fetch"]
