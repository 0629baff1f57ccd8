"""`fourfold run`."""

import sys
from pathlib import Path
from typing import Annotated, BinaryIO

from pydantic import ValidationError
from typer import Argument, Option

from fourfold import ConfigurationError, Media
from fourfold.cli.options import AgentOptions, OutputOptions
from fourfold.cli.terminal import reporting
from fourfold.runtime.runs.orders import MAX_TASK_CHARS
from fourfold.stores import RunKey

_MEDIA_SUFFIXES = {".png", ".jpg", ".jpeg", ".gif", ".webp", ".pdf"}


def run(
    task: Annotated[str, Argument(metavar="TASK", help="What to do. - reads it from stdin.")],
    options: AgentOptions,
    output: OutputOptions,
    attach: Annotated[
        list[Path] | None,
        Option(metavar="FILE", help="An image, a PDF or a text file. May be repeated."),
    ] = None,
    conversation: Annotated[
        str | None, Option(metavar="ID", help="Carry history from the runs with the same ID.")
    ] = None,
    run_id: Annotated[
        str | None, Option(metavar="ID", help="An id that exists makes no second run.")
    ] = None,
    owner: Annotated[
        str | None, Option(metavar="TEXT", help="Whose run and conversation it is.")
    ] = None,
    param: Annotated[
        list[str] | None,
        Option(metavar="NAME=VALUE", help="Fills ${parameters.NAME}. May be repeated."),
    ] = None,
) -> None:
    """Give an agent a task, and show the run as it happens."""
    from fourfold.cli.build import build
    from fourfold.cli.earlier import Earlier
    from fourfold.cli.watch import Watch

    with reporting(output, answers=True) as terminal:
        text = _read_text(sys.stdin.buffer, "stdin") if task == "-" else task
        parts = [text, *map(_attachment, attach or ())]
        built = build(options, earlier=Earlier(owner or "", conversation, run_id))
        parameters = _parameters(param or [])
        if built.declared:
            if "question" in parameters:
                raise ConfigurationError("TASK is the question; leave out --param question")
            built.declared.request({"question": text} | parameters)  # Refuses a missing one.
        stream = built.agent.stream(
            parts,
            deps=built.deps,
            conversation=conversation,
            run_id=run_id,
            owner=owner,
            parameters=parameters,
        )
        key = RunKey(built.agent.name, owner or "", stream.run_id)
        Watch(built, key, terminal).to_the_end(stream)


def _parameters(pairs: list[str]) -> dict[str, str]:
    found: dict[str, str] = {}
    for pair in pairs:
        name, has_value, value = pair.partition("=")
        if not (name and has_value) or name in found:
            raise ConfigurationError(f"--param takes NAME=VALUE, once for each name, not {pair!r}")
        found[name] = value
    return found


def _attachment(path: Path) -> str | Media:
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
