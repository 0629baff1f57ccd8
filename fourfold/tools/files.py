"""Tools that read, list, search, write and edit the text files under one folder."""

from __future__ import annotations

import os
import re
import stat
import time
from collections.abc import Callable, Iterable, Iterator
from fnmatch import fnmatchcase
from pathlib import PurePosixPath
from typing import Annotated

from pydantic import Field

from fourfold.support.values import shorten
from fourfold.tools.folder import Folder, Text
from fourfold.tools.line_patterns import matcher
from fourfold.tools.tool import Tool, ToolError, tool

PAGE_CHARS = 30_000  # Under `Limits.result_chars`, so that a page is not paged again.
PAGE_ENTRIES = 500
MAX_MATCHES = 100
MAX_SEARCHED_LINE = 10_000
SEARCH_SECONDS = 10
_UNSEARCHED = ("node_modules", "__pycache__")
_LINE = re.compile(r"[^\n]*\n|[^\n]+")

Position = Annotated[int, Field(ge=1)]
Pattern = Annotated[str, Field(min_length=1, max_length=500)]


def file_tools(
    root: str | os.PathLike[str], *, write: bool = False, allow_secrets: Iterable[str] = ()
) -> list[Tool]:
    """`read_file`, `list_files` and `search_files` under `root`.

    Args:
        write: Also give `write_file` and `edit_file`.
        allow_secrets: Paths or globs, relative to `root`, that the tools may use although they
            look like secrets, such as ".env.test".
    """
    files = _Files(Folder(root, allow_secrets))
    reads = (files.read_file, files.list_files, files.search_files)
    tools = [tool(read, effect="read") for read in reads]
    if write:
        tools.append(tool(files.write_file, effect="idempotent", verify=files.holds))
        tools.append(tool(files.edit_file, effect="write", verify=files.is_edited))
    return tools


class _Files:
    def __init__(self, folder: Folder) -> None:
        self.folder = folder

    def read_file(
        self, path: str, line: Position = 1, lines: Position = 1000, column: Position = 1
    ) -> str:
        """Read a text file. Notes in square brackets at the end are not part of it.

        Args:
            path: Relative to the root folder.
            line: The first line to read.
            lines: How many lines to read at most.
            column: Where to start in the first line, to go on with a very long one.
        """
        text = self.folder.read(path)
        rows = _LINE.findall(text.content)
        if line > max(len(rows), 1):
            raise ToolError(f"{path} has only {len(rows)} lines.")
        wanted = "".join(rows[line - 1 : line - 1 + lines])
        if column > 1 and column > len("".join(rows[line - 1 : line])):
            raise ToolError(f"Line {line} of {path} has no column {column}.")
        page = wanted[column - 1 : column - 1 + PAGE_CHARS]
        is_cut = column - 1 + len(page) < len(wanted)
        if is_cut and "\n" in page:
            page = page[: page.rindex("\n") + 1]
        notes = [f"The file has {text.form}."] if text.form else []
        if not rows:
            notes.append("The file is empty.")
        elif is_cut and "\n" not in page:
            notes.append(f"The line is cut. Go on with line={line}, column={column + len(page)}.")
        elif page.endswith("\n") and (following := line + page.count("\n")) <= len(rows):
            notes.append(f"There are {len(rows)} lines. Go on with line={following}.")
        return f"{page}\n[{' '.join(notes)}]" if notes else page

    def list_files(self, path: str = ".", start: Position = 1) -> str:
        """List what is in a folder.

        Args:
            path: Relative to the root folder.
            start: The first entry to show.
        """
        entries = self.folder.entries(path)
        if start > max(len(entries), 1):
            raise ToolError(f"{path} has only {len(entries)} entries.")
        rows = [_described(*entry) for entry in entries[start - 1 : start - 1 + PAGE_ENTRIES]]
        if (following := start + len(rows)) <= len(entries):
            rows.append(f"[There are {len(entries)} entries. Go on with start={following}.]")
        return "\n".join(rows) or "[The folder is empty.]"

    def search_files(self, pattern: Pattern, path: str = ".", glob: Pattern = "*") -> str:
        """Find the lines that match a pattern. Symlinks, hidden folders, node_modules and
        __pycache__ are searched only if given as the path.

        Args:
            pattern: A regular expression, without look-around or backreferences. Begin it with
                (?i) to ignore case.
            path: A file or folder, relative to the root folder.
            glob: Only files whose name or path matches this, such as *.py.
        """
        found: list[str] = []
        skipped: list[str] = []
        try:
            for match in self._matches(matcher(pattern), path, glob, skipped):
                if len(found) == MAX_MATCHES:
                    found.append(f"[There are over {MAX_MATCHES} matches. Narrow the search.]")
                    break
                found.append(match)
        except TimeoutError:
            found.append(f"[The search was stopped after {SEARCH_SECONDS} s. Narrow it.]")
        rows = found or ["No matches."]
        if skipped:
            rows.append(f"[{len(skipped)} not searched: {shorten(' '.join(skipped), 1000)}]")
        return "\n".join(rows)

    def _matches(
        self, matches: Callable[[str], bool], path: str, glob: str, skipped: list[str]
    ) -> Iterator[str]:
        deadline = time.monotonic() + SEARCH_SECONDS
        for name, text in self._texts(path, glob, skipped, deadline):
            for number, row in enumerate(_LINE.finditer(text.content), 1):
                _require_time(deadline)
                if len(line := row[0].rstrip("\r\n")) > MAX_SEARCHED_LINE:
                    skipped.append(f"{name}:{number} is over {MAX_SEARCHED_LINE:,} characters.")
                elif matches(line):
                    yield f"{name}:{number}: {shorten(line, 250)}"

    def _texts(
        self, path: str, glob: str, skipped: list[str], deadline: float
    ) -> Iterator[tuple[str, Text]]:
        if not self.folder.is_folder(path):
            yield _shown(path), self.folder.read(path)
            return
        globs = (glob.removeprefix("./"), glob.removeprefix("./").replace("**/", ""), f"*/{glob}")
        is_unmatched = glob != "*"
        pending = [(PurePosixPath(self.folder.locate(path)), True)]
        while pending:
            _require_time(deadline)
            place, is_folder = pending.pop()
            try:
                if is_folder:
                    for name, status in reversed(self.folder.entries(str(place))):
                        if stat.S_ISREG(status.st_mode):
                            pending.append((place / name, False))
                        elif stat.S_ISDIR(status.st_mode) and _is_searched(name):
                            pending.append((place / name, True))
                elif any(fnmatchcase(str(place), each) for each in globs):
                    is_unmatched = False
                    yield _shown(str(place)), self.folder.read(str(place))
            except ToolError as error:
                skipped.append(str(error))
        if is_unmatched and not skipped:
            raise ToolError("No file matches the glob. It is one pattern, without braces.")

    def write_file(self, path: str, content: str) -> str:
        """Create a text file, with its folders, or replace all that is in one.

        Args:
            path: Relative to the root folder.
            content: The whole text. An existing file keeps its encoding and CRLF line endings.
        """
        before = self.folder.write(path, lambda _: content, create=True)
        if "\r" in before.content and not before.crlf:
            return f"Wrote {path}. It had {before.form}, and now has the line endings you gave."
        return f"Wrote {path}, keeping {before.form}." if before.form else f"Wrote {path}."

    def holds(self, path: str, content: str) -> tuple[bool, str]:
        text = self.folder.read(path)
        return text.encode(text.content) == text.encode(content), f"read {path} back"

    def edit_file(
        self, path: str, old_text: Annotated[str, Field(min_length=1)], new_text: str
    ) -> str:
        """Replace one exact piece of a text file, and keep the rest as it is.

        Args:
            path: Relative to the root folder.
            old_text: As read_file shows it, with enough around it to occur only once.
            new_text: What takes its place. Empty text deletes it.
        """

        def edited(text: Text) -> str:
            old, new = text.as_shown(old_text), text.as_shown(new_text)
            if old == new:
                raise ToolError("old_text and new_text are the same.")
            at = _only_place(old, text, path)
            return text.content[:at] + new + text.content[at + len(old) :]

        before = self.folder.write(path, edited, create=False)
        line = _line_at(before.content.index(before.as_shown(old_text)), before)
        return f"Edited {path} at line {line}."

    def is_edited(self, path: str, old_text: str, new_text: str) -> tuple[bool, str]:
        text = self.folder.read(path)
        old, new = text.as_shown(old_text), text.as_shown(new_text)
        # The old text was there once, so it is left only where the new text repeats it.
        is_gone = old not in (text.content.replace(new, "\0", 1) if old in new else text.content)
        return new in text.content and is_gone, f"read {path} back"


def _only_place(old: str, text: Text, path: str) -> int:
    if (first := text.content.find(old)) < 0:
        hint = "Read the file, and copy the text exactly."
        if old.strip() and "".join(old.split()) in "".join(text.content.split()):
            hint = "It is there with other spaces, tabs or line endings. Copy those exactly."
        raise ToolError(f"old_text is not in {path}. {hint}")
    if (second := text.content.find(old, first + 1)) >= 0:
        raise ToolError(
            f"old_text is in {path} more than once, first at lines {_line_at(first, text)} and "
            f"{_line_at(second, text)}. Add the text around the one that you mean."
        )
    return first


def _line_at(offset: int, text: Text) -> int:
    return text.content.count("\n", 0, offset) + 1


def _require_time(deadline: float) -> None:
    if time.monotonic() > deadline:
        raise TimeoutError


def _is_searched(folder: str) -> bool:
    return not folder.startswith(".") and folder not in _UNSEARCHED


def _shown(name: str) -> str:
    """A name with a line break in it must not pass for two."""
    return name if name.isprintable() else repr(name)


def _described(name: str, status: os.stat_result) -> str:
    kinds = {stat.S_IFDIR: "/", stat.S_IFLNK: " (link)", stat.S_IFREG: f" ({status.st_size} bytes)"}
    return _shown(name) + kinds.get(stat.S_IFMT(status.st_mode), " (special file)")
