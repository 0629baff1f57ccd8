"""JSON Schemas from elsewhere."""

import copy
import json
import re

import pytest
from jsonschema import Draft202012Validator
from tool_helpers import observe, offered, play

from fourfold import Agent, ConfigurationError, Observation, Tool, ToolCall, ToolContext
from fourfold.testing import ScriptedServer

INT = {"type": "integer"}
N = {"type": "object", "properties": {"n": INT}, "required": ["n"]}
DRAFT7 = "http://json-schema.org/draft-07/schema#"


def echo(schema, name="echo"):
    return Tool(name=name, parameters=schema, fn=lambda **given: given, effect="read")


def holding(inner, **rest):
    return {"type": "object", "properties": {"n": inner}, **rest}


def kind(name):
    return {"properties": {"kind": {"const": name}, name: INT}, "required": ["kind", name]}


SCHEMAS = {
    "root": ({"$ref": "#/$defs/N", "$defs": {"N": N}}, {"n": 1}, {}),
    "definitions": (
        {"$schema": DRAFT7, "$ref": "#/definitions/N", "definitions": {"N": N}},
        {"n": 1},
        {"n": "x"},
    ),
    "recursive": (holding({"$ref": "#"}), {"n": {"n": {}}}, {"n": {"n": 1}}),
    "recursive root": (
        {"$ref": "#/$defs/T", "$defs": {"T": holding({"$ref": "#/$defs/T"})}},
        {"n": {"n": {}}},
        {"n": {"n": 1}},
    ),
    "into a combinator": (
        {"allOf": [{"properties": {"m": INT, "n": {"$ref": "#/allOf/0/properties/m"}}}]},
        {"n": 1},
        {"n": "x"},
    ),
    "openapi": (
        holding({"$ref": "#/components/a~1b"}, components={"a/b": {"$ref": "#/x"}}, x=INT),
        {"n": 1},
        {"n": "x"},
    ),
    "bundled": (
        holding({"$ref": "urn:n"}, **{"$defs": {"N": {"$id": "urn:n", **INT}}}),
        {"n": 1},
        {"n": "x"},
    ),
    "union": ({"oneOf": [kind("a"), kind("b")]}, {"kind": "b", "b": 1}, {"kind": "c"}),
    "ref as data": (holding({**INT, "examples": [{"$ref": "nowhere"}]}), {"n": 1}, {"n": "x"}),
    "old tuple": (holding({"type": "array", "items": [INT]}), {"n": [1, "x"]}, {"n": ["x"]}),
    "required as a flag": (holding({**INT, "required": True}), {"n": 1}, {}),
    "optional as a flag": (holding({**INT, "required": False}), {}, {"n": "x"}),
    "required twice": (holding(INT, required=["n", "n"]), {"n": 1}, {}),
    "nulls": (holding({**INT, "description": None}, required=None), {"n": 1}, {"n": "x"}),
    "empty as a list": (holding({"type": "object", "properties": []}), {"n": {}}, {"n": 1}),
    "python's names": ({"type": "dict", "properties": {"n": "int"}}, {"n": 1}, {"n": "x"}),
    "capitals": (holding({"type": "INTEGER", "minimum": "1"}), {"n": 1}, {"n": 0}),
    "nullable": (holding({**INT, "nullable": True}), {"n": None}, {"n": "x"}),
    "wrong draft": (
        holding({**INT, "minimum": 0, "exclusiveMinimum": True}, **{"$schema": DRAFT7}),
        {"n": 1},
        {"n": 0},
    ),
    "old bound": (holding({**INT, "minimum": 0, "exclusiveMinimum": True}), {"n": 1}, {"n": 0}),
}


@pytest.mark.parametrize(("schema", "good", "bad"), SCHEMAS.values(), ids=SCHEMAS)
async def test_references_and_drafts(schema, good, bad):
    before = copy.deepcopy(schema)
    assert (await observe(echo(schema), **good)).value == good
    assert (await observe(echo(schema), **bad)).error_type == "invalid_arguments"
    shown = (await offered(echo(schema))).parameters
    assert shown["type"] == "object"
    assert not shown.keys() & {"$ref", "$schema", "allOf", "anyOf", "oneOf"}
    Draft202012Validator.check_schema(shown)
    assert Draft202012Validator(shown).is_valid(good)
    assert not Draft202012Validator(shown).is_valid(bad)
    assert schema == before


async def test_a_pattern_for_javascript_is_checked_and_shown_in_words():
    made = echo(holding({"type": "string", "pattern": r"^(?<word>\p{L}+)$"}))
    assert (await observe(made, n="thé")).status == "ok"
    assert (await observe(made, n="t3a")).error_type == "invalid_arguments"
    shown = (await offered(made)).parameters["properties"]["n"]
    assert "pattern" not in shown and r"\p{L}" in shown["description"]


@pytest.mark.parametrize(
    "inner",
    [
        {"type": "strng"},
        {"pattern": "("},
        {"minLength": -1},
        {"enum": "a"},
        {"anyOf": []},
        {"$ref": {"a": 1}},
        {"required": [1]},
        {"items": {"properties": {"m": 3}}},
        {"patternProperties": {r"\p{L}": INT}},
    ],
)
def test_a_schema_with_no_clear_reading_is_refused(inner):
    with pytest.raises(ConfigurationError, match="invalid schema"):
        echo(holding(inner))


async def test_an_external_reference_is_refused_and_not_read(tmp_path):
    (target := tmp_path / "n.json").write_text(json.dumps(INT))
    with pytest.raises(ConfigurationError, match="nothing is fetched"):
        echo(holding({"$ref": target.as_uri()}))


@pytest.mark.parametrize(
    "schema", [{"type": "dict"}, {"type": "array"}, "{}", holding({"$ref": "#/$defs/gone"})]
)
def test_a_broken_schema_names_its_tool(schema):
    with pytest.raises(ConfigurationError, match="'echo' has an invalid schema"):
        echo(schema)


async def test_a_schema_that_only_refers_to_itself_fails_the_call_alone():
    assert (await observe(echo({"$ref": "#"}))).error_type == "invalid_arguments"


async def test_property_keys_that_providers_refuse_are_renamed_and_restored():
    keys = ["$filter", "_filter", "ids[]", "first name", "도시", "날짜", "k" * 80, "$ref", ""]
    made = echo({"properties": dict.fromkeys(keys, INT), "required": keys})
    shown = (await offered(made)).parameters
    assert all(re.fullmatch(r"[\w.-]{1,64}", key, re.ASCII) for key in shown["properties"])
    assert shown["required"] == list(shown["properties"])
    assert "도시" in [inner.get("description") for inner in shown["properties"].values()]
    seen = await observe(made, **{key: i for i, key in enumerate(shown["properties"])})
    assert seen.value == {key: i for i, key in enumerate(keys)}


@pytest.mark.parametrize("dialect", ["anthropic", "chat"])
async def test_any_names_reach_their_own_tools(dialect):
    names = ["a.b", "a_b", "a/b", "날씨", "시간", "x" * 70, "x" * 71]
    tools = [Tool(name=name, fn=lambda name=name: name, effect="read") for name in names]

    def call_all(request):
        return [ToolCall(name=t.get("function", t)["name"]) for t in request["tools"][: len(names)]]

    async with ScriptedServer(call_all, "done") as server:
        result = await Agent(getattr(server, dialect)(), tools=tools).run("go")
    assert {s.call.name: s.text for s in result.all(Observation)} == {n: n for n in names}


async def test_an_unknown_tool_is_answered_with_the_names_that_were_offered():
    result, _ = await play([echo(N, "a.b")], ToolCall(name="c"))
    assert "The tools are: a_b, read_result." in result.steps[0].observation.text


async def test_unlisted_keys_are_neither_lost_nor_let_into_private_parameters():
    def fn(ctx: ToolContext, n, tenant="ours"):
        return tenant

    made = Tool(name="f", parameters=N, fn=fn)
    assert (await observe(made, n=1)).text == "ours"
    for key in ("tenant", "ctx", "dry_run"):
        assert f"{key}: no such parameter" in (await observe(made, n=1, **{key: "x"})).text
    with pytest.raises(ConfigurationError, match="no argument named n"):
        Tool(name="f", parameters=N, fn=lambda m=0: m)


async def test_a_tool_cannot_change_the_record_of_its_call():
    made = Tool(name="f", parameters=holding({"type": "array"}), fn=lambda n: n.clear())
    assert (await observe(made, n=[1])).call.arguments == {"n": [1]}


def first_choice(truth):
    """The ground truth lists the accepted values of each key; "" means that it may be left out."""
    if isinstance(truth, list):
        return [first_choice(item) for item in truth]
    if not isinstance(truth, dict):
        return truth
    return {key: first_choice(values[0]) for key, values in truth.items() if values[0] != ""}


@pytest.mark.parametrize("dialect", ["anthropic", "chat"])
@pytest.mark.parametrize("file", ["simple", "parallel", "multiple"])
async def test_every_bfcl_function(shared_data, file, dialect):
    lines = (shared_data / "tasks" / f"bfcl_{file}.jsonl").read_text().splitlines()
    assert lines
    turns = []
    async with (
        ScriptedServer(lambda request: turns.pop(0)) as server,
        getattr(server, dialect)() as model,
    ):
        for row in map(json.loads, lines):
            tools = [echo(f["parameters"], f["name"]) for f in row["function"]]
            wanted = [(n, first_choice(a)) for c in row["ground_truth"] for n, a in c.items()]
            turns[:] = [[ToolCall(name=n.replace(".", "_"), arguments=a) for n, a in wanted], "ok"]
            result = await Agent(model, tools=tools).run(row["question"][0][-1]["content"])
            seen = sorted(result.all(Observation), key=lambda s: s.meta.path)
            assert [(s.call.name, s.value) for s in seen] == wanted, row["id"]
            assert result.output == "ok"
