"""A run's events as a transcript. It only ever appends, so it reads the same in a log."""

from __future__ import annotations

from typing import TextIO

from rich.console import Console

from fourfold import messages as m
from fourfold.cli.options import AgentOptions
from fourfold.history import ToolCall
from fourfold.state.budget import LIMIT_OF
from fourfold.support.values import plain, shorten
from fourfold.telemetry.report.lines import (
    call_text,
    cleared_text,
    screened_text,
    search_text,
    step_text,
    usage_text,
)

MAX_LINES, MAX_CHARS = 12, 1200
_STYLES = {
    **dict.fromkeys(("ok", "done", "completed", "verified"), "green"),
    **dict.fromkeys(("failed", "refused", "denied"), "red"),
}


class View:
    def __init__(self, file: TextIO) -> None:
        self._console = Console(file=file, highlight=False)
        self._streaming: type[m.Event] | None = None
        """The kind of delta whose line is still open."""
        self._said = ""
        """The model's latest text, so that it is not shown twice."""
        self._reasoned = False
        self._calls: list[ToolCall] = []
        """Those shown since the latest thought, or since a result that stood alone."""

    def show(self, event: m.Event) -> None:
        match event:
            case m.TextDelta() | m.ReasoningDelta():
                self._delta(event)
            case m.TextDiscarded():
                self._said = ""
                self._line("discard", f"the last {event.length} characters of text are void", event)
            case m.ReasoningDiscarded():
                self._reasoned = False
                self._line("discard", "that reasoning is void", event)
            case m.RunStarted():
                self._task(event)
                if event.screened:
                    self.show(event.screened)
            case m.Screened() if event.outcome != "passed":
                self._line("screened", screened_text(event), event)
            case m.Received():
                self._line("message", _excerpt(event.text), event, "bold")
            case m.Cleared():
                self._line("cleared", cleared_text(event), event, "dim")
            case m.Thought():
                self._thought(event)
            case m.ActionStarted():
                self._calls.append(event.call)
                call = call_text(event.call.name, event.call.arguments, MAX_CHARS)
                self._line("call", call, event, "cyan")
            case m.Observation():
                self._observation(event)
            case m.Verdict():
                word = "passed" if event.passed else "failed"
                word = word if event.conclusive else "inconclusive"
                text = ": ".join(filter(None, (word, event.reason)))
                self._line("verdict", text, event, "green" if event.passed else "red")
            case m.Lesson():
                self._line("lesson", event.text, event, "magenta")
            case m.Summary():
                self._line("summary", "the history was condensed to fit the context", event, "dim")
            case m.Approval():
                call = call_text(event.tool, event.arguments, MAX_CHARS)
                self._line("waiting", f"{call} needs a decision: {event.id}", event)
            case m.RunEnded():
                self._ended(event)
            case m.PlanDraft() if event.problem:
                self._line("retry", f"the plan is invalid: {event.problem}", event)
            case m.PlanAdopted():
                self._line("plan", _plan(event), event, "blue")
            case m.StepChanged() if event.status != "running":
                self._line("step", event.status, event, _STYLES.get(event.status, "yellow"))
            case m.StrategyChosen():
                self._line("strategy", f"{event.strategy}: {event.reason}", event, "blue")
            case m.SearchTree():
                path = " > ".join(map(str, event.chosen))
                self._line("search", f"{len(event.nodes)} nodes; best path {path}", event, "blue")
            case m.Briefing() | m.RunEntered() | m.Noted() | m.Halted():
                pass
            case m.ActionEnded() | m.Inherited() | m.Decided() | m.Suspended():
                pass
            case m.PlanDraft() | m.StepChanged() | m.Screened() | m.PartialOutput():
                pass
            case _:
                fields = event.model_dump_json(exclude={"meta"})
                self._line("event", _excerpt(f"{event.wire_name} {fields}"), event, "dim")

    def _task(self, start: m.RunStarted) -> None:
        attached = [f"(attached: {media.media_type})" for media in start.media]
        self._line("task", "\n".join([_excerpt(start.task), *attached]), start, "bold")

    def _delta(self, event: m.TextDelta | m.ReasoningDelta) -> None:
        is_text = isinstance(event, m.TextDelta)
        if self._streaming is not type(event):
            self._label("model" if is_text else "thought", "bold" if is_text else "dim")
            self._streaming = type(event)
        self._said += event.text if is_text else ""
        self._reasoned |= not is_text
        self._write(event.text, "" if is_text else "dim")

    def _thought(self, thought: m.Thought) -> None:
        if searched := search_text(thought):
            self._line("search", searched, thought, "blue")
        if thought.reasoning and not self._reasoned:
            self._line("thought", thought.reasoning, thought, "dim")
        self._reasoned = False
        self._calls.clear()
        # A model without native tool calls has its thought for the text of a call too.
        is_shown = thought.calls and thought.reasoning.endswith(thought.text)
        self._say("" if is_shown else thought.text, thought)
        if thought.problem:
            self._line("retry", thought.problem, thought)

    def _say(self, text: str, event: m.Event) -> None:
        if not self._said.rstrip().endswith(text.strip()):
            self._whole(text, event)
            self._said = text
        self.end_line()

    def _whole(self, text: str, event: m.Event) -> None:
        """The model's text, where it was not streamed."""
        self._line("model", text, event, "bold")

    def _observation(self, seen: m.Observation) -> None:
        self._said = ""
        call = call_text(seen.call.name, seen.call.arguments, 80)
        # With calls in flight together, a bare result would not say whose it is.
        whose = "" if self._calls == [seen.call] else f"{call}: "
        if not whose:
            self._calls.clear()
        attached = [f"({media.media_type})" for media in seen.media]
        text = "\n".join(filter(None, (_excerpt(seen.text), *attached)))
        label = "hand-off" if seen.handed_to else "result" if seen.status == "ok" else seen.status
        self._line(label, whose + text, seen, _STYLES.get(seen.status, "yellow"))
        if seen.verification:
            self._line("verify", seen.verification, seen, _STYLES.get(seen.verification, "yellow"))
        for note in seen.notes:
            self._line("guard" if seen.guard else "note", note, seen)

    def _ended(self, end: m.RunEnded) -> None:
        self.end_line()
        if end.reason == "error" and not end.usage.requests:
            return  # The error's own line says it all.
        self._say(end.output, end)
        self._outcome(end)

    def _outcome(self, end: m.RunEnded) -> None:
        self._status(end)
        self._line("usage", f"{usage_text(end.usage)}; run {end.meta.run_id}", end, "dim")

    def _status(self, end: m.RunEnded) -> None:
        why = "" if end.reason in ("answered", "error") else f" ({end.reason}): {end.detail}"
        if (limit := LIMIT_OF.get(end.reason)) and hasattr(AgentOptions, f"max_{limit}"):
            why += f" --max-{limit} sets it."
        self._line("status", end.status + why, end, _STYLES.get(end.status, "yellow"))

    def _line(self, label: str, text: str, event: m.Event, style: str = "yellow") -> None:
        self._label(label, style)
        if event.meta.section:
            self._write(f"[{' / '.join(event.meta.section)}] ", "dim")
        self._write(text.strip("\n"), "dim" if style == "dim" else "")
        self._console.out()

    def _label(self, label: str, style: str) -> None:
        self.end_line()
        self._console.out(f"{label:>8} ", style=style, end="")

    def end_line(self) -> None:
        if self._streaming:
            self._console.out()
            self._streaming = None

    def _write(self, text: str, style: str) -> None:
        # Indented, so that no text can pass for a line of the transcript's own.
        text = plain(text).replace("\n", "\n" + " " * 9)
        if style:
            self._console.out(text, style=style, end="")
        else:  # An answer comes in thousands of pieces, and rich would lay out each one.
            print(text, end="", file=self._console.file, flush=True)


def _plan(plan: m.PlanAdopted) -> str:
    if plan.fallback:
        return f"no valid plan came ({plan.fallback}), so the task runs as one ReAct step"
    lines = [
        f"{step.step_id}: {step_text(step)}"
        + (f" after {', '.join(step.dependencies)}" if step.dependencies else "")
        for step in plan.steps
    ]
    return "\n".join(shorten(line, 200) for line in lines) or "no steps remain"


def _excerpt(text: str) -> str:
    text = text.rstrip()
    head = "\n".join(text[:MAX_CHARS].split("\n")[:MAX_LINES])
    return text if head == text else f"{head}… ({len(text) - len(head):,} more characters)"
