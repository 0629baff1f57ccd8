"""The six operations: select, expand, evaluate, simulate, backpropagate, reflect."""

from __future__ import annotations

import asyncio
from collections.abc import Awaitable, Callable, Sequence
from dataclasses import dataclass
from functools import partial
from typing import Any, ClassVar

from fourfold.errors import ConfigurationError
from fourfold.history import History, ToolCall
from fourfold.messages import Appraise, Reflect, Thought, Verify
from fourfold.runtime.boundary.stops import Stop
from fourfold.runtime.context import Context
from fourfold.runtime.turns.compaction import transcript
from fourfold.runtime.turns.think_act import act, think
from fourfold.state.wording import describe_call
from fourfold.strategies.lats.tree import Node, as_event, backpropagate, best, select
from fourfold.strategies.lats.world import Restore, Snapshot, World
from fourfold.strategies.settings import at_least
from fourfold.support.values import canonical
from fourfold.tools import Tool

_LESSONS_SHOWN = 3
TRAJECTORY_CHARS = 16_000


@dataclass(frozen=True, kw_only=True)
class LATS:
    name: ClassVar[str] = "lats"
    verifies: ClassVar[bool] = True
    goes_on: ClassVar[bool] = True
    children: int = 5
    rollouts: int = 50
    depth: int = 7
    exploration: float = 1.0
    """The weight w in UCT."""
    model_weight: float = 0.5
    """A node's value is this much the model's score, and for the rest how often it was sampled."""
    snapshot: Callable[..., Any] | None = None
    """Returns the state of the world as JSON. With `restore`, it admits tools that change it."""
    restore: Callable[..., Any] | None = None

    def __post_init__(self) -> None:
        at_least(self, children=1, rollouts=1, depth=1, exploration=0, model_weight=0)
        if bool(self.snapshot) != bool(self.restore) or self.model_weight > 1:
            raise ConfigurationError(
                "LATS takes snapshot and restore together, and a model_weight from 0 to 1"
            )

    @property
    def actors(self) -> tuple[World, ...]:
        return (World(self.snapshot, self.restore),) if self.snapshot and self.restore else ()

    def check_tools(self, tools: Sequence[Tool]) -> None:
        if names := [
            tool.name for tool in tools if tool.approval or tool.external or tool.hands_to
        ]:
            raise ConfigurationError(
                "LATS tries calls out, so it cannot use tools that need approval, are answered "
                f"from outside or hand off: {', '.join(names)}"
            )
        if not self.snapshot and (names := [t.name for t in tools if t.effect != "read"]):
            raise ConfigurationError(
                f"LATS really runs every call that it samples, and these tools may change things: "
                f'{", ".join(names)}. Declare effect="read" where that is true, or give '
                "LATS(snapshot=, restore=)."
            )

    async def __call__(self, ctx: Context) -> str:
        search = _Search(self, ctx)
        root, stop = search.nodes[0], None
        if self.snapshot:
            root.state = await ctx.ask(Snapshot())
        try:
            await search.run(root)
        except Stop as halt:
            stop = halt
        except asyncio.CancelledError:
            if ctx.out_of_time:  # A cancelled run may be resumed, and needs the world as it is.
                for world in self.actors:
                    await world.restore(Restore(state=root.state), ctx)
                await ctx.publish(as_event(search.nodes, best(search.nodes)))
            raise
        chosen = best(search.nodes)
        if self.snapshot:  # Changes that no verdict vouches for are undone.
            await ctx.ask(Restore(state=(chosen if chosen.passed else root).state))
        await ctx.publish(as_event(search.nodes, chosen))
        if chosen.passed and chosen.answer is not None:
            return chosen.answer
        detail = f"No answer passed verification in {self.rollouts} rollouts."
        stop = stop or Stop("verification", detail, status="failed")
        steps = [f"- {node.action} -> {node.observation}" for node in chosen.path()[1:]]
        stop.output = chosen.answer or "\n".join([stop.detail, *steps])
        raise stop


class _Search:
    def __init__(self, settings: LATS, ctx: Context) -> None:
        self._settings = settings
        self._ctx = ctx
        self._lessons: list[str] = []
        self.nodes = [Node(0, None, ctx.history.fork(), action="(start)")]

    async def run(self, root: Node) -> None:
        settings = self._settings
        for _ in range(settings.rollouts):
            node = select(root, settings.exploration)
            # Simulate: follow the most valuable child until the path ends.
            while node.answer is None and len(node.path()) <= settings.depth:
                children = await self._expand(node)
                if solved := next((child for child in children if child.passed), None):
                    backpropagate(solved, 1)
                    return
                if not children:
                    break
                node = max(children, key=lambda child: (not child.closed, child.value))
                if node.closed:
                    break
            backpropagate(node, node.value if node.answer is not None else 0)
            if node is not root:
                await self._reflect(node)

    async def _expand(self, parent: Node) -> list[Node]:
        """Sample children at once, merge the duplicates, and evaluate those that are new."""
        history = parent.history
        if lessons := self._lessons[parent.lessons_seen :][-_LESSONS_SHOWN:]:
            history = history.fork("Lessons from failed attempts:\n" + "\n".join(lessons))
        with self._ctx.branch(f"expand node {parent.id}") as ctx:
            samples = await ctx.gather([partial(_sample, history)] * self._settings.children)
            new: dict[Node, tuple[ToolCall, ...]] = {}
            for thought, grown in (sample for sample in samples if not isinstance(sample, Stop)):
                key = canonical(
                    [(c.name, c.arguments) for c in thought.calls] or thought.text.strip()
                )
                if key in parent.children:
                    parent.children[key].samples += 1
                    continue
                child = parent.children[key] = Node(len(self.nodes), parent, grown)
                child.state, child.lessons_seen = parent.state, len(self._lessons)
                child.action = "; ".join(map(describe_call, thought.calls)) or thought.text
                if not thought.calls:
                    child.answer, child.closed = thought.text, True
                self.nodes.append(child)
                new[child] = thought.calls
            # Answers first: one that passes makes the rest needless.
            await self._each(ctx, {n: self._judge for n, calls in new.items() if not calls})
            if not any(child.passed for child in new):
                if stop := next((s for s in samples if isinstance(s, Stop) and s.final), None):
                    raise stop
                await self._each(ctx, {n: partial(self._try, c) for n, c in new.items() if c})
        return list(new)

    async def _each(
        self, ctx: Context, jobs: dict[Node, Callable[[Node, Context], Awaitable[None]]]
    ) -> None:
        async def visit(node: Node, at: Context) -> None:
            with at.branch(f"node {node.id}", quiet=True, anew=True, rehearsal=True) as scope:
                if self._settings.snapshot:
                    await scope.ask(Restore(state=node.state))
                await jobs[node](node, scope)

        if not self._settings.snapshot:
            await ctx.gather([partial(visit, node) for node in jobs])
            return
        for node in jobs:  # They share one world.
            await visit(node, ctx)

    async def _judge(self, node: Node, ctx: Context) -> None:
        work = transcript(node.history, TRAJECTORY_CHARS)
        verdict = await ctx.ask(Verify(task=ctx.task, answer=node.answer or "", trajectory=work))
        node.passed, node.problem = verdict.passed, verdict.reason
        node.value = 1 if verdict.passed else verdict.score or 0

    async def _try(self, calls: tuple[ToolCall, ...], node: Node, ctx: Context) -> None:
        settings = self._settings
        try:
            observations = await act(ctx, node.history, calls)
        except Stop as stop:
            if stop.final:
                raise
            node.closed, node.problem = True, stop.detail
            return
        node.observation = "; ".join(seen.text[:500] for seen in observations)
        if settings.snapshot:
            node.state = await ctx.ask(Snapshot())
        work = transcript(node.history, TRAJECTORY_CHARS)
        lessons = tuple(self._lessons[-_LESSONS_SHOWN:])
        verdict = await ctx.ask(Appraise(task=ctx.task, trajectory=work, lessons=lessons))
        score = float(verdict.passed) if verdict.score is None else verdict.score
        consistency = node.samples / settings.children
        node.value = settings.model_weight * score + (1 - settings.model_weight) * consistency

    async def _reflect(self, node: Node) -> None:
        failed = "The answer was wrong." if node.answer else "This path led to no answer."
        work = transcript(node.history, TRAJECTORY_CHARS)
        request = Reflect(task=self._ctx.task, trajectory=work, problem=node.problem or failed)
        lesson = await self._ctx.ask(request)
        self._lessons.append(
            f"- {' > '.join(n.action[:200] for n in node.path()[1:])}: {lesson.text}"
        )


async def _sample(history: History, ctx: Context) -> tuple[Thought, History] | Stop:
    """A stop is returned, so that the siblings which the budget still covered are not lost."""
    grown = history.fork()
    try:
        return await think(ctx, grown), grown
    except Stop as stop:
        return stop
