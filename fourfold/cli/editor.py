"""Line editing, and the history of what was typed."""

from __future__ import annotations

from pathlib import Path

from prompt_toolkit import PromptSession
from prompt_toolkit.history import DummyHistory, FileHistory, InMemoryHistory
from prompt_toolkit.input.typeahead import clear_typeahead
from prompt_toolkit.key_binding import KeyBindings

from fourfold.cli.asking import Interrupted, Keyboard
from fourfold.support.values import encodable

_LONGEST_KEPT = 10_000


class _History(FileHistory):
    def store_string(self, string: str) -> None:
        if len(string) <= _LONGEST_KEPT:  # The whole file is read at every start.
            super().store_string(encodable(string))


class Editor(Keyboard):
    def __init__(self, history: Path | None) -> None:
        keys = KeyBindings()
        keys.add("escape", "enter")(lambda event: event.current_buffer.newline(copy_margin=False))
        self._messages: PromptSession[str] = PromptSession(
            [("bold", "   you > ")],
            history=_History(history) if history else InMemoryHistory(),
            key_bindings=keys,
            interrupt_exception=Interrupted,
        )
        self._answers: PromptSession[str] = PromptSession(
            history=DummyHistory(), interrupt_exception=Interrupted
        )

    async def message(self) -> str:
        return await self._messages.prompt_async(handle_sigint=False)

    async def read(self, question: str, draft: str = "") -> str:
        typed = await self._answers.prompt_async(question, default=draft, handle_sigint=False)
        return typed.strip()

    def forget(self) -> None:
        super().forget()
        clear_typeahead(self._answers.input)
