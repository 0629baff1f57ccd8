"""The search tree: selection and backpropagation. No I/O."""

from __future__ import annotations

import math
from dataclasses import dataclass, field

from fourfold.history import History, ToolCall
from fourfold.messages import SearchTree, TreeNode
from fourfold.support.values import shorten

DEAD_END = 0.15
"""A score below this rules a step out. A higher bar lets noise cut good paths."""


@dataclass(eq=False)
class Node:
    id: int
    parent: Node | None
    history: History
    action: str = ""
    untried: tuple[ToolCall, ...] = ()
    """Its calls, until a rollout comes here and makes them."""
    observation: str = ""
    answer: str | None = None
    passed: bool | None = None
    problem: str = ""
    score: float = 0.5
    """The value function's, if it was asked."""
    value: float = 0
    visits: int = 1
    samples: int = 1
    chances: int = 0
    """How many more times it may be expanded."""
    closed: bool = False
    """Nothing is left to explore below it."""
    state: str = ""
    """The snapshot of the world after its action."""
    advice: frozenset[str] = frozenset()
    """What its history already says of failed attempts."""
    children: dict[str, Node] = field(default_factory=dict)
    """By what was sampled, so that duplicates merge."""

    def path(self) -> list[Node]:
        """From the root to this node."""
        return [*self.parent.path(), self] if self.parent else [self]

    def open_children(self) -> list[Node]:
        return [child for child in self.children.values() if not child.closed]

    def close(self) -> None:
        self.closed, self.chances = True, 0

    @property
    def is_ruled_out(self) -> bool:
        """The value function took it, or a step before it, for a dead end."""
        return any(node.score < DEAD_END for node in self.path())


def uct(node: Node, parent: Node, exploration: float) -> float:
    return node.value + exploration * math.sqrt(math.log(parent.visits) / node.visits)


def select(root: Node, exploration: float) -> Node:
    """Follow UCT to a node with no open child, which may be the root. Of equals, the latest."""
    node = root
    while children := node.open_children():
        scores = {child: uct(child, node, exploration) for child in reversed(children)}
        node = max(scores, key=scores.__getitem__)
    return node


def backpropagate(leaf: Node, reward: float) -> None:
    """Keep a running mean of the reward along the path, and close what is used up."""
    leaf.close()
    for node in reversed(leaf.path()):
        node.visits += 1
        node.value += (reward - node.value) / node.visits
        node.closed = not (node.chances or node.open_children())


def best(nodes: list[Node]) -> Node:
    """A verified answer; else the best answer; else the most promising work."""
    tried = [node for node in nodes if not node.untried]
    return max(tried, key=lambda n: (bool(n.passed), n.answer is not None, bool(n.parent), n.value))


def as_event(nodes: list[Node], chosen: Node) -> SearchTree:
    shown = [
        TreeNode(
            id=node.id,
            parent=node.parent.id if node.parent else None,
            action=shorten(node.action, 500),
            observation=shorten(node.observation or node.problem, 500),
            value=node.value,
            visits=node.visits,
            samples=node.samples,
            passed=node.passed,
        )
        for node in nodes
    ]
    return SearchTree(nodes=tuple(shown), chosen=tuple(node.id for node in chosen.path()))
