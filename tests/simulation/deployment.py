"""The agents under test: their models, strategies and settings."""

import json
from dataclasses import dataclass
from functools import partial

from fourfold import Act, Agent, Executor, Limits, Planner, Reflector, Verifier
from fourfold.strategies import (
    LATS,
    Auto,
    Call,
    Flow,
    PlanExecute,
    Prompt,
    ReAct,
    Reflexion,
)
from fourfold.testing import ScriptedModel, call
from simulation.interceptors import INTERCEPTORS
from simulation.world import tool_named

HELPER = "helper"
LIMITS = {
    "roomy": Limits(steps=20),
    "few steps": Limits(steps=3),
    "few calls": Limits(steps=12, tool_calls=3),
    "narrow": Limits(steps=12, concurrency=1, calls_per_turn=2),
    "brief": Limits(steps=12, seconds=4.9),
}


@dataclass(frozen=True)
class Setup:
    """One agent, as a version of the code builds it."""

    strategy: str
    tools: tuple[str, ...]
    approvals: frozenset[str]
    interceptors: tuple[str, ...]
    limits: str
    instructions: str = "Be brief."
    removed: frozenset[str] = frozenset()


def build(setup, world, *, helper=None, **settings):
    """With a `helper`, the agent has a sub-agent of that setup, and they share their tools."""
    mind = Mind(world, [*setup.tools, *[HELPER] * bool(helper)])
    approvals = () if setup.strategy == "lats" else setup.approvals
    tools = [
        tool_named(name, world.currency, name in approvals and name != "note")
        for name in dict.fromkeys((*setup.tools, *["charge"] * ("order" in setup.tools)))
        if name not in setup.removed
    ]
    if helper:
        tools.append(build(helper, world, name=HELPER).as_tool())
    roles = [
        Planner(model=mind.model(mind.think_or_plan)),
        Executor(model=mind.model(mind.think)),
        Verifier(model=mind.model(mind.judge)),
        Reflector(model=mind.model(lambda _: "Try again.")),
    ]
    return Agent(
        mind.model(mind.think),
        instructions=setup.instructions,
        tools=tools,
        strategy=STRATEGIES[setup.strategy](mind.names),
        actors=[*roles, *[INTERCEPTORS[name] for name in setup.interceptors]],
        limits=LIMITS[setup.limits],
        **settings,
    )


class Mind:
    """Says random things. Each role has a model of its own, so no prompt is read."""

    def __init__(self, world, names):
        self._world, self._dice, self.names = world, world.dice, names

    def model(self, speak):
        async def turn(request):
            await self._world.pause()
            return speak(request)

        return ScriptedModel(turn, record=False)

    def think(self, request):
        if not request.use_tools or self._dice.random() < 0.4:
            return "Done."
        return [self._call() for _ in range(self._dice.choice((1, 1, 2, 3)))]

    def think_or_plan(self, request):
        if request.schema is None:
            return self.think(request)
        steps, dice = [], self._dice
        for _ in range(dice.randint(1, 3)):
            made = self._call() if dice.random() < 0.7 else call("See to it")
            steps.append(
                {
                    "step_id": f"s{dice.getrandbits(32)}",
                    "action": made.name,
                    "params": made.arguments,
                    "dependencies": [s["step_id"] for s in steps if dice.random() < 0.3],
                }
            )
        return json.dumps({"steps": steps})

    def judge(self, request):
        return json.dumps({"passed": self._dice.random() < 0.4, "score": 0.5, "reason": ""})

    def _call(self):
        dice = self._dice
        if (name := dice.choice(self.names)) == HELPER:
            return call(HELPER, task="Help")
        spelling = dice.choice(({}, {}, {}, {"currency": "usd"}, {"currency": "eur"}))
        return call(name, amount=dice.choice((1, 1, 1, 1, "1", 1.0, 2, 2, "some")), **spelling)


def _arguments(name):
    return {"task": "Help"} if name == HELPER else {"amount": 1}


def flow(names):
    steps = [Call(name, _arguments(name), name=f"s{n}") for n, name in enumerate(names * 2)]
    return Flow(steps[0], Prompt("Go on?"), *steps[1:])


def branches(names):
    """A user's own: fixed calls race an agent, and then two more agents work at once."""

    async def attempt(ctx):
        with await ctx.attempt("a try") as own:
            return await ReAct()(own)

    async def ask(name, ctx):
        return await ctx.ask(Act(call=call(name, **_arguments(name))))

    async def race(ctx):
        async with ctx.concurrently() as group:
            group.start("agent", attempt)
            for number, name in enumerate((names[0], *names)):
                group.start(number, partial(ask, name))
            while group:
                await group.next()
        return " ".join(await ctx.gather([attempt, attempt]))

    return race


async def _nothing():
    """The world is a record of calls, which no search takes back."""


STRATEGIES = {
    "react": lambda _: ReAct(),
    "react-replan": lambda _: ReAct(replan=True),
    "plan-execute": lambda _: PlanExecute(),
    "plan-reflect": lambda _: PlanExecute(reflect_each_step=True),
    "reflexion": lambda _: Reflexion(),
    "reflexion-plan": lambda _: Reflexion(PlanExecute()),
    "auto": lambda _: Auto(),
    "flow": flow,
    "branches": branches,
    "lats": lambda _: LATS(children=2, rollouts=2, depth=2, snapshot=_nothing, restore=_nothing),
}
