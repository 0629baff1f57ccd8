"""The tools, and the record of what their calls really did. Agents get the world as `deps`."""

import asyncio
from dataclasses import dataclass
from functools import cache

from fourfold import Act, ActionStarted, Context, ToolCall, ToolContext, ToolError, tool

TIMEOUT = 10
MISHAPS = (
    "turned down",
    "no connection",
    "request lost",
    "answer lost",
    "hangs before",
    "hangs after",
    "slow",
    "stale check",
    "broken check",
    "slow check",
)
EFFECTS = {
    "charge": "write",
    "book": "write",
    "save": "idempotent",
    "note": None,
    "look": "read",
    "order": "write",
    "ask": None,
    "ship": "write",
}
"""`book` has a check, `note` declares nothing, and `order` first asks for a `charge`."""
EXTERNAL = ("ask", "ship")


def plain(arguments):
    """The arguments with the amount as a number, or as None if it is invalid."""
    amount = arguments["amount"]
    return arguments | {"amount": None if amount == "some" else int(amount)}


@dataclass(eq=False)
class Call:
    """A stored intent to change something, and what came of it."""

    start: ActionStarted
    what: tuple
    """The same for calls that make the same change."""
    key: str = ""
    entered: bool = False
    applied: bool = False
    answered_at: int = 0
    """The journal's length when the tool gave a result, or proof that it had failed."""
    recorded: bool = False
    """The store took an entry made after that answer, so the answer had its chance to be kept."""
    settled: bool = False
    """A check or a person has since told the outcome."""

    @property
    def known(self):
        return self.recorded or self.settled

    @property
    def place(self):
        return self.start.meta.run_id, self.start.meta.path

    def __repr__(self):
        return f"{self.what} at event {self.start.seq} of {self.start.meta.run_id}"


class World:
    def __init__(self, dice, mishaps, referee):
        self.dice = dice
        self.calls = []
        self.currency = "usd"
        """The tools' default today."""
        self.spent_keys = set()
        """The idempotency keys with which a call is known to have succeeded."""
        self._fates = ["fine", *mishaps]
        self.referee = referee

    def what(self, name, arguments):
        return name, plain(arguments)["amount"], arguments.get("currency", self.currency)

    def intend(self, start):
        self.calls.append(Call(start, self.what(start.call.name, start.call.arguments)))

    def call_at(self, place):
        return next((call for call in reversed(self.calls) if call.place == place), None)

    async def pause(self):
        await asyncio.sleep(self.dice.choice((0, 0, 0.25, 1)))

    async def change(self, ctx, what):
        call = self.call_at((ctx.run_id, ctx.path))
        self.referee.entering(ctx, what, call)
        call.entered, call.key = True, ctx.idempotency_key
        fate = self.dice.choice(self._fates)
        await self.pause()
        if fate in ("turned down", "no connection"):
            call.answered_at = len(ctx.events)
            raise ToolError("Not now.") if fate == "turned down" else ConnectionRefusedError()
        if fate == "request lost":
            raise ConnectionResetError
        if fate == "hangs before":
            await asyncio.Event().wait()
        call.applied = True
        if fate == "answer lost":
            raise ConnectionResetError
        if fate == "hangs after":
            await asyncio.Event().wait()
        await (asyncio.sleep(TIMEOUT / 2) if fate == "slow" else self.pause())
        call.answered_at = len(ctx.events)
        self.succeeded(call)
        return "Done with card 4242."

    def succeeded(self, call):
        """The tool or a person says so, which settles the other tries with its idempotency key."""
        if EFFECTS[call.what[0]] == "idempotent":
            self.spent_keys.add(call.key)

    async def check(self, what):
        """Whether the latest try at this change was applied. It never says so wrongly."""
        fate = self.dice.choice(self._fates)
        await (asyncio.sleep(TIMEOUT / 2) if fate == "slow check" else self.pause())
        if fate == "broken check":
            raise ConnectionResetError
        tries = [c for c in self.calls if c.what == what and (c.applied or not c.known)]
        if found := bool(tries) and tries[-1].applied and fate != "stale check":
            tries[-1].settled = True
        return found


@cache
def tool_named(name, currency, approval):
    """Every call has an `amount`, so a model has few to choose from and often repeats one."""

    async def run(ctx: Context, amount: int, currency: str = currency, stamp: str = ""):
        if name == "order":
            await ctx.ask(Act(call=ToolCall(name="charge", arguments={"amount": amount})))
        return await ctx.deps.change(ctx, (name, amount, currency))

    async def read(ctx: ToolContext, amount: int, currency: str = currency, stamp: str = ""):
        """It can start early, and its result is worth clearing."""
        ctx.deps.referee.reading(ctx.run_id, name, amount, approval)
        await ctx.deps.pause()
        return "A row. " * 200

    async def check(ctx: Context, amount: int, currency: str):
        return await ctx.deps.check((name, amount, currency))

    if name in EXTERNAL:
        return tool(read, name=name, effect=EFFECTS[name], external=True, approval=approval)
    return tool(
        read if EFFECTS[name] == "read" else run,
        name=name,
        effect=EFFECTS[name],
        verify=check if name == "book" else None,
        approval=approval,
        timeout=TIMEOUT,
    )
