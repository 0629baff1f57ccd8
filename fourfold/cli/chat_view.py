"""The transcript of a chat: the model's text as Markdown, and the cost so far."""

from __future__ import annotations

from typing import TextIO

from fourfold import Usage
from fourfold import messages as m
from fourfold.cli.markdown import MarkdownStream
from fourfold.cli.view import View
from fourfold.telemetry.report.lines import dollars, usage_text


class ChatView(View):
    def __init__(self, file: TextIO) -> None:
        super().__init__(file)
        self.echoes = True
        """False for a task that the person has just typed."""
        self._markdown: MarkdownStream | None = None
        self._spent: dict[str, Usage] = {}
        """By run, since one that has waited ends more than once."""

    def _task(self, start: m.RunStarted) -> None:
        self._said = ""
        if self.echoes:
            super()._task(start)

    def _delta(self, event: m.TextDelta | m.ReasoningDelta) -> None:
        if isinstance(event, m.ReasoningDelta):
            return super()._delta(event)
        if self._markdown is None:
            self.end_line()
            self._markdown = MarkdownStream(self._console, f"{'model':>8} ")
        self._said += event.text
        self._markdown.write(event.text)

    def _whole(self, text: str, event: m.Event) -> None:
        if event.meta.section:
            return super()._whole(text, event)
        self.end_line()
        self._delta(m.TextDelta(text=text))

    def end_line(self) -> None:
        super().end_line()
        markdown, self._markdown = self._markdown, None
        if markdown:
            markdown.close()

    def _outcome(self, end: m.RunEnded) -> None:
        self._spent[end.meta.run_id] = end.usage
        if end.status == "waiting":
            return
        if end.status != "completed":
            self._status(end)
        total = sum(self._spent.values(), Usage())
        so_far = f"{total.input_tokens + total.output_tokens:,} tokens"
        so_far = so_far if total.cost is None else dollars(total.cost)
        self._line("usage", f"{usage_text(end.usage)}; {so_far} so far", end, "dim")
        self._console.out()
