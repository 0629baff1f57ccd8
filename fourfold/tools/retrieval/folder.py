"""Which files of a folder are documents, and which of them have changed. Everything here blocks."""

from __future__ import annotations

import os
import stat
from collections.abc import Iterator, Mapping
from pathlib import Path, PurePath
from typing import NamedTuple

from fourfold.errors import ConfigurationError
from fourfold.support.values import digest, encodable
from fourfold.tools.retrieval.documents import READERS, READING_VERSION, Document, Source, read
from fourfold.tools.retrieval.results import IndexReport
from fourfold.tools.secret_files import SecretFiles

MAX_FILE_BYTES = 256 * 2**20
HOLDS_A_KEY = "it has a private key in it (--allow-secret takes it in)"
_PASSAGES_PER_BATCH = 256


class Reading(NamedTuple):
    """How the files are read."""

    encoding: str
    secrets: SecretFiles

    @property
    def mark(self) -> str:
        return digest(str(READING_VERSION), self.encoding, *self.secrets.allowed)


class File(NamedTuple):
    name: str
    path: Path
    size: int
    stamp: str
    """Differs whenever the file may have been written to, or is to be read in another way."""


class Known(NamedTuple):
    """A file as the index last saw it."""

    stamp: str
    digest: str
    problem: str


class Loaded(NamedTuple):
    file: File
    state: Known
    document: Document | None
    """None if the content is as it was."""


def scan(root: Path, reading: Reading, report: IndexReport) -> list[File]:
    """The documents. What is left out or cannot be listed goes into the report."""
    files: list[File] = []
    mark = reading.mark

    def name_of(path: str | Path) -> str:
        return Path(path).relative_to(root).as_posix()

    def fail(error: OSError) -> None:
        if Path(error.filename) == root:
            raise ConfigurationError(f"cannot read the folder {root}: {error.strerror}")
        report.failed[encodable(name_of(error.filename))] = str(error.strerror)

    for parent, folders, names in os.walk(root, onerror=fail):
        folders[:] = sorted(name for name in folders if not name.startswith("."))
        links = [name for name in folders if Path(parent, name).is_symlink()]
        for path in (Path(parent, n) for n in sorted(names + links) if not n.startswith(".")):
            name = name_of(path)
            try:
                if reason := _why_not(path, root, reading.secrets):
                    report.left_out[encodable(name)] = reason
                elif name != encodable(name):
                    report.failed[encodable(name)] = "its name is not UTF-8: rename it"
                else:
                    found = path.stat()
                    stamp = f"{found.st_size} {found.st_mtime_ns} {found.st_ctime_ns} {mark}"
                    files.append(File(name, path, found.st_size, stamp))
            except OSError as error:
                fail(error)
    return files


def _why_not(path: Path, root: Path, secrets: SecretFiles) -> str | None:
    target = path
    if path.is_symlink():
        target = Path(os.path.realpath(path))
        if not target.is_relative_to(root):
            return "a link that leads out of the folder"
        if any(part.startswith(".") for part in target.relative_to(root).parts):
            return "a link to a hidden file"
        if target.is_dir():
            return "a link to a folder that is read under its own name"
    if path.suffix.lower() not in READERS:
        return "not text, Markdown, HTML, PDF, JSON Lines, .docx or .xlsx"
    if any(secrets.by_name(place.relative_to(root)) for place in {path, target}):
        return "it may hold secrets (--allow-secret takes it in)"
    if path.name.startswith("~$"):
        return "the lock of a file that is open in Word or Excel"
    found = path.stat()
    if not stat.S_ISREG(found.st_mode):
        return "not a regular file"
    return None if found.st_size else "an empty file"


def load_batch(files: Iterator[File], known: Mapping[str, Known], reading: Reading) -> list[Loaded]:
    """The next few files, so that small ones share requests and a transaction."""
    batch, passages = [], 0
    for file in files:
        batch.append(loaded := _load(file, known.get(file.name), reading))
        passages += 1 + len(loaded.document.pieces if loaded.document else ())
        if passages >= _PASSAGES_PER_BATCH:
            break
    return batch


def _load(file: File, before: Known | None, reading: Reading) -> Loaded:
    try:
        if file.size > MAX_FILE_BYTES:
            raise OSError(0, f"it is larger than {MAX_FILE_BYTES >> 20} MiB: split it")
        content = file.path.read_bytes()
    except OSError as error:  # With no stamp, the next update tries again.
        return Loaded(file, Known("", "", str(error.strerror)), Document())
    fingerprint = digest(content)
    if before and before.digest == fingerprint and before.stamp.endswith(reading.mark):
        return Loaded(file, before._replace(stamp=file.stamp), None)
    document = read(file.name, Source(content, reading.encoding))
    # The bytes also have a record's other fields, and the passages what was packed or encoded.
    texts = (content.decode("latin-1"), "\n".join(piece.text for piece in document.pieces))
    if any(reading.secrets.by_content(PurePath(file.name), text) for text in texts):
        document = Document(problems=[HOLDS_A_KEY])
    return Loaded(file, Known(file.stamp, fingerprint, document.problem), document)
