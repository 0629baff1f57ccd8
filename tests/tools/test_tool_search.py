"""With many tools, a model is shown a way to search for them."""

import json

import pytest

from fourfold import Agent, ConfigurationError, tool
from fourfold.history import ToolSpec
from fourfold.testing import ScriptedModel, ScriptedServer, call
from fourfold.tools.matching import best_matches

THINGS = ["invoice", "parcel", "coupon", "vehicle", "meeting", "webinar", "supplier", "ticket"]


def catalogue(made=None, **options):
    def one(verb, thing):
        async def fn(key: str) -> str:
            (made if made is not None else []).append((verb, thing, key))
            return f"{verb} {thing} {key}"

        effect = "write" if verb == "cancel" else "read"
        about = f"{verb.title()} a {thing}. {'Some more words on its use. ' * 30}"
        own = options if verb == "cancel" else {}
        return tool(fn, name=f"{verb}_{thing}", description=about, effect=effect, **own)

    return [
        one(verb, thing) for verb in ("get", "list", "count", "price", "cancel") for thing in THINGS
    ]


def relayed(name, **arguments):
    return call("call_found_tool", name=name, arguments=arguments)


@pytest.mark.parametrize(
    ("dialect", "search"), [("anthropic", "tool_search_tool_bm25"), ("responses", "tool_search")]
)
async def test_a_provider_that_can_search_does_it(dialect, search):
    turns = call("get_parcel", key="a"), call("get_parcel", key="b"), "Done."
    async with ScriptedServer(*turns, thinking=True) as server:
        agent = Agent(getattr(server, dialect)(), tools=catalogue(), always_loaded=["*_ticket"])
        result = await agent.run("Where is it?")
    assert [step.observation.text for step in result.steps[:2]] == ["get parcel a", "get parcel b"]
    first, *_, last = server.requests
    loaded = [t.get("name", t.get("type")) for t in first["tools"] if not t.get("defer_loading")]
    assert loaded == [*(t.name for t in catalogue() if "ticket" in t.name), search]
    assert last["tools"] == first["tools"]
    said = json.dumps(last.get("messages") or last["input"])
    assert said.count('"tool_search_tool_result"') + said.count('"tool_search_output"') == 1


@pytest.mark.parametrize("dialect", ["chat", "anthropic", "responses"])
async def test_elsewhere_a_search_gives_definitions_and_the_tools_stay_the_same(dialect):
    turns = (
        call("search_for_tools", query="prices of vehicles"),
        relayed("price_vehicle", key="v"),
        "Done.",
    )
    async with ScriptedServer(*turns, thinking=True) as server:
        model = getattr(server, dialect)(**{} if dialect == "chat" else {"tool_search": False})
        result = await Agent(model, tools=catalogue()).run("What does it cost?")
    found, priced = (step.observation for step in result.steps[:2])
    best = json.loads(found.text.splitlines()[1])
    assert (best["name"], best["parameters"]["required"]) == ("price_vehicle", ["key"])
    assert (priced.call.name, priced.text) == ("price_vehicle", "price vehicle v")
    first, *_, last = server.requests
    assert [t.get("function", t)["name"] for t in first["tools"]] == [
        "search_for_tools",
        "call_found_tool",
    ]
    assert "cancel_webinar" in json.dumps(first["tools"])
    assert last["tools"] == first["tools"]


@pytest.mark.parametrize(
    "settings", [{"tools": catalogue()[:20]}, {"tools": catalogue(), "always_loaded": ["*"]}]
)
async def test_few_tools_and_chosen_ones_are_all_shown(settings):
    model = ScriptedModel("Hello.")
    await Agent(model, **settings).run("Hi")
    shown = [spec.name for spec in model.requests[0].history.tools.specs]
    assert shown == [*(t.name for t in settings["tools"]), "read_result"]


def test_a_misspelt_name_is_refused():
    with pytest.raises(ConfigurationError, match="get_parcle"):
        Agent(ScriptedModel(), tools=catalogue(), always_loaded=["get_parcle"])


@pytest.mark.parametrize(
    "asked",
    [
        relayed("cancel_ticket", key="t"),
        call("call_found_tool", name="cancel_ticket", arguments='{"key": "t"}'),
        call("call_found_tool", name="cancel_ticket", key="t"),
        call("cancel_ticket", key="t"),
    ],
)
async def test_a_found_tool_keeps_its_approval_and_effect_across_a_deploy(asked):
    made = []
    agent = Agent(ScriptedModel(asked), tools=catalogue(made, approval=True))
    waiting = await agent.run("Cancel it.")
    [approval] = waiting.approvals
    assert (approval.tool, approval.arguments, made) == ("cancel_ticket", {"key": "t"}, [])
    model = ScriptedModel(call("search_for_tools", query="ticket"), "Done.")
    deployed = agent.replace(model=model, always_loaded=["*"])
    await deployed.approve(waiting.run_id, approval.id)
    result = await deployed.resume(waiting.run_id)
    assert made == [("cancel", "ticket", "t")]
    assert [write.tool for write in result.writes] == ["cancel_ticket"]
    assert "get_ticket" in result.steps[1].observation.text
    await agent.replay(waiting.run_id)


async def test_the_guard_knows_a_call_by_either_way_of_making_it():
    made = []
    turns = [relayed("get_coupon", key="c"), call("get_coupon", key="c")] * 3
    await Agent(ScriptedModel(*turns[:5], "Done."), tools=catalogue(made)).run("Go.")
    assert len(made) == 4


async def test_a_planner_is_shown_the_tools_that_fit_the_task():
    plan = {"steps": [{"step_id": "a", "action": "count_webinar", "params": {"key": "w"}}]}
    model = ScriptedModel(json.dumps(plan), "Three.")
    agent = Agent(model, tools=catalogue(), strategy="plan-execute")
    result = await agent.run("Count the webinars.")
    assert '{"name":"count_webinar"' in model.requests[0].history.messages[-1].text
    assert result.steps[0].observation.text == "count webinar w"


@pytest.mark.parametrize("query", ["", '" OR NEAR(', "查询", "\0", "x " * 50_000])
async def test_a_query_is_only_words(query):
    model = ScriptedModel(call("search_for_tools", query=query), "None.")
    result = await Agent(model, tools=catalogue()).run("Go.")
    assert result.steps[0].observation.text == "No matches. Try other words."


def test_the_right_tool_is_among_the_first_five(shared_data):
    """With every function of BFCL's tasks in one catalogue, and the question as the query."""
    files = sorted((shared_data / "tasks").glob("bfcl_*.jsonl"))
    tasks = [json.loads(line) for file in files for line in file.read_text().splitlines()]
    specs = {
        f["name"]: ToolSpec(**{**f, "name": f["name"].replace(".", "_")})
        for t in tasks
        for f in t["function"]
    }
    hits = sum(
        specs[next(iter(task["ground_truth"][0]))]
        in best_matches([*specs.values()], task["question"][0][-1]["content"], 5)
        for task in tasks
    )
    print(f"{hits} of {len(tasks)} questions, among {len(specs)} tools")
    assert hits >= 0.9 * len(tasks)
