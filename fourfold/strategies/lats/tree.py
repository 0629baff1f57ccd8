"""The search tree: selection and backpropagation. No I/O."""

from __future__ import annotations

import math
from dataclasses import dataclass, field

from fourfold.history import History
from fourfold.messages import SearchTree, TreeNode
from fourfold.support.values import shorten


@dataclass(eq=False)
class Node:
    id: int
    parent: Node | None
    history: History
    action: str = ""
    observation: str = ""
    answer: str | None = None
    passed: bool | None = None
    problem: str = ""
    value: float = 0
    visits: int = 1
    samples: int = 1
    closed: bool = False
    """Nothing is left to explore below it."""
    state: str = ""
    """The snapshot of the world after its action."""
    lessons_seen: int = 0
    children: dict[str, Node] = field(default_factory=dict)
    """By what was sampled, so that duplicates merge."""

    def path(self) -> list[Node]:
        """From the root to this node."""
        return [*self.parent.path(), self] if self.parent else [self]

    def open_children(self) -> list[Node]:
        return [child for child in self.children.values() if not child.closed]


def uct(node: Node, parent: Node, exploration: float) -> float:
    return node.value + exploration * math.sqrt(math.log(parent.visits) / node.visits)


def select(root: Node, exploration: float) -> Node:
    """Follow UCT to a leaf. Once every leaf is closed this gives the root, to sample it again."""
    node = root
    while children := node.open_children():
        scores = [uct(child, node, exploration) for child in children]
        node = children[scores.index(max(scores))]
    return node


def backpropagate(leaf: Node, reward: float) -> None:
    """Keep a running mean of the reward along the path, and close what is used up."""
    for node in reversed(leaf.path()):
        node.visits += 1
        node.value += (reward - node.value) / node.visits
        node.closed = not node.open_children()


def best(nodes: list[Node]) -> Node:
    """A verified answer; else the best answer; else the most promising work."""
    return max(nodes, key=lambda n: (bool(n.passed), n.answer is not None, bool(n.parent), n.value))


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
