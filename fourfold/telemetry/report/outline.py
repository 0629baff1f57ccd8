"""A run's events, read once into what both the terminal's tree and the page show."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Iterable
from dataclasses import dataclass, field

from fourfold import messages as m
from fourfold.messages.base import ancestors
from fourfold.models.base import Usage
from fourfold.state.fold import RunState
from fourfold.state.result import Plan
from fourfold.state.writes import Write
from fourfold.telemetry.report.lines import Line, brief, clip, duration, line_of


@dataclass
class Planning:
    """A plan and its revisions."""

    where: str
    adopted: list[m.PlanAdopted] = field(default_factory=list)
    changes: list[m.StepChanged] = field(default_factory=list)

    @property
    def plan(self) -> Plan:
        return Plan.of(self.adopted, self.changes)


@dataclass
class Outline:
    root: Line = field(default_factory=lambda: Line("run"))
    run_id: str = ""
    task: str = ""
    strategy: str = ""
    began: float = 0
    end: m.RunEnded | None = None
    """None while the run is going, or if its process died."""
    roles: dict[str, Usage] = field(default_factory=lambda: defaultdict(Usage))
    plans: list[Planning] = field(default_factory=list)
    searches: list[m.SearchTree] = field(default_factory=list)
    trials: list[tuple[str, Line]] = field(default_factory=list)
    lessons: list[m.Lesson] = field(default_factory=list)
    writes: list[Write] = field(default_factory=list)
    approvals: list[m.Approval] = field(default_factory=list)
    usage: Usage = field(default_factory=Usage)

    @staticmethod
    def of(events: Iterable[m.Event]) -> Outline:
        reader = _Reader()
        for event in events:
            reader.read(event)
        return reader.finish()

    @property
    def status(self) -> str:
        return self.end.status if self.end else "unfinished"

    @property
    def in_flight(self) -> str:
        """The status of work that began and has no outcome."""
        return {"unfinished": "running", "waiting": "waiting"}.get(self.status, "interrupted")

    @property
    def why(self) -> str:
        if self.end is None:
            return "It has not ended: it is still running, or its process died."
        if self.end.reason == "answered":
            handed = any(line.kind == "hand-off" for line in self.root.children)
            return f"{self.end.agent if handed else 'The agent'} gave its answer."
        return self.end.detail or f"The reason is: {self.end.reason.replace('_', ' ')}."


class _Reader:
    def __init__(self) -> None:
        self._outline = Outline()
        self._calls: dict[str, tuple[Line, int]] = {}
        """By path: each call that reached its tool, and the number of sections around it."""
        self._sections: dict[tuple[Line, str], Line] = {}
        self._plans: dict[Line, Planning] = {}
        self._state = RunState()
        self._last_entry = 0.0
        self._latest = self._outline.root
        """What holds the latest line, and so the pause that follows it."""

    @property
    def _now(self) -> float:
        """In working time: a day spent waiting for a person would flatten the timeline."""
        return self._state.seconds

    def read(self, event: m.Event) -> None:
        outline, meta = self._outline, event.meta
        outline.run_id, outline.began = outline.run_id or meta.run_id, outline.began or meta.at
        if meta.usage:
            outline.roles[meta.actor or "Other"] += meta.usage
        self._state.apply(event)
        if isinstance(event, m.RunEntered):
            self._enter(meta.at)
        if self._last_entry or isinstance(event, m.RunEntered):
            self._last_entry = meta.at or self._last_entry
        match event:
            case m.RunStarted():
                outline.task, outline.strategy = event.task, event.strategy
                if event.screened:
                    self._place(event.screened)
            case m.RunEnded():
                outline.end = event
            case m.TextDelta() | m.ReasoningDelta() | m.TextDiscarded() | m.ReasoningDiscarded():
                pass
            case m.Briefing() | m.RunEntered() | m.ActionEnded() | m.Inherited() | m.Suspended():
                pass
            case m.Noted() if not meta.usage:
                pass
            case _:
                self._place(event)

    def finish(self) -> Outline:
        outline, state = self._outline, self._state
        outline.writes, outline.usage = state.writes.declared(), state.usage
        outline.approvals = state.approvals.pending if outline.status == "waiting" else []
        for line in outline.root.walk():
            if line.status == "running":
                line.status, line.end = outline.in_flight, self._now
        for _, trial in outline.trials:
            verdict = trial.last("verdict")
            trial.status = verdict.status if verdict else ""
        _span(outline.root)
        outline.root.start, outline.root.end = 0, self._now
        return outline

    def _enter(self, at: float) -> None:
        outline = self._outline
        if self._last_entry:
            before = f"it was {outline.status}" if outline.end else "an interruption"
            title = f"{duration(max(0, at - self._last_entry))} after {before}"
            self._latest.children.append(Line("resumed", title, start=self._now, end=self._now))
        outline.end = None

    def _place(self, event: m.Event) -> None:
        meta, outline = event.meta, self._outline
        host, depth = self._host(meta.path)
        parent = host
        for index in range(depth, len(meta.section)):
            parent = self._section(parent, meta.section[: index + 1])
        match event:
            case m.StepChanged():
                if host in self._plans:
                    self._plans[host].changes.append(event)
                if meta.section[-1:] != (label := f"step {event.step_id}",):
                    parent = self._section(parent, (*meta.section, label))
                parent.status, parent.end = event.status, self._now
                return
            case m.PlanAdopted():
                if not event.revision or host not in self._plans:
                    self._plans[host] = Planning(" / ".join(meta.section))
                    outline.plans.append(self._plans[host])
                self._plans[host].adopted.append(event)
            case m.SearchTree():
                outline.searches.append(event)
            case m.Lesson():
                outline.lessons.append(event)
        line = line_of(event)
        line.start, line.end = max(0, self._now - meta.seconds), self._now
        line.usage = meta.usage
        line.title, line.result = brief(line.title), brief(line.result)
        line.details = {name: clip(text) for name, text in line.details.items() if text}
        if isinstance(event, m.ActionStarted | m.Observation) and meta.path in self._calls:
            call, _ = self._calls[meta.path]
            vars(call).update(vars(line), start=call.start, children=call.children)
            return
        if isinstance(event, m.ActionStarted):
            self._calls[meta.path] = line, len(meta.section)
        parent.children.append(line)
        self._latest = parent

    def _host(self, path: str) -> tuple[Line, int]:
        """The call within which this happened, as a sub-agent's work does."""
        for outer in ancestors(path):
            if outer in self._calls:
                return self._calls[outer]
        return self._outline.root, 0

    def _section(self, parent: Line, labels: tuple[str, ...]) -> Line:
        label = labels[-1]
        section = self._sections.get((parent, label))
        # A search may come back to a node. Other sections interleave, but happen once.
        if section is None or (label.startswith("expand ") and parent.children[-1] is not section):
            section = Line("section", brief(label), start=self._now, end=self._now)
            self._sections[parent, label] = section
            parent.children.append(section)
            if label.startswith("trial "):
                self._outline.trials.append((" / ".join(labels), section))
        return section


def _span(line: Line) -> None:
    """Stretch each line over those within it."""
    for child in line.children:
        _span(child)
        line.start, line.end = min(line.start, child.start), max(line.end, child.end)
