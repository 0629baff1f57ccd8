"""The jobs: what the user says, what the model does in reply, and what the tools return."""

from __future__ import annotations

import asyncio
import random
from collections.abc import Awaitable, Callable
from dataclasses import dataclass, field

VERBS = ("get", "list", "find", "count", "check", "inspect")
THINGS = """
    invoice order customer shipment refund ticket coupon warehouse supplier contract payment review
    device licence meeting document project employee expense campaign lead account alert incident
    release branch cluster bucket dashboard report survey webinar vehicle route parcel tariff
""".split()  # noqa: SIM905
FILLER = """
    the a record value field status entry item result when each with from for into given is
""".split()  # noqa: SIM905


def prose(rng: random.Random, characters: int) -> str:
    return " ".join(rng.choices(FILLER, k=characters // 3))[:characters]


@dataclass
class Job:
    instructions: str
    tools: dict[str, str]
    """Name -> description. Every tool only reads."""
    turns: list[list[list[tuple[str, str]]]]
    """For each user message, the model's rounds; for each round, its calls as (tool, key)."""
    result_size: int
    seconds: dict[str, float] = field(default_factory=dict)
    """How long the call with each key takes. A job that has these is played in real time."""

    def function(self, name: str) -> Callable[..., Awaitable[str]]:
        async def call(key: str, reason: str = "") -> str:
            await asyncio.sleep(self.seconds.get(key, 0))
            return f"<{name} {key}> {prose(random.Random(key), self.result_size)}"

        call.__name__ = call.__qualname__ = name
        call.__doc__ = self.tools[name]
        return call


def make(name: str, seed: int) -> Job:
    rng = random.Random(f"{name}{seed}")
    keys = (f"K{seed}-{n}" for n in range(10**6))

    def catalogue(count: int) -> dict[str, str]:
        pairs = rng.sample([(verb, thing) for verb in VERBS for thing in THINGS], count)
        return {f"{v}_{t}": f"{v.title()} {t} data by key. {prose(rng, 700)}" for v, t in pairs}

    def rounds(names: list[str], count: int, width: int = 1) -> list[list[tuple[str, str]]]:
        return [[(rng.choice(names), next(keys)) for _ in range(width)] for _ in range(count)]

    if name == "desk":  # A support conversation under a long policy.
        tools = catalogue(14)
        return Job(prose(rng, 6000), tools, [rounds([*tools], 2) for _ in range(6)], 1200)
    if name == "catalogue":  # A few MCP servers' worth of tools, of which a task needs three.
        tools = catalogue(180)
        return Job(prose(rng, 2000), tools, [rounds(rng.sample([*tools], 3), 6)], 1200)
    if name == "long":  # Hours of reading, as in research or a large refactoring.
        tools = catalogue(6)
        return Job(prose(rng, 4000), tools, [rounds([*tools], 400)], 8000)
    if name == "fanout":  # Many look-ups a reply, some of them slow.
        tools = catalogue(6)
        turn = rounds([*tools], 3, width=8)
        seconds = {key: min(5, rng.lognormvariate(0.2, 0.8)) for r in turn for _, key in r}
        return Job(prose(rng, 2000), tools, [turn], 600, seconds)
    raise ValueError(name)


NAMES = ("desk", "catalogue", "long", "fanout")
