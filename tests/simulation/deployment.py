"""The agents under test: their models, strategies and settings."""

import json
from dataclasses import dataclass
from functools import partial

from fourfold import Act, Agent, Executor, Limits, Planner, Reflector, ToolCall, Verifier, tool
from fourfold.history import RELAY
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
from simulation.world import EFFECTS, EXTERNAL, tool_named

FRONT, HEIR, HELPER = "front", "heir", "helper"
LIMITS = {
    "roomy": Limits(steps=20),
    "few steps": Limits(steps=3),
    "few calls": Limits(steps=12, tool_calls=3),
    "narrow": Limits(steps=12, concurrency=1, calls_per_turn=2),
    "brief": Limits(steps=12, seconds=4.9),
    "short memory": Limits(steps=20, context_tokens=900),
}
# So many that the model calls tools by way of the search. A planner's search needs a thread.
CATALOGUE = [tool(lambda: None, name=f"t{n}", description="Idle. " * 250) for n in range(21)]
SEARCHING = ("react", "reflexion", "branches")


@dataclass(frozen=True)
class Setup:
    """One agent, as a version of the code builds it."""

    strategy: str
    tools: tuple[str, ...]
    approvals: frozenset[str]
    interceptors: tuple[str, ...]
    limits: str
    has_catalogue: bool
    instructions: str = "Be brief."
    removed: frozenset[str] = frozenset()


def team(setups, world, store):
    """The front agent. It may have a sub-agent, and an heir that can hand the conversation back."""
    others = [build(HELPER, setups[HELPER], world).as_tool()] if setups[HELPER] else []
    if setups[HEIR] and setups[FRONT].strategy != "lats":
        back = Agent(ScriptedModel(), name=FRONT).as_handoff()
        others.append(build(HEIR, setups[HEIR], world, [*others, back]).as_handoff())
    return build(FRONT, setups[FRONT], world, others, store=store)


def build(agent, setup, world, others=(), **settings):
    """Agents that have a tool of one name share it."""
    catalogue = CATALOGUE if setup.has_catalogue and setup.strategy in SEARCHING else ()
    mind = Mind(agent, world, [*setup.tools, *[other.name for other in others]], bool(catalogue))
    approvals, absent = setup.approvals, setup.removed
    if setup.strategy == "lats":  # A search waits for nobody.
        approvals, absent = (), {*absent, *EXTERNAL}
    tools = [
        tool_named(name, world.currency, name in approvals and name != "note")
        for name in dict.fromkeys((*setup.tools, *["charge"] * ("order" in setup.tools)))
        if name not in absent
    ]
    roles = [
        Planner(model=mind.model(mind.think_or_plan)),
        Executor(model=mind.model(mind.think)),
        Verifier(model=mind.model(mind.judge)),
        Reflector(model=mind.model(lambda _: "Try again.")),
    ]
    return Agent(
        mind.model(mind.think),
        instructions=setup.instructions,
        name=agent,
        tools=[*tools, *others, *catalogue],
        strategy=STRATEGIES[setup.strategy](mind.names),
        actors=[*roles, *[INTERCEPTORS[name] for name in setup.interceptors]],
        limits=LIMITS[setup.limits],
        **settings,
    )


class Mind:
    """Says random things. Each role has a model of its own, so no prompt is read."""

    def __init__(self, agent, world, names, searches):
        self._agent, self._world, self._dice = agent, world, world.dice
        self.names, self._searches = names, searches

    def model(self, speak):
        async def turn(request):
            self._world.referee.dialogue.shown(self._agent, request.history)
            said = speak(request)
            for written in said if isinstance(said, list) else ():
                request.listener.call(written)
            await self._world.pause()
            return said

        return ScriptedModel(turn, record=False)

    def think(self, request):
        if not request.use_tools or self._dice.random() < 0.4:
            return "Done."
        calls = [self._call() for _ in range(self._dice.choice((1, 1, 2, 3)))]
        return [_relayed(made) if self._searches else made for made in calls]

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
        if (name := dice.choice(self.names)) not in EFFECTS:
            return call(name, **_arguments(name))
        spelling = dice.choice(({}, {}, {}, {"currency": "usd"}, {"currency": "eur"}))
        return call(name, amount=dice.choice((1, 1, 1, 1, "1", 1.0, 2, 2, "some")), **spelling)


def _relayed(made):
    return ToolCall(name=RELAY, arguments={"name": made.name, "arguments": made.arguments})


def _arguments(name):
    return {HELPER: {"task": "Help"}, FRONT: {}, HEIR: {}}.get(name, {"amount": 1})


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
