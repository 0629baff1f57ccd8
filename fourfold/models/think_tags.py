"""Reasoning that a server leaves in the text, ahead of the answer."""

from __future__ import annotations

import re
from collections.abc import Iterator
from contextlib import suppress
from typing import NamedTuple

from pydantic_core import from_json

from fourfold.history import History, UserMessage
from fourfold.models.base import Listener
from fourfold.models.quoting import is_in_a_sentence, unquoted

_TAGS = {
    "<think>": "</think>",
    "<thinking>": "</thinking>",
    "<thought>": "</thought>",
    "<reasoning>": "</reasoning>",
    "<seed:think>": "</seed:think>",
    "<mm:think>": "</mm:think>",
    "[THINK]": "[/THINK]",
    "◁think▷": "◁/think▷",
    "<|channel>thought": "<channel|>",
    "<|begin_of_thought|>": "<|end_of_thought|>",
    "<|START_THINKING|>": "<|END_THINKING|>",
    "<|channel|>analysis<|message|>": "<|end|><|start|>assistant<|channel|>final<|message|>",
}
_OPENING_OF = {closing: opening for opening, closing in _TAGS.items()}
_BEGINNINGS = {tag[:length] for tag in _TAGS for length in range(len(tag))}
_opening = re.compile(rf"\s*+({'|'.join(map(re.escape, _TAGS))})").match
_CLOSING = re.compile("|".join(map(re.escape, _OPENING_OF)))
_MAX_SECTIONS = 8  # Each one costs a pass over the text.


class Parted(NamedTuple):
    reasoning: str
    text: str
    is_finished: bool = True
    """False if the reply ends inside its reasoning."""


def part(text: str, history: History, *, has_reasoning: bool) -> Parted:
    """`has_reasoning` says that the server has already sent some apart from the text."""
    thoughts: list[str] = []
    while len(thoughts) < _MAX_SECTIONS:
        if opening := _opening(text):
            rest, closing = text[opening.end() :], _TAGS[opening[1]]
            end = _end_of_section(rest, closing)
            thought, after = (rest, "") if end < 0 else (rest[:end], rest[end + len(closing) :])
            if _is_asked_for(opening[1], history) or (has_reasoning and _is_prose(thought, after)):
                break
            if end < 0:
                return Parted("\n".join([*thoughts, thought]), "", is_finished=False)
        elif unopened := _unopened_closing(text):
            thought, after = text[: unopened.start()], text[unopened.end() :]
        else:
            break
        thoughts.append(thought)
        text = after.lstrip()
    return Parted("\n".join(thoughts), text)


def _is_asked_for(tag: str, history: History) -> bool:
    """Prompts often ask for a <reasoning> section as a part of the answer."""
    if tag != "<reasoning>":
        return False
    return tag in history.system or any(
        isinstance(m, UserMessage) and tag in m.text for m in history
    )


def _is_prose(between: str, after: str) -> bool:
    """As in "<think> and </think> are the tags"."""
    return not between.startswith("\n") and (between[:1] == " " or after[:1] in (" ", ",", "."))


def _end_of_section(text: str, closing: str) -> int:
    """Reasoning may mention its own closing tag, and may leave a backtick open."""
    tag = re.escape(closing)
    for found in _in_use(re.compile(tag), text):
        return found.start()
    anywhere = re.search(rf"""(?<![`"']){tag}|{tag}(?![`"'])""", text)
    return anywhere.start() if anywhere else -1


def _unopened_closing(text: str) -> re.Match[str] | None:
    """Many chat templates put the opening tag in the prompt."""
    if not _CLOSING.search(text):
        return None
    with suppress(ValueError):
        from_json(text)
        return None  # The tag is in a string of a typed answer.
    found = next(_in_use(_CLOSING, text), None)
    if found and _OPENING_OF[found[0]] in unquoted(text)[: found.start()]:
        return None  # A whole section in the midst of a reply is part of what it says.
    return found


def _in_use(tag: re.Pattern[str], text: str) -> Iterator[re.Match[str]]:
    found = tag.finditer(unquoted(text))
    return (each for each in found if not is_in_a_sentence(text, each.start()))


class ThinkTags(Listener):
    """Passes a leading section on as reasoning while it arrives. Only the whole text tells for
    sure, so `conclude` puts right what was heard."""

    def __init__(self, listener: Listener) -> None:
        self._listener = listener
        self.reasoning = listener.reasoning  # type: ignore[method-assign]
        self._start()

    def _start(self) -> None:
        self._is_plain = False
        self._closing = ""
        self._has_closed = False
        self._held = ""
        self._blank: list[str] = []  # Leading white space, apart so that it is scanned only once.
        self._thought: list[str] = []
        self._said: list[str] = []

    def text(self, piece: str) -> None:
        if self._has_closed:
            self._say(piece)
        elif self._closing:
            self._think(piece)
        else:
            self._begin(piece)

    def discard(self) -> None:
        self._listener.discard()
        vars(self).pop("text", None)
        self._start()

    def _begin(self, piece: str) -> None:
        held = self._held + piece
        start = held.lstrip()
        if start in _BEGINNINGS:
            self._blank.append(held.removesuffix(start))
            self._held = start
        elif opening := _opening(start):
            self._closing, self._held = _TAGS[opening[1]], ""
            self._think(start[opening.end() :])
        else:
            self._is_plain = True
            # The rest of an ordinary reply goes straight to the listener, at no cost.
            self.text = self._listener.text  # type: ignore[method-assign]
            self._listener.text("".join([*self._blank, held]))

    def _think(self, piece: str) -> None:
        held, closing = self._held + piece, self._closing
        end = held.replace(f"`{closing}", " " * (len(closing) + 1)).find(closing)
        self._has_closed = end >= 0
        if not self._has_closed:  # The last characters may be the start of the tag.
            end = max(len(held) - len(closing), 0)
            end -= held[end - 1 : end] == "`"
        thought, self._held = held[:end], held[end:]
        if thought:
            self._thought.append(thought)
            self._listener.reasoning(thought)
        if self._has_closed:
            self._say(self._held[len(closing) :])

    def _say(self, piece: str) -> None:
        if piece := piece if self._said else piece.lstrip():
            self._said.append(piece)
            self._listener.text(piece)

    def conclude(self, written: str, reasoning: str, text: str) -> None:
        """Leave the listener with `text`, which is the answer in what the model has `written`."""
        thought = "".join(self._thought)
        if reasoning != thought and reasoning.startswith(thought):
            self._listener.reasoning(reasoning[len(thought) :])
        said = written if self._is_plain else "".join(self._said)
        if said != text:
            if said:
                self._listener.discard()
            if text:
                self._listener.text(text)
