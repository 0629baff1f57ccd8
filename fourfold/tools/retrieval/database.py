"""The index file: SQLite, with a vector and keywords for each passage. Everything here blocks.

Vectors are kept by the digest of their text, and are committed before the passages that use them.
So an edit, a rename or an interrupted update never pays for the same text twice.
"""

from __future__ import annotations

import json
import math
import sqlite3
import threading
import uuid
from collections.abc import Iterable, Iterator, Sequence
from contextlib import closing, contextmanager
from pathlib import Path
from typing import Any

import numpy as np

from fourfold.errors import ConfigurationError, ModelError, StoreError
from fourfold.tools.keywords import searchable, terms_of
from fourfold.tools.retrieval.documents import Document
from fourfold.tools.retrieval.folder import Known, Loaded
from fourfold.tools.retrieval.results import Passage, Vectors

_APPLICATION, _FORMAT = 0x34666978, 1
_KEYWORD_CANDIDATES = 200
_SCHEMA = f"""
PRAGMA application_id = {_APPLICATION};
PRAGMA user_version = {_FORMAT};
CREATE TABLE settings (name TEXT PRIMARY KEY, value TEXT);
CREATE TABLE files (name TEXT PRIMARY KEY, stamp TEXT, digest TEXT, problem TEXT);
CREATE TABLE vectors (digest TEXT PRIMARY KEY, vector BLOB);
CREATE TABLE passages (row INTEGER PRIMARY KEY, file TEXT, location TEXT, id TEXT,
                       digest TEXT REFERENCES vectors, text TEXT);
CREATE INDEX passages_of_file ON passages (file);
CREATE INDEX passages_of_vector ON passages (digest);
CREATE TABLE records (file TEXT, location TEXT, fields TEXT, PRIMARY KEY (file, location));
CREATE VIRTUAL TABLE keywords USING fts5 (words, tokenize = 'porter unicode61 remove_diacritics 2')
"""


class Database:
    def __init__(self, path: Path) -> None:
        self.path = path
        self._loading = threading.Lock()
        self._loaded: tuple[str, Any, Vectors] | None = None

    @contextmanager
    def _connection(self, *, create: bool = False) -> Iterator[sqlite3.Connection]:
        """A new one each time, so that any thread may have one."""
        try:
            if create:
                self.path.parent.mkdir(parents=True, exist_ok=True)
                if not self.path.exists():  # It holds the documents' text, whoever may read those.
                    self.path.touch(mode=0o600)
            address = f"{self.path.as_uri()}?mode=rw"
            with closing(sqlite3.connect(address, timeout=60, uri=True)) as db:
                db.execute("PRAGMA foreign_keys = ON")
                db.execute("PRAGMA secure_delete = ON")
                db.execute("PRAGMA page_size = 16384")  # Smaller pages waste room on vectors.
                yield db
        except sqlite3.IntegrityError as error:
            raise StoreError(f"another update changed {self.path} meanwhile: try again") from error
        except (sqlite3.Error, OSError) as error:
            raise StoreError(f"cannot use the index {self.path}: {error}") from error

    @contextmanager
    def _transaction(self, *, write: bool = False) -> Iterator[sqlite3.Connection]:
        with self._connection(create=write) as db, db:
            db.execute("BEGIN IMMEDIATE" if write else "BEGIN")
            if write and not db.execute("SELECT 1 FROM sqlite_master").fetchone():
                for statement in _SCHEMA.split(";"):
                    db.execute(statement)
            if db.execute("PRAGMA application_id").fetchone() != (_APPLICATION,):
                raise ConfigurationError(f"{self.path} is not a fourfold index")
            if db.execute("PRAGMA user_version").fetchone() != (_FORMAT,):
                raise ConfigurationError(
                    f"{self.path} has another format: delete it, and index again"
                )
            yield db

    def exists(self) -> bool:
        return self.path.exists() and self.path.stat().st_size > 0

    def settings(self) -> dict[str, str]:
        if not self.exists():
            return {}
        with self._transaction() as db:
            return _settings(db)

    def begin_update(self, folder: str, encoding: str) -> dict[str, Known]:
        with self._transaction(write=True) as db:
            _set(db, folder=folder, encoding=encoding)
            return {name: Known(*state) for name, *state in db.execute("SELECT * FROM files")}

    def without_vector(self, batch: Sequence[Loaded]) -> list[tuple[str, str]]:
        """The digest and text of each passage that has yet to be embedded."""
        texts = {p.digest: p.text for one in batch if one.document for p in one.document.pieces}
        with self._transaction() as db:
            present = "SELECT 1 FROM vectors WHERE digest = ?"
            return [item for item in texts.items() if not db.execute(present, item[:1]).fetchone()]

    def add_vectors(self, embedder: str, digests: Sequence[str], vectors: Vectors) -> None:
        with self._transaction(write=True) as db:
            vectors = self._checked(_settings(db), embedder, vectors, len(digests))
            _set(db, embedder=embedder, dimensions=str(vectors.shape[1]), untidy="yes")
            rows = zip(digests, (vector.tobytes() for vector in vectors), strict=True)
            db.executemany("INSERT OR IGNORE INTO vectors VALUES (?, ?)", rows)

    def require_embedder(self, settings: dict[str, str], embedder: str) -> None:
        if (recorded := settings.get("embedder", embedder)) != embedder:
            raise ConfigurationError(
                f"{self.path} was built with {recorded}, so it cannot be used with {embedder}: "
                "name that embedder, or use another index file"
            )

    def _checked(
        self, settings: dict[str, str], embedder: str, raw: Vectors, count: int
    ) -> Vectors:
        """The vectors at unit length, if they can be compared with the index's."""
        self.require_embedder(settings, embedder)
        vectors = np.asarray(raw, "<f4")
        if vectors.ndim != 2 or len(vectors) != count or not vectors.size:
            raise ModelError(f"{embedder} did not give one vector for each of {count} texts")
        if not np.isfinite(vectors).all():
            raise ModelError(f"{embedder} gave a vector with NaN or infinity in it")
        if (size := str(vectors.shape[1])) != settings.get("dimensions", size):
            raise ConfigurationError(
                f"{self.path} has vectors of {settings['dimensions']} numbers, but {embedder} "
                f"now gives {size}: it is another model"
            )
        unit: Vectors = vectors / np.linalg.norm(vectors, axis=1, keepdims=True).clip(1e-12)
        return unit

    def save(self, batch: Sequence[Loaded]) -> None:
        with self._transaction(write=True) as db:
            # Every deletion first: FTS5 writes its buffer out whenever row numbers go backwards.
            _forget(db, [file.name for file, _, document in batch if document])
            for file, state, document in batch:
                if document:
                    _insert(db, file.name, document)
                db.execute("REPLACE INTO files VALUES (?, ?, ?, ?)", (file.name, *state))

    def forget(self, names: Sequence[str]) -> None:
        with self._transaction(write=True) as db:
            _forget(db, names)

    def finish_update(self) -> int:
        """Erase what is left of deleted passages, and count the others."""
        with self._transaction(write=True) as db:
            if db.execute("DELETE FROM settings WHERE name = 'untidy'").rowcount:
                db.execute(
                    "DELETE FROM vectors WHERE digest IN "
                    "(SELECT digest FROM vectors EXCEPT SELECT digest FROM passages)"
                )
            if deletion := _settings(db).get("unerased"):
                # FTS5 only notes a deletion, and keeps the words until it merges its segments.
                db.execute("INSERT INTO keywords (keywords) VALUES ('optimize')")
            [count] = db.execute("SELECT count(*) FROM passages").fetchone()
        if deletion:
            with self._connection() as db, db:
                db.execute("VACUUM")  # `secure_delete` misses what rows left behind as they moved.
                db.execute("DELETE FROM settings WHERE (name, value) = ('unerased', ?)", [deletion])
        return int(count)

    def search(
        self, query: str, embedder: str, vector: Vectors, k: int, keyword_share: float
    ) -> list[Passage]:
        """Rank by a weighted sum of cosine similarity and the match of keywords."""
        with self._transaction() as db:
            settings = _settings(db)
            vector = self._checked(settings, embedder, vector, 1)[0]
            rows, matrix = self._vectors(db, settings.get("revision", ""), len(vector))
            scores = (matrix @ vector).clip(0, 1) * (1 - keyword_share)
            for row, match in _keyword_matches(db, terms_of(query), len(rows)):
                scores[rows.searchsorted(row)] += keyword_share * match
            best = np.argsort(-scores, kind="stable")[:k]
            return [_passage(db, int(rows[at]), float(scores[at])) for at in best]

    def _vectors(self, db: sqlite3.Connection, revision: str, size: int) -> tuple[Any, Vectors]:
        """Each passage's row and vector, kept in memory until the passages change."""
        with self._loading:
            if self._loaded is None or self._loaded[0] != revision:
                self._loaded = None
                [count] = db.execute("SELECT count(*) FROM passages").fetchone()
                rows, matrix = np.empty(count, np.int64), np.empty((count, size), np.float32)
                found = "SELECT row, vector FROM passages JOIN vectors USING (digest) ORDER BY row"
                for at, (row, vector) in enumerate(db.execute(found)):
                    rows[at], matrix[at] = row, np.frombuffer(vector, "<f4")
                self._loaded = revision, rows, matrix
            return self._loaded[1:]


def _settings(db: sqlite3.Connection) -> dict[str, str]:
    return dict(db.execute("SELECT name, value FROM settings"))


def _set(db: sqlite3.Connection, **settings: str) -> None:
    db.executemany("REPLACE INTO settings VALUES (?, ?)", settings.items())


def _forget(db: sqlite3.Connection, names: Iterable[str]) -> None:
    if files := [(name,) for name in names]:
        rows_of = "SELECT row FROM passages WHERE file = ?"
        rows = sorted(row for file in files for row in db.execute(rows_of, file))
        db.executemany("DELETE FROM keywords WHERE rowid = ?", rows)
        db.executemany("DELETE FROM passages WHERE row = ?", rows)
        db.executemany("DELETE FROM records WHERE file = ?", files)
        db.executemany("DELETE FROM files WHERE name = ?", files)
        _set(db, revision=uuid.uuid4().hex, untidy="yes")
        if rows:
            _set(db, unerased=uuid.uuid4().hex)


def _insert(db: sqlite3.Connection, name: str, document: Document) -> None:
    [last] = db.execute("SELECT coalesce(max(row), 0) FROM passages").fetchone()
    pieces = list(enumerate(document.pieces, 1))
    db.executemany(
        "INSERT INTO passages VALUES (?, ?, ?, ?, ?, ?)",
        ((last + n, name, p.location, p.id or f"{name}#{n}", p.digest, p.text) for n, p in pieces),
    )
    db.executemany(
        "INSERT INTO keywords (rowid, words) VALUES (?, ?)",
        ((last + n, searchable(piece.text)) for n, piece in pieces),
    )
    db.executemany(
        "INSERT INTO records VALUES (?, ?, ?)",
        ((name, at, json.dumps(fields)) for at, fields in document.records.items() if fields),
    )


def _keyword_matches(
    db: sqlite3.Connection, terms: list[str], total: int
) -> list[tuple[int, float]]:
    """Rows by BM25, on a scale where the best gets the share of the query that it has.

    Rare words count for more of that share, and so do those that no passage has. So a passage
    that happens to have one word of a question does not outrank the one that answers it.
    """
    matches = db.execute(
        "SELECT rowid, bm25(keywords) FROM keywords WHERE keywords MATCH ? ORDER BY 2 LIMIT ?",
        (" OR ".join(terms), _KEYWORD_CANDIDATES),
    ).fetchall()
    if not matches:
        return []
    (best, best_bm25), matched, asked = matches[0], 0.0, 0.0
    for term in terms:
        count, is_in_best = db.execute(
            "SELECT count(*), total(rowid = ?) FROM keywords WHERE keywords MATCH ?", (best, term)
        ).fetchone()
        rarity = math.log((total + 1) / (max(count, 1) + 0.5))
        matched, asked = matched + rarity * is_in_best, asked + rarity
    return [(row, matched / asked * bm25 / best_bm25) for row, bm25 in matches]


def _passage(db: sqlite3.Connection, row: int, score: float) -> Passage:
    text, source, location, id, fields = db.execute(
        "SELECT text, file, location, id, fields FROM passages "
        "LEFT JOIN records USING (file, location) WHERE row = ?",
        (row,),
    ).fetchone()
    fields = json.loads(fields or "{}", parse_constant=lambda _: None)  # JSON has no NaN.
    return Passage(text, source, location, round(score, 4), id, fields)
