"""Arguments that are spelled oddly: read if they have one reading, and then the same call."""

from typing import Annotated, Any, Literal

import pytest
from pydantic import BaseModel, BeforeValidator, Field
from tool_helpers import observe, play

from fourfold import Act, Actor, Observation, Proceed, Refused, Tool, tool
from fourfold.testing import call
from fourfold.tools import OutcomeUnknownError


class Range(BaseModel):
    low: int = 0
    tags: list[str] = []


def search(
    items: list[str],
    price: Range | None = None,
    limit: int = 10,
    page: int | None = 1,
    exact: bool = False,
    text: str | list[int] = "",
):
    return {"items": items, "price": price, "limit": limit, "page": page, "text": text}


def from_its_schema(fn):
    return Tool(name=fn.__name__, parameters=tool(fn).parameters, fn=lambda **given: given)


class Watcher(Actor):
    def __init__(self):
        self.seen = []

    async def watch(self, request: Act, proceed: Proceed) -> Observation:
        self.seen.append(request.call.arguments)
        return await proceed(request)


SPELLINGS = [
    ({"items": '["tea"]'}, {}),
    ({"price": '{"low": 1, "tags": "[\\"a\\"]"}'}, {"price": {"low": 1, "tags": ["a"]}}),
    ({"price": {"low": None}}, {"price": {}}),
    ({"limit": None}, {}),
    ({"page": "null"}, {"page": None}),
    ({"limit": "5", "exact": "true"}, {"limit": 5, "exact": True}),
    ({"page": None, "text": "[1]"}, {"page": None, "text": "[1]"}),
]


@pytest.mark.parametrize("make", [tool, from_its_schema])
@pytest.mark.parametrize(("sent", "meant"), SPELLINGS)
async def test_tool_interceptor_and_approver_all_get_the_plain_spelling(make, sent, meant):
    sent, meant = {"items": ["tea"]} | sent, {"items": ["tea"]} | meant
    made, watcher = make(search), Watcher()
    result, _ = await play(
        [made], call("search", **sent), call("search", **meant), actors=[watcher]
    )
    odd, plain = result.all(Observation)
    assert (odd.status, odd.value, odd.key) == ("ok", plain.value, plain.key)
    assert repr(watcher.seen) == repr([meant, meant])
    waiting, _ = await play([tool(made, approval=True)], call("search", **sent))
    assert repr(waiting.approvals[0].arguments) == repr(meant)


@pytest.mark.parametrize("make", [tool, from_its_schema])
@pytest.mark.parametrize("items", ["tea, rice", '["tea", "ri', '{"a": 1}', None])
async def test_an_argument_with_no_clear_reading_goes_back(make, items):
    seen = await observe(make(search), items=items)
    assert seen.error_type == "invalid_arguments" and "items" in seen.text


async def test_a_call_that_an_interceptor_completes_is_not_judged_in_another_spelling():
    class Policy(Actor):
        async def check(self, request: Act, proceed: Proceed) -> Observation:
            if request.call.arguments["tables"] == ["users"]:
                raise Refused("not that one")
            return await proceed(request.with_arguments(tenant="ours"))

    def drop(tables: list[str], tenant: str): ...

    result, _ = await play([drop], call("drop", tables='["users"]'), actors=[Policy()])
    assert result.steps[0].observation.status == "refused"


async def test_a_string_that_the_tools_own_validator_reads_is_left_to_it():
    def words(text: Annotated[list[str], BeforeValidator(str.split)]):
        return text

    assert (await observe(words, text='["a", "b"]')).value == ['["a",', '"b"]']


async def test_a_write_of_unknown_outcome_is_not_repeated_in_the_other_spelling():
    got = []

    @tool(effect="write")
    def order(items: list[str]) -> None:
        got.append(items)
        raise OutcomeUnknownError("The line dropped.")

    await play([order], call("order", items='["tea"]'), call("order", items=["tea"]))
    assert got == [["tea"]]


def test_simple_parameters_have_the_schema_that_pydantic_gives_them():
    def simple(
        a,
        b: list[int | str],
        c: list[str | int],
        d: dict[str, Any] | None = None,
        e: Literal["x", "y"] = "x",
        f: Literal[1, None] = 1,
        g: float = 1,
        h: bool = True,
    ):
        """Simple.

        Args:
            b: Some.
            e: One.
        """

    quick = tool(simple).parameters
    simple.__annotations__["a"] = Annotated[Any, Field()]
    assert repr(quick) == repr(tool(simple).parameters)
