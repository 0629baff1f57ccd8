"""One event as one line of an outline, and the wording of its parts."""

from __future__ import annotations

import json
from collections.abc import Iterator
from dataclasses import dataclass, field

from fourfold import messages as m
from fourfold.models.base import Usage
from fourfold.models.provider_search import tools_found
from fourfold.support.values import Json, shorten

MAX_TITLE, MAX_DETAIL = 200, 2000
ASKS = {
    "approval": "needs approval",
    "external": "needs an answer",
    "unknown_outcome": "may have been applied",
}


@dataclass(eq=False)
class Line:
    """Something that the run did, or a section of such things. Times are seconds into the run."""

    kind: str
    title: str = ""
    status: str = ""
    result: str = ""
    details: dict[str, str] = field(default_factory=dict)
    start: float = 0
    end: float = 0
    usage: Usage | None = None
    children: list[Line] = field(default_factory=list)

    def walk(self) -> Iterator[Line]:
        for child in self.children:
            yield child
            yield from child.walk()

    def last(self, kind: str) -> Line | None:
        return next((line for line in reversed(self.children) if line.kind == kind), None)


def line_of(event: m.Event) -> Line:
    match event:
        case m.Thought():
            said = event.text or ", ".join(call.name for call in event.calls)
            title = said if event.text or not said else f"calls {said}"
            details = {"Reasoning": event.reasoning, "Text": event.text, "Problem": event.problem}
            status: str = "" if event.stop == "done" else event.stop
            details["Search"] = search_text(event)
            return Line("model", title, status, event.problem or details["Search"], details)
        case m.ActionStarted():
            return _call("call", event.call.name, event.call.arguments, "running")
        case m.Observation():
            status = event.status if event.status != "ok" else event.verification or "ok"
            kind = "hand-off" if event.handed_to else "call"
            line = _call(kind, event.call.name, event.call.arguments, status)
            line.result = f"[guard {event.guard}] " * bool(event.guard) + event.text[:MAX_DETAIL]
            line.details |= {
                "Result": event.text,
                "Attached": ", ".join(media.media_type for media in event.media),
                "Verification": event.verification or "",
                "Notes": "\n".join(event.notes),
            }
            return line
        case m.Approval():
            kind = "question" if event.kind == "external" else event.kind.replace("_", " ")
            return _call(kind, event.tool, event.arguments, "asked")
        case m.Decided():
            return _decision(event)
        case m.Received():
            return Line("message", event.text, details={"Text": event.text})
        case m.Screened():
            title = ": ".join(filter(None, (event.stage, event.by, event.reason)))
            return Line("guardrails", title, event.outcome)
        case m.Cleared():
            return Line("cleared", cleared_text(event))
        case m.Verdict():
            status = "passed" if event.passed else "failed"
            score = "" if event.score is None else f"score {event.score:.2f}"
            title = ": ".join(filter(None, (score, event.reason)))
            status = status if event.conclusive else "inconclusive"
            return Line("verdict", title, status, details={"Reason": event.reason})
        case m.Lesson():
            return Line("lesson", event.text, details={"Lesson": event.text})
        case m.Summary():
            return Line("summary", "the history was condensed", details={"Summary": event.text})
        case m.PlanDraft():
            title = event.problem or f"drafts {count(len(event.steps), 'step')}"
            details = {"Problem": event.problem, "Text": event.text}
            return Line("model", title, "invalid" if event.problem else "", details=details)
        case m.PlanAdopted():
            title = f"adopts plan {event.revision + 1}: {count(len(event.steps), 'step')}"
            if event.fallback:
                title = f"none was valid, so the task runs as one step: {event.fallback}"
            steps = "\n".join(f"{step.step_id}: {step_text(step)}" for step in event.steps)
            return Line("plan", title, details={"Steps": steps})
        case m.StrategyChosen():
            return Line("strategy", f"{event.strategy}: {event.reason}")
        case m.SearchTree():
            path = " > ".join(map(str, event.chosen))
            return Line("search", f"{count(len(event.nodes), 'node')}; best path {path}")
        case m.Halted():
            return Line("halt", event.detail, event.status, details={"Detail": event.detail})
        case m.Noted():
            return Line("model", f"a request of the {event.meta.actor}")
    fields = event.model_dump(mode="json", exclude={"meta"})
    name = fields.pop("event", event.wire_name)
    text = json.dumps(fields, ensure_ascii=False)
    return Line("event", name, result=text, details={"Fields": text})


def _decision(decided: m.Decided) -> Line:
    edit, result = (
        "" if value is None else json.dumps(value, ensure_ascii=False)
        for value in (decided.arguments, decided.result)
    )
    said = (decided.by and f"by {decided.by}", decided.reason, edit and f"changed to {edit}")
    status = "answered" if result else "edited" if edit else "yes" if decided.yes else "no"
    details = {"By": decided.by, "Reason": decided.reason, "Arguments": edit, "Answer": result}
    return Line("decision", "; ".join(filter(None, said)), status, result, details)


def search_text(thought: m.Thought) -> str:
    """Empty unless the provider searched for tools."""
    if (found := tools_found(thought.native)) is None:
        return ""
    return f"the provider's search for tools found {', '.join(found) or 'none'}"


def _call(kind: str, name: str, arguments: Json, status: str) -> Line:
    whole = json.dumps(arguments, ensure_ascii=False) if arguments else ""
    return Line(kind, call_text(name, arguments), status, details={"Arguments": whole})


def call_text(name: str, arguments: Json, limit: int = MAX_DETAIL) -> str:
    pairs = (f"{key}={json.dumps(value, ensure_ascii=False)}" for key, value in arguments.items())
    return f"{name}({shorten(', '.join(pairs), limit)})" if name else "a call"


def screened_text(event: m.Screened) -> str:
    by, why = event.by and f" by {event.by}", event.reason and f": {event.reason}"
    return f"the {event.stage} was {event.outcome}{by}{why}"


def cleared_text(event: m.Cleared) -> str:
    if number := len(event.entries) + len(event.earlier):
        return f"{count(number, 'old result')} taken out of the history, to save room"
    return "old results taken out of the history by the provider"


def step_text(step: m.PlanStep) -> str:
    return call_text(step.action, step.params) if step.params else step.action


def brief(text: str, limit: int = MAX_TITLE) -> str:
    return shorten(" ".join(text[:MAX_DETAIL].split()), limit)


def clip(text: str, limit: int = MAX_DETAIL) -> str:
    more = len(text) - limit
    return text if more <= 0 else f"{text[:limit]}… ({more:,} more characters)"


def count(number: int, noun: str) -> str:
    return f"{number:,} {noun}{'s' * (number != 1)}"


def dollars(cost: float | None) -> str:
    if cost is None:
        return "unknown"
    if 0 < cost < 0.001:
        return "<$0.000001" if cost < 0.000001 else f"${cost:.6f}"
    return f"${cost:,.4f}"


def usage_text(usage: Usage) -> str:
    cost = "cost unknown" if usage.cost is None else dollars(usage.cost)
    tokens = f"{usage.input_tokens:,} tokens in, {usage.output_tokens:,} out"
    return f"{count(usage.requests, 'request')}, {tokens}, {cost}"


def cache_text(usage: Usage) -> str:
    tokens = f"{usage.cache_read_tokens:,} tokens cached, {usage.uncached_tokens:,} uncached"
    if usage.cost is None or not (saved := usage.cache_savings):
        return tokens
    return (
        f"{tokens}; the cache {'saved' if saved > 0 else 'has so far cost'} {dollars(abs(saved))}"
    )


def duration(seconds: float) -> str:
    for unit, size in (("h", 3600), ("min", 60), ("s", 1)):
        if seconds >= size:
            return f"{seconds / size:.1f} {unit}"
    return f"{seconds * 1000:.0f} ms" if seconds >= 0.001 else "<1 ms"
