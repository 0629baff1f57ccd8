"""A typed answer is the one value that the reply clearly gives."""

import json
from dataclasses import dataclass
from decimal import Decimal
from typing import Annotated, Literal

import pytest
from jsonschema import Draft202012Validator
from pydantic import AfterValidator, BaseModel, ConfigDict, Field

from fourfold import Agent
from fourfold.runtime.output_type import OutputType
from fourfold.testing import ScriptedModel, ScriptedServer


def not_negative(count):
    assert count >= 0
    return count


class Stock(BaseModel):
    item: str
    count: Annotated[int, AfterValidator(not_negative)]


class Nothing(BaseModel):
    reason: str = ""


@dataclass
class Contact:
    city: str | None = None
    phones: tuple[str, ...] = ()


class Open(BaseModel):
    model_config = ConfigDict(extra="allow")
    city: str = ""


TEA, RICE = '{"item": "tea", "count": 7}', '{"item": "rice", "count": 2}'
BAD = '{"item": "tea", "count": "several"}'
SEVEN = Stock(item="tea", count=7)


async def answer(kind, text):
    return await Agent(ScriptedModel(lambda _: text), output_type=kind).run("go")


@pytest.mark.parametrize(
    ("kind", "text", "expected"),
    [
        (Stock, f"{TEA}\n{TEA}", SEVEN),
        (Stock, TEA + "\n}", SEVEN),
        (Stock, TEA[:-1] + ', "note": "fresh\nleaves",}', SEVEN),
        (Stock, f"```json\n{TEA}\n```\nSee the list [1, 2].", SEVEN),
        (Stock, f"Not {BAD} but {TEA}", SEVEN),
        (Stock, json.dumps(TEA), SEVEN),
        (list[int], "[12, 40]\n\nFrom the stock list [1].", [12, 40]),
        (list[int], "It is:\n[7]\nas in [1].", [7]),
        (list[Decimal], "So: [0.10, 2.50]", [Decimal("0.10"), Decimal("2.50")]),
        (Contact, '{"Contact": {"city": "Busan"}}', Contact("Busan")),
        (Contact, '{"phones": "[\\"1\\"]"}', Contact(phones=("1",))),
        (Contact, '{"city": "Busan", "phones": null}', Contact("Busan")),
        (Open, '{"zip": 1}', Open(zip=1)),
        (Stock | Nothing, "{}", Nothing()),
        (Stock | Nothing, '{"reason": "sold out", "note": 1}', Nothing(reason="sold out")),
        (Stock | Nothing, TEA[:-1] + ', "reason": "counted"}', SEVEN),
        (Stock | str, "None left [1].", "None left [1]."),
    ],
)
async def test_one_clear_answer_is_read_at_once(kind, text, expected):
    result = await answer(kind, text)
    assert (result.output, result.usage.requests) == (expected, 1)


@pytest.mark.parametrize(
    ("kind", "text", "problem"),
    [
        (Stock, f"{TEA}\n{RICE}", "several"),
        (Stock, f"{TEA}\nNo, rather {BAD}", "several"),
        (Stock, TEA[:-1] + ', "count": 8}', "two different"),
        (list[int], "I found no counts in [1].", "JSON"),
        (list[int], '[12, "many"]\nSee [1].', "integer"),
        (Contact, '{"address": {"city": "Busan"}}', "address"),
        (Stock | Nothing, BAD, "count"),
        (Stock | Nothing, '{"item": "tea"}', "count"),
        (Stock | Nothing, '{"item": "tea", "count": -1, "reason": "owed"}', "count"),
        (list[Stock | Nothing], f"[{TEA}, {BAD}]", "count"),
        (Stock | str, BAD, "count"),
    ],
)
async def test_what_could_be_misread_goes_back(kind, text, problem):
    result = await answer(kind, text)
    assert result.reason == "invalid_output" and problem in result.detail


def test_an_answer_that_was_stored_when_the_last_value_counted_still_opens():
    assert OutputType(Stock).restore(f"{RICE}\n{TEA}") == SEVEN


class Refund(BaseModel):
    kind: Literal["refund"] = "refund"
    answer: int


class Exchange(BaseModel):
    kind: Literal["exchange"] = "exchange"


class Decision(BaseModel):
    action: Annotated[Refund | Exchange, Field(discriminator="kind")]


@pytest.mark.parametrize(
    ("kind", "value"),
    [
        (Decision, {"action": {"kind": "refund", "answer": 3}}),
        (Refund | Exchange, {"answer": 3}),
        (list[int], [1, 2]),
        (Literal["yes", "no"], "no"),
    ],
)
async def test_claude_is_held_to_unions_and_to_roots_that_are_no_objects(kind, value):
    def obey(request):
        schema = request["output_config"]["format"]["schema"]
        assert schema["type"] == "object" and "oneOf" not in str(schema)
        assert not Draft202012Validator(schema).is_valid({"action": {}})
        said = value if kind is Decision else dict.fromkeys(schema["required"], value)
        Draft202012Validator(schema).validate(said)
        return json.dumps(said)

    async with ScriptedServer(obey) as server:
        agent = Agent(server.anthropic(), output_type=kind)
        result = await agent.run("go", conversation="c")
    assert result.output == (await answer(kind, json.dumps(value))).output
    assert json.loads((await agent.history("c"))[-1].text) == value
