"""What a planner is told that a tool returns."""

import pytest
from pydantic import BaseModel

from fourfold import Agent, Tool, tool
from fourfold.testing import ScriptedModel

SELF = {"$ref": "#/$defs/It"}


class Order(BaseModel):
    id: int
    items: list[str] | None


def orders() -> list[Order]:
    return []


def returning(definition):
    return Tool(name="orders", fn=orders, returns={**SELF, "$defs": {"It": definition}})


@pytest.mark.parametrize(
    ("found", "told"),
    [
        (tool(orders), "[{id: integer, items: [string] | null}]"),
        (returning(SELF), "any"),
        (returning({"properties": {f"f{n}": SELF for n in range(200)}}), "{f0: {f0: {f0: "),
    ],
    ids=["annotation", "ring of references", "type that unfolds into billions of fields"],
)
async def test_the_planner_is_shown_the_shape_of_a_result(found, told):
    model = ScriptedModel('{"steps": [], "answer": "None."}', "None.")
    await Agent(model, tools=[found], strategy="plan-execute").run("Which orders are there?")
    history = model.requests[0].history
    assert f"- orders -> {told}" in "".join([history.system, *(m.text for m in history)])
