"""What a user's strict mypy sees. `make lint` checks this file, and nothing runs it. Each
`type: ignore` is a mistake that mypy must find, since it reports an unused one."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any, Literal, assert_type

from fastapi import Request

from fourfold import Agent, Approval, Limits, PartialOutput, Refused, Result, Verifier
from fourfold.fleet import Fleet, Handle
from fourfold.models import Model, OpenAIResponsesModel
from fourfold.service import User, create_app
from fourfold.strategies import Auto, by_cues
from fourfold.tools import Tool, ToolContext, tool


@dataclass
class Customer:
    plan: str


def rewrite(text: str) -> str:
    return text


async def refuse(text: str, ctx: ToolContext[Customer]) -> None:
    assert_type(ctx.deps, Customer)
    raise Refused("no")


async def instructions(customer: Customer) -> str:
    return customer.plan


def is_sorted(numbers: list[int], ctx: ToolContext[Customer]) -> tuple[bool, str]:
    return numbers == sorted(numbers), "Sort them."


@tool(external=True)
def ask(question: str) -> str:
    raise NotImplementedError


model: Model = OpenAIResponsesModel("m", base_url="http://localhost", api_key="k", retries=1)
agent = Agent(
    model,
    output_type=list[int],
    deps_type=Customer,
    instructions=instructions,
    input_guardrails=[rewrite, refuse],
    output_guardrails=[rewrite],
    actors=[Verifier(check=is_sorted, retries=1)],
    strategy=Auto(choose=by_cues),
)
ana = Customer("free")
assert_type(agent, Agent[list[int], Customer])
assert_type(ask, Tool)
assert_type(tool(rewrite, approval=True, approver="owner"), Tool)
assert_type(agent.as_handoff(description="Sorting."), Tool)
assert_type(Agent("m").run_sync("Go").value, str)
Agent("m", deps_type=Customer, instructions=lambda customer: assert_type(customer.plan, str))

result = agent.run_sync("Go", deps=ana, model="groq:m", limits=Limits(), tools=[ask, rewrite])
assert_type(result, Result[list[int]])
assert_type(result.value, list[int])
assert_type(result.output, list[int] | str)
assert_type(result.agent, str)
assert_type(result.unheard, Sequence[str])
assert_type(result.approvals, list[Approval])
assert_type(result.approvals[0].kind, Literal["approval", "unknown_outcome", "external"])


async def runs() -> None:
    assert_type(await agent.run("Go", deps=ana, model=model, tools=[]), Result[list[int]])
    assert_type(await agent.start("Go", deps=ana, limits=Limits(steps=1)), str)
    assert_type((await agent.resume("r", deps=ana, limits=Limits())).value, list[int])
    async with agent.stream("Go", deps=ana, model=model) as stream:
        async for event in stream:
            if isinstance(event, PartialOutput):
                assert_type(event.value, Any)
    assert_type(stream.result.value, list[int])


async def people() -> None:
    await agent.approve("r", "a", arguments={"amount": 1}, by="ann")
    await agent.deny("r", "a", reason="No.", by="ann")
    await agent.settle("r", "a", happened=True, by="ann")
    await agent.answer("r", "a", {"size": "XL"}, by="ann")
    await agent.send("r", "Hi", message_id="m", deps=ana)


async def on_a_fleet() -> None:
    handle = await Fleet().agent(agent).submit("Go", model="groq:m")
    assert_type(handle, Handle[list[int]])
    assert_type((await handle.result()).value, list[int])
    await handle.approve("a", arguments={"amount": 1}, by="ann")
    await handle.answer("a", "XL")
    await handle.send("Hi")


async def authenticate(request: Request) -> User | None:
    return User("kim", role="approver")


create_app(agents=[agent], authenticate=authenticate)


async def mistakes() -> None:
    Agent("m", output_guardrails=[len])  # type: ignore[list-item]
    Agent("m", deps_type=int, instructions=instructions)  # type: ignore[arg-type]
    agent.run_sync("Go", deps="ana")  # type: ignore[arg-type]
    await agent.run("Go", limits=10)  # type: ignore[arg-type]
    await agent.run("Go", tool=[ask])  # type: ignore[call-arg]
    await agent.approve("r", "a", arguments=[1])  # type: ignore[arg-type]
    await agent.send("r", "Hi", deps="ana")  # type: ignore[arg-type]
    result.output.append(1)  # type: ignore[union-attr]
    tool(rewrite, approver="anyone")  # type: ignore[call-overload]
    User("kim", role="boss")  # type: ignore[arg-type]
    Verifier(retries="twice")  # type: ignore[arg-type]
    Auto(choose="cues")  # type: ignore[arg-type]
