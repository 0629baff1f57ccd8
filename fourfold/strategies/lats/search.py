"""The six operations: select, expand, evaluate, simulate, backpropagate, reflect.

The paper samples and scores every child of every node on a path. Here a path takes one sample a
step, and a node gets more only when a step is ruled out or the search comes back to it.
"""

from __future__ import annotations

from collections.abc import AsyncIterator
from contextlib import asynccontextmanager
from functools import partial

from fourfold.history import History
from fourfold.messages import Appraise, Reflect, Thought, Verify
from fourfold.runtime.boundary.stops import Stop
from fourfold.runtime.context import Context
from fourfold.runtime.turns.think_act import act, think
from fourfold.state.wording import describe_call
from fourfold.strategies.lats.feedback import Lessons, Scores, work_on
from fourfold.strategies.lats.settings import Settings
from fourfold.strategies.lats.tree import DEAD_END, Node, backpropagate, select
from fourfold.strategies.lats.world import Restore, Snapshot
from fourfold.support.values import canonical


class Search:
    def __init__(self, settings: Settings, ctx: Context, state: str) -> None:
        self._settings = settings
        self._ctx = ctx
        self._lessons = Lessons(patience=settings.children)
        self._scores = Scores(pay=settings.model_weight > 0)
        self._root = Node(0, None, ctx.history.fork(), action="(start)", state=state)
        self.nodes = [self._root]

    async def run(self) -> None:
        for left in reversed(range(self._settings.rollouts)):
            leaf = await self._simulate(await self._select())
            backpropagate(leaf, leaf.value if leaf.answer is not None else 0)
            if leaf.passed:
                return
            self._scores.review(failed=leaf)
            if left and leaf.parent:
                await self._reflect(leaf)

    async def _select(self) -> Node:
        while (node := select(self._root, self._settings.exploration)).untried:
            await self._evaluate(node, self._ctx)
            if not node.closed:
                break
        return node

    async def _simulate(self, node: Node) -> Node:
        """Go on until the path ends."""
        while node.answer is None and not node.problem and len(node.path()) <= self._settings.depth:
            with self._ctx.branch(f"expand node {node.id}") as ctx:
                child = await self._expand(node, ctx)
            if child is None:
                break
            node = child
        return node

    async def _expand(self, parent: Node, ctx: Context) -> Node | None:
        """The first child that is worth going on with, or else the best one."""
        parent.chances = max(0, parent.chances - 1)
        width, found = self._settings.children, list[Node]()
        # The first step is sampled in full, so that the search begins where the samples agree.
        at_once = width if len(self.nodes) == 1 else 1
        for _ in range(width // at_once if self._scores.apply_below(parent) else 1):
            children = await self._sample(parent, at_once, ctx)
            for child in sorted(children, key=lambda child: -child.value):
                if child.untried:
                    await self._evaluate(child, ctx)
                if child.passed or not child.closed:
                    return child
            found += children
            if any(child.answer is not None and child.samples > 1 for child in children):
                break  # It stands by its wrong answer.
        return max(found, key=lambda child: child.value, default=None)

    async def _sample(self, parent: Node, count: int, ctx: Context) -> list[Node]:
        """Answers are verified straight away: one that passes makes the rest needless."""
        history, advice = self._lessons.added_to(parent)
        samples = await ctx.gather([partial(_think, history)] * count)
        children = [self._child(parent, *s, advice) for s in samples if not isinstance(s, Stop)]
        children = list(dict.fromkeys(children))
        answers = [n for n in children if n.answer is not None and n.passed is None]
        if self._settings.snapshot:  # They share one world.
            for node in answers:
                await self._verify(node, ctx)
        else:
            await ctx.gather([partial(self._verify, node) for node in answers])
        if solved := [node for node in answers if node.passed]:
            return solved
        if stop := next((s for s in samples if isinstance(s, Stop) and s.final), None):
            raise stop
        for node in answers:
            self._lessons.note(node)
        return children

    def _child(
        self, parent: Node, thought: Thought, grown: History, advice: frozenset[str]
    ) -> Node:
        """A new node, or the one that this sample repeats."""
        said = [(call.name, call.arguments) for call in thought.calls] or thought.text.strip()
        key = canonical([said, grown.heard])
        self._lessons.count(is_repeat=key in parent.children)
        if child := parent.children.get(key):
            child.samples += 1
        else:
            child = parent.children[key] = Node(len(self.nodes), parent, grown)
            child.action = "; ".join(map(describe_call, thought.calls)) or thought.text
            child.untried, child.state, child.advice = thought.calls, parent.state, advice
            # A path gets one retry from each of its steps. The retries get none of their own.
            child.chances = int(parent is self._root or parent.chances > 0)
            self.nodes.append(child)
        if not thought.calls:  # After an answer, a retry goes back a step.
            child.answer, parent.chances = thought.text, 0
            child.close()
        elif not (child.problem or (self._scores.apply_below(parent) and child.is_ruled_out)):
            child.chances, child.closed = child.chances + 1, False
            self._estimate(child)
        return child

    def _estimate(self, node: Node) -> None:
        weight, agreed = self._settings.model_weight, min(1, node.samples / self._settings.children)
        if node.visits == 1:
            node.value = weight * node.score + (1 - weight) * agreed

    async def _evaluate(self, node: Node, outer: Context) -> None:
        """Make a step's calls, and score what came of them for as long as scores pay."""
        calls, node.untried = node.untried, ()
        async with self._at(node, outer) as ctx:
            try:
                observations = await act(ctx, node.history, calls)
            except Stop as stop:
                if stop.final:
                    raise
                node.problem, node.value = stop.detail, 0
                node.close()
                return
            node.observation = "; ".join(seen.text[:500] for seen in observations)
            if self._settings.snapshot:
                node.state = await ctx.ask(Snapshot())
            if self._scores.apply_below(node):
                work, lessons = work_on(node, ctx), self._lessons.shown()
                verdict = await ctx.ask(Appraise(task=ctx.task, trajectory=work, lessons=lessons))
                node.score = self._scores.add(verdict)
                self._estimate(node)
                if node.score < DEAD_END:
                    node.close()

    async def _verify(self, node: Node, outer: Context) -> None:
        async with self._at(node, outer) as ctx:
            answer, work = node.answer or "", work_on(node, ctx)
            verdict = await ctx.ask(Verify(task=ctx.task, answer=answer, trajectory=work))
        node.passed, node.problem = verdict.passed, verdict.reason
        node.value = 1 if verdict.passed else verdict.score or 0

    async def _reflect(self, node: Node) -> None:
        if node.answer is None:
            self._lessons.note(node)
        if problem := self._lessons.worth_asking_about(node):
            ctx = self._ctx
            request = Reflect(task=ctx.task, trajectory=work_on(node, ctx), problem=problem)
            self._lessons.learn(node, (await ctx.ask(request)).text)

    @asynccontextmanager
    async def _at(self, node: Node, outer: Context) -> AsyncIterator[Context]:
        """A branch in which the world is as this node has it."""
        with outer.branch(f"node {node.id}", quiet=True, anew=True, rehearsal=True) as ctx:
            if self._settings.snapshot:
                await ctx.ask(Restore(state=node.state))
            yield ctx


async def _think(history: History, ctx: Context) -> tuple[Thought, History] | Stop:
    """A stop is returned, so that the siblings which the budget still covered are not lost."""
    grown = history.fork()
    try:
        return await think(ctx, grown), grown
    except Stop as stop:
        return stop
