"""A till that counts its charges, and a model that asks for them."""

import asyncio

from fourfold import ToolContext, tool
from fourfold.history import AssistantMessage, ToolResults
from fourfold.testing import ScriptedModel, call

CHARGE, SHIP = call("charge", order="A1"), call("ship")


class Till:
    """Each charge is applied. The first ones then end as `fates` say: "times out" or "hangs"."""

    def __init__(self, *fates):
        self.fates, self.charges, self.keys = list(fates), [], []

    async def charge(self, ctx: ToolContext, order: str) -> str:
        self.charges.append(order)
        self.keys.append(ctx.idempotency_key)
        fate = self.fates.pop(0) if self.fates else None
        if fate == "times out":
            raise TimeoutError("no answer from the bank")
        if fate == "hangs":
            await asyncio.Event().wait()
        return "charged card 4242"

    def tool(self, **options):
        return tool(self.charge, **{"effect": "write"} | options)


@tool(effect="write", approval=True)
async def ship() -> str:
    return "shipped"


def playing(*replies, **options):
    """Gives these replies in every turn of a conversation, and then "done", also on resume."""

    def reply(request):
        place = 0
        for message in request.history:
            if isinstance(message, AssistantMessage):
                place = place + 1 if message.calls else 0
        return replies[place] if place < len(replies) else "done"

    return ScriptedModel(reply, **options)


def results_in(messages):
    return [result.text for m in messages if isinstance(m, ToolResults) for result in m.results]


async def cut_short(agent, when, task="Go", **options):
    """Start the run "r", and stop it as soon as `when()` is true, as a shutdown would."""
    async with agent, asyncio.timeout(60):
        await agent.start(task, run_id="r", **options)
        while not when():  # noqa: ASYNC110
            await asyncio.sleep(0.01)
        await agent.drain(0)


async def approve_all(agent, waiting):
    assert waiting.reason == "approval"
    for approval in waiting.approvals:
        await agent.approve(waiting.run_id, approval.id)
