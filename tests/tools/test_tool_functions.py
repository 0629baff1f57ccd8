"""Any typed function is a tool. The annotations here are strings, as in much user code."""

from __future__ import annotations

import enum
import functools
import sqlite3
import sys
import typing
from dataclasses import dataclass
from datetime import date
from typing import TYPE_CHECKING, Annotated, Literal

import pytest
from pydantic import AfterValidator, BaseModel, ConfigDict, Field, Strict, StrictInt
from tool_helpers import observe, offered, play
from typing_extensions import TypedDict

from fourfold import Agent, ConfigurationError, Context, Tool, ToolContext, tool
from fourfold.testing import ScriptedModel, call

if TYPE_CHECKING:
    from decimal import Decimal as OnlyForCheckers


def passing(fn):
    @functools.wraps(fn)
    def wrapper(*args, **kwargs):
        return fn(*args, **kwargs)

    return wrapper


def double(n: int) -> int:
    """Double it."""
    return 2 * n


async def double_later(n: int, /) -> int:
    """Double it."""
    return 2 * n


def scale(factor: OnlyForCheckers, n: int, **rest) -> int:
    """Double it."""
    return factor * n


class Doubler:
    """A class that doubles."""

    factor = 2

    async def __call__(self, n: int) -> int:
        """Double it."""
        return self.factor * n

    def plain(self, n: int) -> int:
        """Double it."""
        return self.factor * n

    @tool(effect="read")
    @passing
    async def decorated(self: Doubler, n: int) -> int:
        """Double it."""
        return self.factor * n

    @classmethod
    def of_class(cls, n: int) -> int:
        """Double it."""
        return cls.factor * n


KINDS = {
    "sync": double,
    "async": double_later,
    "wrapped": passing(double_later),
    "cached": functools.cache(double),
    "partial": functools.partial(scale, 2),
    "partial by keyword": functools.partial(scale, factor=2),
    "object": Doubler(),
    "method": Doubler().plain,
    "decorated method": Doubler().decorated,
    "class method": Doubler.of_class,
}


@pytest.mark.parametrize("fn", KINDS.values(), ids=KINDS)
async def test_every_kind_of_callable(fn):
    spec = await offered(fn)
    assert spec.description == "Double it."
    assert spec.parameters["properties"] == {"n": {"type": "integer"}}
    assert (await observe(fn, n=21)).value == 42
    bad = await observe(fn, n="many")
    assert bad.error_type == "invalid_arguments"
    assert "n: Input should be a valid integer" in bad.text


async def test_a_lambda():
    assert (await observe(lambda a, b=1: a + b, a=2)).value == 3


async def test_a_model_cannot_choose_what_a_partial_fixed():
    seen = await observe(KINDS["partial by keyword"], n=1, factor=9)
    assert seen.error_type == "invalid_arguments"


async def test_a_method_and_its_check_are_bound_to_their_own_object():
    class Shelf:
        def __init__(self):
            self.items = []

        def has(self, item: str) -> bool:
            return item in self.items

        @tool(verify=has)
        def put(self, item: str) -> None:
            self.items.append(item)

    first, second = Shelf(), Shelf()
    assert (await observe(first.put, item="a")).verification == "verified"
    assert (first.items, second.items) == (["a"], [])
    with pytest.raises(ConfigurationError, match="from an object"):
        Agent(ScriptedModel(), tools=[Shelf.put])


class Colour(enum.Enum):
    RED = "red"


class Tree(BaseModel):
    model_config = ConfigDict(strict=True)
    planted: date
    children: tuple[Tree, ...] = ()


@dataclass
class Point:
    x: int


class Options(TypedDict):
    mode: Literal["a", "b"]


class OldOptions(typing.TypedDict):
    mode: str


async def test_arguments_arrive_as_their_types_even_strict_ones():
    got = []

    def f(tree: Tree, at: Point, options: Options, colour: Colour, day: Annotated[date, Strict()]):
        got.extend([tree.children[0].planted, at, options, colour, day])

    tree = {"planted": "2020-01-01", "children": [{"planted": "2021-01-01"}]}
    await observe(f, tree=tree, at={"x": 1}, options={"mode": "a"}, colour="red", day="2022-01-01")
    assert got == [date(2021, 1, 1), Point(1), {"mode": "a"}, Colour.RED, date(2022, 1, 1)]


async def test_strict_means_strict_and_unknown_arguments_are_named():
    def f(n: StrictInt): ...

    assert (await observe(f, n="1")).error_type == "invalid_arguments"
    assert "m: Extra inputs" in (await observe(f, n=1, m=2)).text
    assert "n: Field required" in (await observe(f)).text


async def test_field_defaults_and_aliases():
    def f(
        from_: Annotated[str, Field(alias="from")],
        to: str = Field(..., description="Where to"),
        seats: int = Field(1, ge=1),
        stops: list[str] = Field(default_factory=list),  # noqa: B008
    ):
        return [from_, to, seats, stops]

    schema = (await offered(f)).parameters
    assert schema["required"] == ["from", "to"]
    assert schema["properties"]["to"]["description"] == "Where to"
    assert (await observe(f, **{"from": "a", "to": "b"})).value == ["a", "b", 1, []]
    assert (await observe(f, **{"from": "a", "to": "b", "seats": 0})).status == "failed"


async def test_a_default_is_the_object_itself():
    log = []
    await observe(lambda line, log=log: log.append(line), line="x")
    assert log == ["x"]


async def test_parameters_may_have_any_name():
    def f(schema: int, ctx: int, model_config: int, _private: int, field0: int, json: int):
        return [schema, ctx, model_config, _private, field0, json]

    seen = await observe(f, schema=1, ctx=2, model_config=3, _private=4, field0=5, json=6)
    assert seen.value == [1, 2, 3, 4, 5, 6]


async def test_further_keywords_are_typed_too():
    def total(**amounts: int):
        return sum(amounts.values())

    assert (await observe(total, a=1, b="2")).value == 3
    assert (await observe(total, a="x")).error_type == "invalid_arguments"


def by_tool_context(c: ToolContext[OnlyForCheckers]):
    return c.deps


def by_context(*, c: Context[str]):
    return c.deps


def by_optional(c: ToolContext[str] | None = None):
    return c.deps


def with_rest(c: ToolContext, **rest):
    return c.deps


@pytest.mark.parametrize("fn", [by_tool_context, by_context, by_optional, with_rest])
async def test_the_context_carries_deps_and_is_not_the_models_to_set(fn):
    assert (await offered(fn)).parameters["properties"] == {}
    assert (await observe(fn)).text == "DEPS"
    forged = await observe(fn, c={"deps": "FORGED"})
    assert forged.text == "DEPS" if fn is with_rest else forged.error_type == "invalid_arguments"


async def test_a_broken_validator_is_an_observation_also_before_an_approval():
    def f(n): ...

    f.__annotations__["n"] = Annotated[int, AfterValidator(lambda n: {}[n])]
    result, _ = await play([tool(f, approval=True)], call("f", n=1))
    assert result.steps[0].observation.text == "Invalid arguments: KeyError: 1"


@pytest.mark.parametrize(
    "notes",
    [
        "Args:\n    city: Its name,\n        in English.",
        "Parameters\n----------\ncity : str\n    Its name,\n    in English.",
        ":param city: Its name,\n    in English.\n:type city: str",
    ],
    ids=["google", "numpy", "sphinx"],
)
async def test_docstring_styles_lose_nothing(notes):
    def weather(city: str): ...

    ending = "Notes\n-----\nNever guess." if "---" in notes else "Never guess."
    weather.__doc__ = f"The weather.\n\nIn Celsius.\n\n{notes}\n\n{ending}"
    spec = await offered(weather)
    assert spec.description == f"The weather.\n\nIn Celsius.\n\n{ending}"
    assert spec.parameters["properties"]["city"]["description"].startswith("Its name,\nin English.")


def takes_connection(db: sqlite3.Connection): ...
def takes_unknown(n: OnlyForCheckers): ...
def yields():
    yield 1


@pytest.mark.parametrize(
    ("make", "complaint"),
    [
        (lambda: tool(takes_connection), "deps="),
        (lambda: tool(takes_unknown), "OnlyForCheckers"),
        (lambda: tool(yields), "not yield"),
        (lambda: tool("double"), "a tool is a function"),
        (lambda: tool(max), "typed function"),
        (lambda: tool(functools.partial(tool(double), n=1)), r"double\.fn"),
        (lambda: tool(double, effect="reads"), "effect is"),
        (lambda: tool(double, timeout=0), "timeout"),
        (lambda: tool(double, verify="double"), "verify"),
        (lambda: tool(double, verify=lambda result: True), "'result' is not one of them"),
        (lambda: Tool(name="", fn=double), "needs a name"),
        (lambda: Agent(ScriptedModel(), tools=[double, passing(double)]), "two tools"),
    ],
)
def test_mistakes_are_named_when_the_tool_is_made(make, complaint):
    with pytest.raises(ConfigurationError, match=complaint):
        make()


async def test_the_standard_typed_dict_works_or_says_what_to_import():
    def f(options: OldOptions):
        return options["mode"]

    if sys.version_info >= (3, 12):
        assert (await observe(f, options={"mode": "a"})).text == "a"
    else:
        with pytest.raises(ConfigurationError, match=r"JSON\. \(Please use `typing_extensions"):
            tool(f)
