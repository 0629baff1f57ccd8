"""Spans by the GenAI semantic conventions. Their attribute names are kept here alone."""

from __future__ import annotations

import logging
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from contextvars import Context
from functools import lru_cache
from itertools import islice
from typing import Any

from opentelemetry import context, trace
from opentelemetry.trace import Span, SpanKind, StatusCode
from opentelemetry.trace.propagation.tracecontext import TraceContextTextMapPropagator
from pydantic_core import to_json

from fourfold import messages as m
from fourfold.history import AssistantMessage, ChatMessage, ToolResults
from fourfold.models.base import Model, ModelRequest, Reply, Usage
from fourfold.models.provider_search import tools_found
from fourfold.support.values import Json, shorten
from fourfold.telemetry.logs import log
from fourfold.telemetry.sections import Section
from fourfold.telemetry.settings import Telemetry

_W3C = TraceContextTextMapPropagator()
_KINDS = {
    "confirm": "verification",
    "verify": "verification",
    "appraise": "verification",
    "reflect": "reflection",
    "summarize": "reflection",
    "make_plan": "plan",
    "choose_strategy": "plan",
    "guardrails": "guardrail",
}
# Phoenix takes the other kinds from gen_ai.operation.name, and would show these as unknown.
_OPENINFERENCE = "openinference.span.kind"
_RECENT_MESSAGES = 8
_PARTS_PER_MESSAGE = 16


@lru_cache(maxsize=8)
def _tracer(provider: trace.TracerProvider) -> trace.Tracer:
    return provider.get_tracer("fourfold")


class Tracing:
    """Makes one run's spans."""

    def __init__(self, settings: Telemetry, tracer: trace.Tracer, run_id: str) -> None:
        self._settings = settings
        self._tracer = tracer
        self._run_id = run_id
        self._has_failed = False

    @staticmethod
    def start(settings: Telemetry, run_id: str) -> Tracing | None:
        """None where no provider is installed, so that an untraced run pays nothing."""
        provider = settings.tracer_provider or trace.get_tracer_provider()
        if isinstance(provider, trace.ProxyTracerProvider | trace.NoOpTracerProvider):
            return None
        return Tracing(settings, _tracer(provider), run_id)

    def _start(self, name: str, kind: str, attributes: Json, /, **options: Any) -> Span:
        attributes["fourfold.kind"] = kind
        try:
            return self._tracer.start_span(name, attributes=attributes, **options)
        except Exception as error:  # The SDK catches a processor's error, but not a sampler's.
            self._complain(error)
            parent = trace.get_current_span(options.get("context"))
            return trace.NonRecordingSpan(parent.get_span_context())

    def _complain(self, error: Exception) -> None:
        if not self._has_failed:
            self._has_failed = True
            # Outside the trace: looking up a section's ids would try to start its span again.
            Context().run(
                log,
                logging.ERROR,
                "tracing.failed",
                run_id=self._run_id,
                error=type(error).__name__,
            )

    @contextmanager
    def current(self, span: Span) -> Iterator[Span]:
        """Make a span current, and end it. A pause, a stop or a cancel is not an error."""
        token = context.attach(trace.set_span_in_context(span))
        try:
            yield span
        except Exception as error:
            self.raised(span, error)
            raise
        finally:
            context.detach(token)
            span.end()

    def raised(self, span: Span, error: Exception) -> None:
        if getattr(error, "is_error", True):
            self.failed(span, type(error).__name__, str(error))
        elif reason := getattr(error, "reason", None):
            span.set_attribute("fourfold.reason", reason)

    def failed(self, span: Span, error_type: str, text: str) -> None:
        span.set_attribute("error.type", error_type)
        span.set_status(StatusCode.ERROR, self._content(text))

    def _content(self, text: str) -> str | None:
        settings = self._settings
        if not settings.capture_content:
            return None
        try:
            text = settings.redact(text) if settings.redact else text
            return shorten(text, settings.max_content_chars)
        except Exception as error:
            log(logging.ERROR, "redact.failed", run_id=self._run_id, error=type(error).__name__)
            return "[redaction failed]"

    def _capture(self, span: Span, name: str, value: object) -> None:
        if self._settings.capture_content:
            text = value if isinstance(value, str) else to_json(value).decode()
            span.set_attribute(name, self._content(text) or "")

    def agent(
        self,
        name: str,
        strategy: str,
        task: str,
        conversation: str | None,
        earlier: str = "",
        parent: str = "",
    ) -> Span:
        """The span of a run or a sub-agent. `earlier` and `parent` are the traceparents of
        what it resumes, and of a submitter in another process."""
        attributes = {
            "gen_ai.operation.name": "invoke_agent",
            "gen_ai.agent.name": name,
            "fourfold.run.id": self._run_id,
            "fourfold.strategy": strategy,
        }
        if conversation:
            attributes["gen_ai.conversation.id"] = conversation
        links = []
        if earlier:
            paused = trace.get_current_span(_W3C.extract({"traceparent": earlier}))
            links.append(trace.Link(paused.get_span_context()))
        under = _W3C.extract({"traceparent": parent}) if parent else None
        span = self._start(f"invoke_agent {name}", "run", attributes, links=links, context=under)
        self._capture(span, "fourfold.task", task)
        return span

    def ended(self, span: Span, end: m.RunEnded, error: BaseException | None) -> None:
        # Not under gen_ai.usage: backends add that up over a trace, and the chat spans have it.
        span.set_attributes(
            {
                "fourfold.status": end.status,
                "fourfold.reason": end.reason,
                "fourfold.usage.requests": end.usage.requests,
                "fourfold.usage.input_tokens": end.usage.input_tokens,
                "fourfold.usage.output_tokens": end.usage.output_tokens,
            }
        )
        if end.usage.cost is not None:
            span.set_attribute("fourfold.usage.cost", end.usage.cost)
        self._capture(span, "fourfold.output", end.output)
        if end.status == "failed":
            self.failed(span, type(error).__name__ if error else end.reason, end.detail)

    def answer(self, sub_agent: Span, text: str) -> str:
        sub_agent.set_attribute("fourfold.status", "completed")
        self._capture(sub_agent, "fourfold.output", text)
        return text

    def section(self, label: str, parent: context.Context) -> Span:
        return self._start(label, "section", {_OPENINFERENCE: "CHAIN"}, context=parent)

    def request(
        self, request: m.Request[Any], agent: str, known: bool, parent: context.Context | None
    ) -> Span:
        """The span of one request. `known` says that an action names a real tool."""
        if isinstance(request, m.Think):
            return self._start("think", "thought", {}, kind=SpanKind.CLIENT, context=parent)
        if isinstance(request, m.Act):
            name = request.call.name if known else "unknown"  # An invented name is content.
            attributes = {
                "gen_ai.operation.name": "execute_tool",
                "gen_ai.tool.name": name,
                "gen_ai.tool.type": "function",
                "gen_ai.tool.call.id": request.call.id,
            }
            return self._start(f"execute_tool {name}", "action", attributes, context=parent)
        name = request.wire_name
        if name == "make_plan":
            attributes = {"gen_ai.operation.name": "plan", "gen_ai.agent.name": agent}
            attributes[_OPENINFERENCE] = "CHAIN"
            return self._start(f"plan {agent}", "plan", attributes, context=parent)
        kind = _KINDS.get(name, "request")
        shown_as = {"verification": "EVALUATOR", "guardrail": "GUARDRAIL"}.get(kind, "CHAIN")
        return self._start(name, kind, {_OPENINFERENCE: shown_as}, context=parent)

    def replied(self, span: Span, reply: object) -> None:
        if isinstance(reply, m.Observation):
            self._observed(span, reply)
        elif isinstance(reply, m.Verdict):
            span.set_attribute("fourfold.verdict.passed", reply.passed)
            if reply.score is not None:
                span.set_attribute("fourfold.verdict.score", reply.score)
            self._capture(span, "fourfold.verdict.reason", reply.reason)
        elif isinstance(reply, m.Screened):
            facts = {"stage": reply.stage, "outcome": reply.outcome, "name": reply.by}
            span.set_attributes({f"fourfold.guardrail.{k}": v for k, v in facts.items() if v})
        elif isinstance(reply, m.Lesson | m.Summary):
            self._capture(span, "fourfold.output", reply.text)
        elif isinstance(reply, m.Thought) and reply.stop != "done":
            span.set_attribute("fourfold.thought.stop", reply.stop)

    def screened_before(self, start: m.RunStarted) -> None:
        """The input guardrails ran before the run was stored, and so before its span."""
        if screened := start.screened:
            end = int(start.meta.at * 1e9)
            began = end - int(screened.meta.seconds * 1e9)
            span = self._start(
                "guardrails", "guardrail", {_OPENINFERENCE: "GUARDRAIL"}, start_time=began
            )
            self.replied(span, screened)
            span.end(end)

    def noted(self, event: m.Decided | m.Received) -> None:
        """What a person did, on the span in which the run takes it up."""
        facts: Json = {}
        if isinstance(event, m.Decided):
            facts = {"yes": event.yes, "by": event.by, "edited": event.arguments is not None}
            facts |= {"answered": True} if event.result is not None else {}
        attributes = {f"fourfold.decision.{name}": value for name, value in facts.items()}
        trace.get_current_span().add_event(f"fourfold.{event.wire_name}", attributes)

    def published(self, event: m.Event) -> None:
        if isinstance(event, m.Cleared):
            results = len(event.entries) + len(event.earlier)
            count = {"fourfold.cleared.results": results} if results else {}
            trace.get_current_span().add_event("fourfold.cleared", count)
        if event.terse:
            return
        span = trace.get_current_span()
        if isinstance(event, m.StepChanged):
            self._step_changed(span, event)
        elif isinstance(event, m.PlanAdopted):
            plan = {
                "fourfold.plan.revision": event.revision,
                "fourfold.plan.steps": len(event.steps),
            }
            span.add_event("fourfold.plan", plan)
        elif isinstance(event, m.SearchTree):
            span.set_attribute("fourfold.tree.nodes", len(event.nodes))
            span.set_attribute("fourfold.tree.chosen", event.chosen)
        elif isinstance(event, m.StrategyChosen):
            reason = self._content(event.reason) if event.by == "model" else event.reason
            choice = {
                "fourfold.strategy.chosen": event.strategy,
                "fourfold.strategy.reason": reason or "the model chose it",
            }
            span.set_attributes(choice)
            span.add_event("fourfold.strategy.chosen", choice)

    def _step_changed(self, span: Span, step: m.StepChanged) -> None:
        if isinstance(span, Section) and span.label == f"step {step.step_id}":
            span.set_attribute("fourfold.step.status", step.status)
            if step.status == "failed":
                self.failed(span, "step_failed", step.output)
        else:  # The one step of a fallback plan reports from outside its section.
            facts = {"fourfold.step.id": step.step_id, "fourfold.step.status": step.status}
            span.add_event("fourfold.step", facts)

    def _observed(self, action: Span, seen: m.Observation) -> None:
        facts: Json = {"fourfold.observation.status": seen.status}
        if seen.effect:
            facts["fourfold.tool.effect"] = seen.effect
        if seen.verification:
            facts["fourfold.verification"] = seen.verification
        if seen.handed_to:
            action.set_attribute("fourfold.handed_to", seen.handed_to)
        if seen.guard:
            facts["fourfold.guard"] = seen.guard
            action.add_event("fourfold.guard", {"fourfold.guard": seen.guard})
        if seen.status in ("failed", "unknown"):
            self.failed(action, seen.error_type or "tool_error", seen.text)
        span = self._start("observation", "observation", facts)
        if self._settings.capture_content:
            self._capture(action, "gen_ai.tool.call.arguments", seen.call.arguments)
            self._capture(action, "gen_ai.tool.call.result", seen.text)
            self._capture(span, "fourfold.output", seen.content)
        span.end()

    def chat(self) -> Span:
        """A model call that is part of a larger request."""
        return self._start("chat", "thought", {}, kind=SpanKind.CLIENT)

    def requested(
        self, span: Span, model: Model, request: ModelRequest, *, is_private: bool
    ) -> None:
        span.update_name(f"chat {model.name}")
        attributes: Json = {
            "gen_ai.operation.name": "chat",
            "gen_ai.provider.name": model.provider,
            "gen_ai.request.model": model.name,
        }
        if model.max_tokens:
            attributes["gen_ai.request.max_tokens"] = model.max_tokens
        span.set_attributes(attributes)
        if self._settings.capture_content and not is_private:
            system = [{"type": "text", "content": self._content(request.history.system)}]
            span.set_attribute("gen_ai.system_instructions", to_json(system).decode())
            recent = request.history.messages[-_RECENT_MESSAGES:]
            span.set_attribute("gen_ai.input.messages", self._messages(recent))

    def answered(self, span: Span, reply: Reply, *, is_private: bool) -> None:
        attributes = _usage(reply.usage)
        if (found := tools_found(reply.message.native)) is not None:
            span.add_event("fourfold.tool_search", {"fourfold.tool_search.found": found})
        if reply.model:
            attributes["gen_ai.response.model"] = reply.model
        if reply.response_id:
            attributes["gen_ai.response.id"] = reply.response_id
        attributes["gen_ai.response.finish_reasons"] = (reply.finish_reason or reply.stop,)
        if self._settings.capture_content and not is_private:
            attributes["gen_ai.output.messages"] = self._output(reply)
        span.set_attributes(attributes)

    def _output(self, reply: Reply) -> str:
        message, parts = reply.message, []
        if reply.reasoning:
            parts.append({"type": "reasoning", "content": self._content(reply.reasoning)})
            if message.calls and reply.reasoning.endswith(message.text):
                message = message.but(text="")
        parts += islice(self._parts(message), _PARTS_PER_MESSAGE)
        return to_json([{"role": message.role, "parts": parts}]).decode()

    def _messages(self, messages: Sequence[ChatMessage]) -> str:
        """Each part is cut by itself, so that the whole stays valid JSON."""
        shown = [
            {"role": x.role, "parts": list(islice(self._parts(x), _PARTS_PER_MESSAGE))}
            for x in messages
        ]
        return to_json(shown).decode()

    def _parts(self, message: ChatMessage) -> Iterator[Json]:
        if isinstance(message, ToolResults):
            for result in message.results:
                response = self._content(result.text)
                yield {"type": "tool_call_response", "id": result.call_id, "response": response}
            return
        if message.text:
            yield {"type": "text", "content": self._content(message.text)}
        for call in message.calls if isinstance(message, AssistantMessage) else ():
            arguments = self._content(to_json(call.arguments).decode())
            name = self._content(call.name)  # The model may have invented it.
            yield {"type": "tool_call", "id": call.id, "name": name, "arguments": arguments}


def _usage(usage: Usage) -> Json:
    optional = {
        "gen_ai.usage.cache_read.input_tokens": usage.cache_read_tokens,
        "gen_ai.usage.cache_write.input_tokens": usage.cache_write_tokens,
        "gen_ai.usage.reasoning.output_tokens": usage.reasoning_tokens,
        "fourfold.cost": usage.cost,
    }
    return {
        "gen_ai.usage.input_tokens": usage.input_tokens,
        "gen_ai.usage.output_tokens": usage.output_tokens,
        **{name: value for name, value in optional.items() if value},
    }


def note_retry(status: int | None, delay: float) -> None:
    attributes = {"http.response.status_code": status or 0, "fourfold.retry.delay": delay}
    trace.get_current_span().add_event("fourfold.retry", attributes)


def note_wait(model: str, seconds: float) -> None:
    attributes: Json = {"gen_ai.request.model": model, "fourfold.wait.duration": seconds}
    trace.get_current_span().add_event("fourfold.wait", attributes)


def traceparent() -> str:
    """The current span as a W3C header value, or "" outside a trace."""
    carrier: dict[str, str] = {}
    _W3C.inject(carrier)
    return carrier.get("traceparent", "")
