"""From what a person typed and attached to a new run."""

from __future__ import annotations

import os
import sys
from collections.abc import Sequence
from pathlib import Path
from typing import TYPE_CHECKING, Any, BinaryIO

from pydantic import ValidationError

from fourfold import ConfigurationError, Media, Stream
from fourfold.cli.options import TurnOptions
from fourfold.runtime.runs.orders import MAX_TASK_CHARS

if TYPE_CHECKING:
    from fourfold.cli.build import Built

_MEDIA_SUFFIXES = {".png", ".jpg", ".jpeg", ".gif", ".webp", ".pdf"}


def new_turn(
    built: Built,
    text: str,
    attached: Sequence[str | Media],
    turn: TurnOptions,
    run_id: str | None = None,
) -> Stream[Any]:
    parameters = _parameters(turn.param or [])
    if built.declared:
        if "question" in parameters:
            raise ConfigurationError("TASK is the question; leave out --param question")
        built.declared.request({"question": text} | parameters)  # Refuses a missing one.
    return built.agent.stream(
        [text, *attached],
        deps=built.deps,
        conversation=turn.conversation,
        run_id=run_id,
        owner=turn.owner,
        parameters=parameters,
    )


def text_of(argument: str) -> str:
    return _read_text(sys.stdin.buffer, "stdin") if argument == "-" else argument


def _parameters(pairs: list[str]) -> dict[str, str]:
    found: dict[str, str] = {}
    for pair in pairs:
        name, has_value, value = pair.partition("=")
        if not (name and has_value) or name in found:
            raise ConfigurationError(f"--param takes NAME=VALUE, once for each name, not {pair!r}")
        found[name] = value
    return found


def attachment(path: Path) -> str | Media:
    path = Path(os.path.expanduser(path))
    try:
        if path.suffix.lower() in _MEDIA_SUFFIXES:
            return Media.load(path)
        with path.open("rb") as file:
            return f"Attached file {path.name}:\n{_read_text(file, str(path))}"
    except OSError as error:
        raise ConfigurationError(f"cannot attach {path}: {error.strerror}") from error
    except ValidationError as error:
        raise ConfigurationError(f"cannot attach {path}: it is empty") from error


def _read_text(file: BinaryIO, name: str) -> str:
    content = file.read(MAX_TASK_CHARS + 1)
    if len(content) > MAX_TASK_CHARS:
        raise ConfigurationError(f"{name} is longer than {MAX_TASK_CHARS:,} bytes")
    try:
        return content.decode("utf-8-sig")
    except UnicodeDecodeError as error:
        raise ConfigurationError(
            f"{name} is not UTF-8 text. Save it as UTF-8, or attach a PNG, JPEG, GIF, WebP or PDF."
        ) from error
