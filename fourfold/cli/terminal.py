"""What a command prints, and how it fails."""

from __future__ import annotations

import json
import os
import sys
import traceback
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from typing import TextIO

from fourfold import FourfoldError, Result, Usage
from fourfold.cli.options import OutputOptions
from fourfold.messages import Event, RunEnded
from fourfold.support.values import Json, plain

EXIT_CODES = {"completed": 0, "stopped": 1, "failed": 1, "waiting": 3, "cancelled": 130}


def notice(line: str) -> None:
    print(plain(" ".join(line.split())), file=sys.stderr, flush=True)


def suggest(commands: list[str], file: TextIO) -> None:
    if commands:
        lines = [plain(command).replace("\n", r"\n") for command in commands]
        print("To go on:", *lines, sep="\n  ", file=file, flush=True)


class Terminal:
    def __init__(self, options: OutputOptions, *, answers: bool) -> None:
        self.as_json = options.as_json
        self.can_ask = not options.as_json and os.isatty(0) and os.isatty(2)
        self._is_piped = answers and not options.as_json and not os.isatty(1)
        self.stdout = _reserve_stdout() if options.as_json or self._is_piped else sys.stdout
        self.screen = sys.stderr if self._is_piped else self.stdout
        """For what a person reads, as opposed to the answer that a program reads."""
        sys.stdout.reconfigure(errors="backslashreplace", line_buffering=True)  # type: ignore[union-attr]

    def print_json(self, value: Json) -> None:
        print(json.dumps(value), file=self.stdout, flush=True)

    def pipe_answer(self, events: Sequence[Event]) -> None:
        """Exactly as the model gave it. The report of a run that did not complete is no answer."""
        match events[-1:]:
            case [RunEnded(status="completed", output=answer)] if self._is_piped:
                print(answer.removesuffix("\n"), file=self.stdout, flush=True)


@contextmanager
def reporting(options: OutputOptions, *, answers: bool = False) -> Iterator[Terminal]:
    """The frame of a command: whatever goes wrong becomes one line, and one object with --json.
    A command that `answers` a task keeps a piped stdout for the answer."""
    terminal = Terminal(options, answers=answers)
    if options.verbose:
        _log_to_stderr()
    try:
        yield terminal
    except BrokenPipeError:
        raise
    except (Exception, KeyboardInterrupt) as error:
        report = _report(error)
        if options.verbose:
            print(plain(traceback.format_exc()), file=sys.stderr)
        notice(f"error: {report['detail']}")
        if options.as_json:
            terminal.print_json(report)
        raise SystemExit(EXIT_CODES[report["status"]]) from None


def _report(error: BaseException) -> Json:
    """The run so far, or an empty result where none began."""
    if isinstance(error, KeyboardInterrupt):
        return Result("", "cancelled", "cancelled", "interrupted", "", Usage(), []).to_dict()
    result = Result("", "failed", "error", "", "", Usage(), [])
    detail = f"{type(error).__name__}: {error}"
    if isinstance(error, FourfoldError):
        result, detail = error.result or result, str(error)
    return result.to_dict() | {"detail": detail, "error": type(error).__name__}


def _reserve_stdout() -> TextIO:
    """Keep stdout to ourselves, and send others' writes to stderr, a child process's included."""
    sys.stdout.flush()
    reserved = os.fdopen(os.dup(1), "w", encoding="utf-8")
    os.dup2(2, 1)
    return reserved


def _log_to_stderr() -> None:
    import structlog

    structlog.configure(
        processors=[
            structlog.processors.add_log_level,
            structlog.processors.TimeStamper(fmt="iso"),
            structlog.processors.JSONRenderer(),
        ],
        logger_factory=structlog.PrintLoggerFactory(sys.stderr),
    )
