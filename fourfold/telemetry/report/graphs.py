"""Where the boxes of a plan or a search tree go. Units are columns and rows."""

from __future__ import annotations

from collections import defaultdict
from dataclasses import dataclass, field
from graphlib import TopologicalSorter

from fourfold.messages import SearchTree, TreeNode
from fourfold.state.result import Plan
from fourfold.telemetry.report.lines import count, step_text


@dataclass
class Box:
    column: int
    row: int
    name: str
    text: str
    note: str
    status: str
    after: list[Box]
    chosen: bool = False


@dataclass
class Graph:
    boxes: list[Box] = field(default_factory=list)
    headings: dict[int, str] = field(default_factory=dict)
    """By the column where each begins."""

    @property
    def columns(self) -> int:
        return max((box.column + 1 for box in self.boxes), default=0)

    @property
    def rows(self) -> int:
        return max((box.row + 1 for box in self.boxes), default=0)


def plan_graph(plan: Plan, in_flight: str) -> Graph:
    """A step stands to the right of what it needs, and a revision to the right of the last."""
    graph, heights = Graph(), defaultdict[int, int](int)
    placed: dict[str, Box] = {}
    for revision in sorted({planned.revision for planned in plan.steps}):
        steps = {p.step.step_id: p for p in plan.steps if p.revision == revision}
        first = graph.columns
        graph.headings[first] = f"Plan {revision + 1}" + " (revised)" * bool(revision)
        order = TopologicalSorter({name: p.step.dependencies for name, p in steps.items()})
        for name in filter(steps.__contains__, order.static_order()):
            planned = steps[name]
            after = [placed[need] for need in planned.step.dependencies if need in placed]
            column = max([first, *(box.column + 1 for box in after)])
            # Its row is free in every column that its arrows cross, so none runs through a box.
            crossed = range(min((box.column + 1 for box in after), default=column), column + 1)
            row = max(heights[at] for at in crossed)
            heights |= dict.fromkeys(crossed, row + 1)
            status = in_flight if planned.status == "running" else planned.status
            text = step_text(planned.step)
            placed[name] = Box(column, row, name, text, planned.output, status, after)
            graph.boxes.append(placed[name])
    return graph


def search_graph(tree: SearchTree) -> Graph:
    """Each leaf has a row, and a parent stands level with its first child."""
    children: dict[int | None, list[TreeNode]] = defaultdict(list)
    for node in tree.nodes:
        children[node.parent].append(node)
    graph, row = Graph(), 0
    todo: list[tuple[TreeNode, list[Box]]] = [(node, []) for node in children[None]]
    while todo:
        node, after = todo.pop()
        column, chosen = after[0].column + 1 if after else 0, node.id in tree.chosen
        note = f"value {node.value:.2f} · {count(node.visits, 'visit')}"
        status = {True: "passed", False: "failed", None: ""}[node.passed]
        box = Box(column, row, f"node {node.id}", node.action, note, status, after, chosen)
        graph.boxes.append(box)
        todo += [(child, [box]) for child in reversed(children[node.id])]
        row += not children[node.id]
    return graph
