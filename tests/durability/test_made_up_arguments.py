"""What validation makes up, such as an id or today's date, does not make a call a new one."""

from collections.abc import Iterable
from dataclasses import dataclass, field
from datetime import date
from uuid import uuid4

import pytest
from pydantic import BaseModel, Field, model_validator
from support import observations
from till import Till, cut_short, playing

from fourfold import Agent, ToolContext, tool
from fourfold.testing import call


@dataclass
class Plain:
    amount: float
    id: str = field(default_factory=lambda: uuid4().hex)


class ByFactory(BaseModel):
    amount: float
    id: str = Field(default_factory=lambda: uuid4().hex)
    on: date = Field(default_factory=lambda: date(2030, 1, 2))


class ByValidator(BaseModel):
    amount: float
    id: str | None = None

    @model_validator(mode="after")
    def number_it(self):
        self.id = self.id or uuid4().hex
        return self


class Nested(BaseModel):
    amount: float
    labels: dict = Field(default_factory=lambda: {"trace": uuid4().hex})


every_kind = pytest.mark.parametrize("kind", [Plain, ByFactory, ByValidator, Nested])
PAY = call("pay", payment={"amount": 25})


def paying(till, kind, **options):
    async def pay(ctx: ToolContext, payment: kind):
        return await till.charge(ctx, payment)

    return tool(pay, effect="write", **options)


@every_kind
async def test_a_repeat_is_refused_and_another_amount_is_not(kind):
    till = Till("times out")
    billing = Agent(playing(PAY), name="billing", tools=[paying(till, kind)]).as_tool()
    again = [call("pay", payment={"amount": amount}) for amount in (25.0, 26)]
    agent = Agent(playing(call("billing", task="Pay"), *again), tools=[paying(till, kind), billing])
    await agent.run("Pay")
    assert [payment.amount for payment in till.charges] == [25, 26]


@every_kind
async def test_an_interrupted_call_is_found_again(kind):
    till = Till("hangs")
    agent = Agent(playing(PAY), tools=[paying(till, kind)])
    await cut_short(agent, lambda: till.charges)
    assert (await agent.resume("r")).reason == "unknown_outcome"


@every_kind
async def test_a_check_gets_what_the_tool_got(kind):
    till = Till()
    pay = paying(till, kind, verify=lambda payment: payment in till.charges)
    (write,) = (await Agent(playing(PAY), tools=[pay]).run("Pay")).writes
    assert write.verification == "verified"


@pytest.mark.parametrize(("day", "status"), [("2030-01-02", "refused"), ("2030-01-03", "ok")])
async def test_a_factorys_value_may_be_given_or_left_out(day, status):
    dated = call("pay", payment={"amount": 25, "on": day})
    agent = Agent(playing(PAY, dated), tools=[paying(Till("times out"), ByFactory)])
    assert [seen.status for seen in observations(await agent.run("Pay"))] == ["unknown", status]


async def test_lazy_arguments_are_told_apart():
    calls = [call("pay", payment=[order]) for order in ("A1", "A1", "B2")]
    agent = Agent(playing(*calls), tools=[paying(Till("times out"), Iterable[str])])
    statuses = [seen.status for seen in observations(await agent.run("Pay"))]
    assert statuses == ["unknown", "refused", "ok"]
