"""Text files under one root, which neither a path nor a symlink can leave, less its secrets."""

from __future__ import annotations

import codecs
import os
import secrets
import stat
import threading
from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from pathlib import Path

from fourfold.errors import ConfigurationError
from fourfold.tools.secret_files import SecretFiles
from fourfold.tools.tool import ToolError

MAX_FILE_BYTES = 16 * 2**20
MAX_PATH_CHARS = 1024
_WRITING = threading.Lock()  # Or an edit could undo one that another run made meanwhile.
_MARKS = {  # UTF-32's little-endian mark begins with UTF-16's, so it comes first.
    codecs.BOM_UTF32_LE: "utf-32-le",
    codecs.BOM_UTF32_BE: "utf-32-be",
    codecs.BOM_UTF16_LE: "utf-16-le",
    codecs.BOM_UTF16_BE: "utf-16-be",
    codecs.BOM_UTF8: "utf-8",
}


@dataclass(frozen=True)
class Text:
    """A file's content, and the form in which it is stored."""

    content: str = ""
    mark: bytes = b""
    crlf: bool = False
    """Every line ends in CRLF, which `content` has as LF."""

    @classmethod
    def decode(cls, data: bytes, name: str) -> Text:
        mark = next((mark for mark in _MARKS if data.startswith(mark)), b"")
        encoding = _MARKS.get(mark, "utf-8")
        try:
            content = data[len(mark) :].decode(encoding)
        except UnicodeDecodeError as error:
            raise ToolError(
                f"{name} is not {encoding.upper()} text (see byte {error.start + len(mark)}): it "
                "is binary or in another encoding, and must be converted first."
            ) from None
        if "\0" in content:
            raise ToolError(f"{name} is binary, or UTF-16 without a byte order mark.")
        crlf = 0 < content.count("\r\n") == content.count("\n") and "\r\r\n" not in content
        return cls(content.replace("\r\n", "\n") if crlf else content, mark, crlf)

    def as_shown(self, text: str) -> str:
        """Other text with the line endings that `content` has."""
        return text.replace("\r\n", "\n") if self.crlf else text

    def encode(self, content: str) -> bytes:
        """Other content in this file's form."""
        if self.crlf:
            content = self.as_shown(content).replace("\n", "\r\n")
        if self.mark:
            content = content.removeprefix("\ufeff")
        return self.mark + content.encode(_MARKS.get(self.mark, "utf-8"))

    @property
    def form(self) -> str:
        """How it differs from UTF-8 with LF."""
        notes = [f"{_MARKS[self.mark].upper()} with a byte order mark"] if self.mark else []
        if self.crlf or "\r" in self.content:
            notes.append("CRLF line endings" if self.crlf else "mixed or CR line endings")
        return ", ".join(notes)


class Folder:
    def __init__(self, root: str | os.PathLike[str], allow_secrets: Iterable[str] = ()) -> None:
        self.root = Path(os.path.realpath(os.path.expanduser(root)))
        if not os.fspath(root) or not self.root.is_dir():
            raise ConfigurationError(f"the root {os.fspath(root)!r} is not a folder")
        self.secrets = SecretFiles(self.root, allow_secrets)

    def locate(self, path: str) -> Path:
        """Where a path leads, relative to the root and free of symlinks."""
        if "\0" in path or len(path) > MAX_PATH_CHARS:
            raise ToolError(f"A path has at most {MAX_PATH_CHARS:,} characters, and no NUL.")
        given = self.root / os.path.expanduser(path)
        real = Path(os.path.realpath(given))
        if not real.is_relative_to(self.root):
            raise ToolError(f"{path} is outside the root folder. Give a path relative to it.")
        # A link that is named .env leads to a secret too, whatever its target is called.
        for place in (real, Path(os.path.realpath(given.parent), given.name)):
            is_inside = place.is_relative_to(self.root)
            if is_inside and self.secrets.by_name(place.relative_to(self.root)):
                raise ToolError(f"{path} may hold secrets, and the user has not allowed it.")
        return real.relative_to(self.root)

    def _require_no_key(self, place: Path, path: str, content: str) -> None:
        if self.secrets.by_content(place, content):
            raise ToolError(f"{path}: the text has a private key, and the user has not allowed it.")

    @contextmanager
    def _opened(self, folder: Path, path: str, *, create: bool = False) -> Iterator[int]:
        """A located folder, reached without following links, in case one has appeared since."""
        try:
            fd = os.open(self.root, os.O_RDONLY | os.O_DIRECTORY)
            try:
                for part in folder.parts:
                    if create:
                        with suppress(FileExistsError):
                            os.mkdir(part, dir_fd=fd)
                    flags = os.O_RDONLY | os.O_DIRECTORY | os.O_NOFOLLOW
                    parent, fd = fd, os.open(part, flags, dir_fd=fd)
                    os.close(parent)
                yield fd
            finally:
                os.close(fd)
        except OSError as error:  # Its own message would give the root's location away.
            raise ToolError(f"{path}: {error.strerror}.") from None

    def is_folder(self, path: str) -> bool:
        return os.path.isdir(self.root / self.locate(path))

    def entries(self, path: str) -> list[tuple[str, os.stat_result]]:
        found = []
        with self._opened(self.locate(path), path) as fd:
            for name in sorted(os.listdir(fd)):
                with suppress(FileNotFoundError):
                    found.append((name, os.lstat(name, dir_fd=fd)))
        return found

    def read(self, path: str) -> Text:
        place = self.locate(path)
        with self._opened(place.parent, path) as folder:
            text = _read(folder, place.name or ".", path)
        self._require_no_key(place, path, text.content)
        return text

    def write(self, path: str, change: Callable[[Text], str], *, create: bool) -> Text:
        """Replace a file in one step with what `change` makes of it. Returns what it held."""
        place = self.locate(path)
        if path.endswith("/") or not place.name:
            raise ToolError(f"{path} names a folder, not a file.")
        with _WRITING, self._opened(place.parent, path, create=create) as folder:
            try:
                mode = stat.S_IMODE(os.lstat(place.name, dir_fd=folder).st_mode)
                before = _read(folder, place.name, path)
            except FileNotFoundError:
                if not create:
                    raise
                mode, before = None, Text()
            self._require_no_key(place, path, before.content)
            if mode is not None and not mode & stat.S_IWUSR:
                raise ToolError(f"{path} is read-only.")
            if "\0" in (content := change(before)):
                raise ToolError("The content has a NUL character, and only text can be written.")
            self._require_no_key(place, path, content)
            if len(data := before.encode(content)) > MAX_FILE_BYTES:
                raise ToolError(f"The content is over the limit of {MAX_FILE_BYTES:,} bytes.")
            _replace(folder, place.name, data, mode)
        return before


def _read(folder: int, name: str, path: str) -> Text:
    # Opening a pipe or a device can block, or act on it. The flags cover a swap after this look.
    if not stat.S_ISREG(mode := os.lstat(name, dir_fd=folder).st_mode):
        raise ToolError(f"{path} is {'a folder' if stat.S_ISDIR(mode) else 'not a regular file'}.")
    with open(os.open(name, os.O_NOFOLLOW | os.O_NONBLOCK, dir_fd=folder), "rb") as file:
        data = file.read(MAX_FILE_BYTES + 1) or b""
    if len(data) > MAX_FILE_BYTES:
        raise ToolError(f"{path} is over the limit of {MAX_FILE_BYTES:,} bytes.")
    return Text.decode(data, path)


def _replace(folder: int, name: str, data: bytes, mode: int | None) -> None:
    draft = f".fourfold-{secrets.token_hex(8)}"
    flags = os.O_WRONLY | os.O_CREAT | os.O_EXCL
    fd = os.open(draft, flags, 0o666 if mode is None else 0o600, dir_fd=folder)
    try:
        with open(fd, "wb") as file:
            file.write(data)
            file.flush()
            if mode is not None:
                os.fchmod(fd, mode)
            os.fsync(fd)
        os.replace(draft, name, src_dir_fd=folder, dst_dir_fd=folder)
    except BaseException:
        os.unlink(draft, dir_fd=folder)
        raise
    os.fsync(folder)
