"""Runs a model's Python in Monty, an interpreter that has no files, network or environment."""

from __future__ import annotations

import ast
import math
import threading
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from typing import TYPE_CHECKING

from fourfold.errors import ConfigurationError, require
from fourfold.support.values import shorten
from fourfold.tools.tool import Tool, ToolError, tool

if TYPE_CHECKING:
    from pydantic_monty import MontyRuntimeError, MontySession, MontySyntaxError, ResourceLimits

MAX_CODE_CHARS = 100_000
MODULES = (
    "asyncio, base64, binascii, bisect, collections, colorsys, copy, csv, dataclasses, datetime, "
    "decimal, fnmatch, functools, hashlib, itertools, json, keyword, math, os, pathlib, posixpath, "
    "random, re, stat, statistics, sys, time, tomllib, typing, unicodedata"
)
PYTHON_SUBSET = (
    "The sandbox runs part of Python. Functions, classes, dataclasses, comprehensions, f-strings, "
    "match, try and async work. These do not: yield, del, method decorators (property, "
    "staticmethod, classmethod), subclasses of built-in types or exceptions, input(), globals() "
    "and callable(). A generator expression is evaluated at once, so it must be finite. Only "
    f"these modules exist, some of them in part: {MODULES}. There are no files, network or "
    "environment variables."
)
_SHOWN_FRAMES = 6
_workers = threading.BoundedSemaphore(8)  # Or a turn's 64 calls could each take all their memory.


class CodeError(ToolError):
    """The code raised, or could not be run. The message is written for its author."""


class LimitError(CodeError):
    """The code ran out of time or memory, after which its session cannot be trusted."""


@dataclass(frozen=True)
class Sandbox:
    seconds: float
    memory_mb: int
    output_chars: int

    def __post_init__(self) -> None:
        for name, value in vars(self).items():
            if not isinstance(value, int | float) or not 0 < value < math.inf:
                raise ConfigurationError(f"{name} is a finite number above 0, not {value!r}")
        require("pydantic_monty", extra="sandbox")

    @contextmanager
    def session(self) -> Iterator[Session]:
        """A new process. This blocks, because `AsyncMonty` can abort the interpreter at exit."""
        from pydantic_monty import Monty

        limits: ResourceLimits = {
            "max_feed_duration_secs": self.seconds,
            "max_total_sleep_secs": self.seconds,
            "max_memory": int(self.memory_mb * 2**20),
        }
        with (
            _workers,
            Monty(max_processes=1, request_timeout=self.seconds + 2) as pool,
            pool.checkout(limits=limits) as worker,
        ):
            yield Session(worker, self)


class Session:
    """Pieces of code that share their globals, and what they have printed."""

    def __init__(self, worker: MontySession, sandbox: Sandbox) -> None:
        self._worker, self._sandbox = worker, sandbox
        self._labels: dict[str, str] = {}
        self._kept, self._dropped = "", 0

    @property
    def printed(self) -> str:
        cut = f"\n[{self._dropped:,} more characters of output were cut]\n"
        return self._kept + cut if self._dropped else self._kept

    def run(self, code: str, label: str = "") -> None:
        """Run code, which tracebacks name by its label, or leave out if it has none."""
        if len(code) > MAX_CODE_CHARS:
            raise CodeError(f"The code is over the limit of {MAX_CODE_CHARS:,} characters.")
        # A last expression would be copied to this process, where no limit holds.
        self.evaluate(f"{code}\n\nNone", label)

    def evaluate(self, code: str, label: str = "") -> object:
        from pydantic_monty import MontyError, MontyRuntimeError, MontySyntaxError

        self._labels[f"<python-input-{len(self._labels)}>"] = label
        limits = f"The limits are {self._sandbox.seconds:g} s and {self._sandbox.memory_mb} MB."
        try:
            return self._worker.feed_run(code, print_callback=self._collect)
        except (MontyRuntimeError, MontySyntaxError) as error:
            if isinstance(error.exception(), TimeoutError | MemoryError):
                raise LimitError(f"{self._traceback(error)}\n{limits}") from None
            raise CodeError(self._traceback(error)) from None
        except MontyError as error:
            raise LimitError(f"The sandbox stopped: {error}\n{limits}") from None

    def _collect(self, _stream: str, text: str) -> None:
        room = int(self._sandbox.output_chars) - len(self._kept)
        self._kept += text[:room]
        self._dropped += max(0, len(text) - room)

    def _traceback(self, error: MontyRuntimeError | MontySyntaxError) -> str:
        frames = [
            f"{label}, line {frame.line}: {shorten((frame.source_line or '').strip(), 300)}"
            for frame in error.traceback()
            if (label := self._labels.get(frame.filename))
        ]
        message = shorten(error.display("type-msg"), 1000)
        return "\n".join([*list(dict.fromkeys(frames))[-_SHOWN_FRAMES:], message])


def parse(code: str) -> ast.Module | None:
    """The syntax tree, if there is one. The sandbox has the last word on what is valid."""
    try:
        return ast.parse(code) if len(code) <= MAX_CODE_CHARS else None
    except (SyntaxError, ValueError, RecursionError, MemoryError):
        return None


def _printing_last_value(code: str) -> str:
    tree = parse(code)
    if not (tree and tree.body and isinstance(last := tree.body[-1], ast.Expr)):
        return code
    lines = code.encode().splitlines(keepends=True)  # Columns count bytes.
    start = sum(map(len, lines[: last.lineno - 1])) + last.col_offset
    source = b"".join(lines)
    return (
        f"{source[:start].decode()}_ = {source[start:].decode()}\nif _ is not None: print(repr(_))"
    )


def python_tool(*, seconds: float = 10, memory_mb: int = 256, output_chars: int = 20_000) -> Tool:
    """A tool named `python`, each call of which runs in a new process under these limits."""
    sandbox = Sandbox(seconds, memory_mb, output_chars)

    def python(code: str) -> str:
        with sandbox.session() as session:
            try:
                session.run(_printing_last_value(code), "code")
            except CodeError as error:
                raise ToolError(f"{session.printed}\n{error}".lstrip("\n")) from None
            return session.printed or "The code ran and printed nothing."

    description = (
        "Run Python code, and get what it prints and the value of its last expression. Nothing is "
        f"kept between calls. A call has {seconds:g} s and {memory_mb} MB. {PYTHON_SUBSET}"
    )
    # The margin is for the wait for a worker.
    return tool(python, description=description, effect="read", timeout=seconds + 300)
