"""What a run has asked of people, and what they said."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass, field

from fourfold.messages import Approval, Decided
from fourfold.messages.base import is_within
from fourfold.support.values import Json


@dataclass
class Approvals:
    asked: dict[str, Approval] = field(default_factory=dict)
    """By id."""
    decided: dict[str, Decided] = field(default_factory=dict)
    pending: list[Approval] = field(default_factory=list)
    """Asked since the run was last entered, and still of use."""
    unreached: dict[str, Approval] = field(default_factory=dict)
    """By path: the latest question where the run has since neither acted nor got a reply."""
    _by_tool: dict[str, list[Approval]] = field(default_factory=dict)
    _by_path: dict[str, list[Approval]] = field(default_factory=dict)

    def ask(self, approval: Approval) -> None:
        if approval.kind == "approval":
            if approval.id not in self.asked:
                self._by_tool.setdefault(approval.tool, []).append(approval)
            others = [other for other in self.at(approval.meta.path) if other.id != approval.id]
            self._by_path[approval.meta.path] = [*others, approval]
        self.asked[approval.id] = self.unreached[approval.meta.path] = approval
        if all(other.id != approval.id for other in self.pending):
            self.pending.append(approval)

    def begin(self, path: str, tool: str) -> None:
        if path in self.unreached and self.unreached[path].tool == tool:
            del self.unreached[path]

    def reach(self, path: str) -> None:
        """A request has its reply, so nothing waits there or inside it any more."""
        for approval in self.within(path):
            del self.unreached[approval.meta.path]
        self.pending = [other for other in self.pending if not is_within(other.meta.path, path)]

    def within(self, path: str) -> list[Approval]:
        return [approval for inner, approval in self.unreached.items() if is_within(inner, path)]

    def for_tool(self, name: str) -> Sequence[Approval]:
        """The requests for consent, in order."""
        return self._by_tool.get(name, ())

    def at(self, path: str) -> Sequence[Approval]:
        """The requests for consent to one call. The last one asked, or asked again, comes last."""
        return self._by_path.get(path, ())

    def edit(self, approval: Approval) -> Json | None:
        """The arguments that a person approved in place of those that were asked about."""
        return decided.arguments if (decided := self.decided.get(approval.id)) else None

    def is_granted(self, approval: Approval) -> bool:
        return approval.id in self.decided and self.decided[approval.id].yes
