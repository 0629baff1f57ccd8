"""What a reply amounts to, in whichever dialect it came.

What has one clear reading is read. The rest goes back to the model with the problem.
"""

from __future__ import annotations

import re
from dataclasses import replace

from fourfold.history import UserMessage
from fourfold.models.base import ModelRequest, Reply
from fourfold.models.strict_schema import unwrapped
from fourfold.models.think_tags import ThinkTags, part
from fourfold.models.written_calls import written_call

_promises_a_call = re.compile("tool_?(call|use)|function_call", re.IGNORECASE).search
_UNFINISHED = "Your reply ended inside your reasoning. Finish it, then give your answer."
_LOST = "Your tool call did not arrive, so no tool was run. Make it again."
_WRITTEN = (
    "Your reply has a tool call written as text, so no tool was run, and any result in it is made "
    "up. {} To show an example, put it in a code block and explain it afterwards."
)
_DOUBTFUL = (
    "Your reply shows a tool call as text, and no tool was run. If you meant to call the tool, "
    "make a real tool call. If it is only an example, send the same reply again."
)


class Reading:
    """Stands between a dialect's reader and the caller, for one reply."""

    def __init__(self, request: ModelRequest) -> None:
        self._tags = ThinkTags(request.listener)
        self.request = replace(request, listener=self._tags)
        """For the reader, which passes all text to its listener as it comes."""

    def of(self, reply: Reply) -> Reply:
        problem = self._read_text(reply) if reply.message.text else ""
        if reply.stop == "answer" and (problem := problem or self._missed_call(reply)):
            reply.stop, reply.problem = "invalid", problem
        return reply

    def _read_text(self, reply: Reply) -> str:
        written, request = reply.message.text, self.request
        thought, text, is_finished = part(
            written, request.history, has_reasoning=bool(reply.reasoning)
        )
        if not is_finished and reply.stop == "truncated":
            text = written  # It is all that there is, and the run says that it was cut.
        elif request.schema and reply.stop == "answer":
            text = unwrapped(text, request.schema)
        self._tags.conclude(written, thought, text)
        if text != written:
            reply.message = reply.message.but(text=text)
            reply.reasoning = "\n".join(filter(None, (reply.reasoning, thought)))
        return "" if is_finished else _UNFINISHED

    def _missed_call(self, reply: Reply) -> str:
        request, history = self.request, self.request.history
        if not history.tools.names:
            return ""
        if request.use_tools and _promises_a_call(reply.finish_reason):
            return _LOST
        found = written_call(reply.message.text, history.tools.names, request.schema)
        if found == "call":
            can = "Make a real tool call." if request.use_tools else "No tool may be called now."
            return _WRITTEN.format(can)
        if found and request.use_tools:
            last = history.messages[-1] if history.messages else None
            return "" if isinstance(last, UserMessage) and last.text == _DOUBTFUL else _DOUBTFUL
        return ""
