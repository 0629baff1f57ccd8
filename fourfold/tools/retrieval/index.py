"""An index of one folder's documents, and the tool that searches it."""

from __future__ import annotations

import asyncio
import json
import os
from collections.abc import Callable, Iterable
from functools import lru_cache
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

from pydantic import Field

from fourfold.errors import ConfigurationError, require, require_encoding
from fourfold.support.lifecycle import LoopLocal, Resource
from fourfold.support.values import Json, encodable, shorten
from fourfold.tools.keywords import has_cjk
from fourfold.tools.retrieval.embedders import Embedder, resolve_embedder
from fourfold.tools.retrieval.results import IndexReport, Passage
from fourfold.tools.secret_files import SecretFiles
from fourfold.tools.tool import Tool, tool

if TYPE_CHECKING:
    from fourfold.tools.retrieval.database import Database

MAX_QUERY_CHARS = 2000
MAX_RESULTS = 200
_PASSAGES_PER_COMMIT = 128
_FIELD_CHARS_SHOWN = 1000
_KEYWORD_SHARE = 0.45  # Chosen with benchmarks/ranking.py.
_KEYWORD_SHARE_IN_UNKNOWN_SCRIPT = 0.9


class Index(Resource):
    """A SQLite file that finds passages by meaning and by keyword.

    Args:
        embedder: An `Embedder`, or its name. None and "local" are the local model that the file
            records, or the default one for a new file.
    """

    per_loop = True
    _updating = LoopLocal[asyncio.Lock]()

    def __init__(
        self, path: str | os.PathLike[str], embedder: Embedder | str | None = None
    ) -> None:
        self.path = Path(path).expanduser().absolute()
        database = require("fourfold.tools.retrieval.database", extra="rag")
        self._database: Database = database.Database(self.path)
        self._named = None if embedder is None else resolve_embedder(embedder)
        self._resolve = lru_cache(1)(resolve_embedder)  # So that its model stays loaded.

    async def open(self) -> None:
        settings = await asyncio.to_thread(self._database.settings)
        named, recorded = self._named, settings.get("embedder", "local:")
        if named and named.is_default and settings.get("embedder", named.name) != named.name:
            named = None  # The file is from when another model was the default.
        # The file may be anybody's, so it never decides that text or a key goes to a server.
        if not named and not recorded.startswith("local:"):
            raise ConfigurationError(
                f"{self.path} was built with {recorded}, which is used only when you name it: "
                "pass it as the embedder"
            )
        self._embedder = named or self._resolve(recorded)
        self._database.require_embedder(settings, self._embedder.name)
        self._updating = asyncio.Lock()
        await self.keep(self._embedder)

    async def update(
        self,
        folder: str | os.PathLike[str],
        *,
        progress: Callable[[int, int], object] | None = None,
        encoding: str | None = None,
        allow_secrets: Iterable[str] = (),
    ) -> IndexReport:
        """Bring the index in line with the folder. Look at the report's `failed`.

        Args:
            progress: Called with the bytes that are done and the bytes that there are to do.
            encoding: Of the text files that are not Unicode, such as "cp949". The index keeps it.
            allow_secrets: Paths or globs in the folder to index although they look like secrets.
        """
        from fourfold.tools.retrieval.folder import HOLDS_A_KEY, Reading, load_batch, scan

        require_encoding(encoding)
        database, report = self._database, IndexReport()
        async with self, self._updating:
            settings = await asyncio.to_thread(database.settings)
            root = await asyncio.to_thread(self._own_folder, folder, settings)
            encoding = encoding or settings.get("encoding", "")
            reading = Reading(encoding, SecretFiles(root, allow_secrets))
            files = await asyncio.to_thread(scan, root, reading, report)
            known = await asyncio.to_thread(database.begin_update, encodable(str(root)), encoding)
            report.removed = sorted(known.keys() - {file.name for file in files})
            await asyncio.to_thread(database.forget, report.removed)

            stale = [f for f in files if f.name not in known or known[f.name].stamp != f.stamp]
            done, total = 0, sum(file.size for file in stale)
            tell = progress or (lambda done, total: None)
            tell(done, total)
            waiting, now = iter(stale), dict(known)
            while batch := await asyncio.to_thread(load_batch, waiting, known, reading):
                size = sum(loaded.file.size for loaded in batch)
                new = await asyncio.to_thread(database.without_vector, batch)
                for start in range(0, len(new), _PASSAGES_PER_COMMIT):
                    tell(done + size * start // len(new), total)
                    await self._embed(new[start : start + _PASSAGES_PER_COMMIT])
                await asyncio.to_thread(database.save, batch)
                now.update((loaded.file.name, loaded.state) for loaded in batch)
                report.embedded += len(new)
                done += size
                tell(done, total)
            report.passages = await asyncio.to_thread(database.finish_update)

        for name in (file.name for file in files):
            if now[name].problem == HOLDS_A_KEY:
                report.left_out[name] = HOLDS_A_KEY
            elif now[name].problem:
                report.failed[name] = now[name].problem
            elif name not in known:
                report.added.append(name)
            else:
                is_same = now[name].digest == known[name].digest and not known[name].problem
                (report.unchanged if is_same else report.changed).append(name)
        return report

    def _own_folder(self, folder: str | os.PathLike[str], settings: dict[str, str]) -> Path:
        """Refuse a second folder, whose update would forget the first. One that moved is fine."""
        root = Path(folder).expanduser().resolve()
        if not root.is_dir():
            raise ConfigurationError(f"{folder} is not a folder")
        before = Path(settings["folder"]) if "embedder" in settings else root
        if before.is_dir() and not before.samefile(root):
            raise ConfigurationError(
                f"{self.path} is the index of {before}: use another index file for {root}"
            )
        return root

    async def _embed(self, passages: list[tuple[str, str]]) -> None:
        digests, texts = zip(*passages, strict=True)
        vectors = await self._embedder.embed(list(texts))
        await asyncio.to_thread(self._database.add_vectors, self._embedder.name, digests, vectors)

    async def search(self, query: str, k: int = 5) -> list[Passage]:
        """The `k` passages that fit best, best first, however poorly they fit."""
        if not query.strip() or len(query) > MAX_QUERY_CHARS:
            raise ConfigurationError(f"a query has 1 to {MAX_QUERY_CHARS:,} characters")
        if not 1 <= k <= MAX_RESULTS:
            raise ConfigurationError(f"k is from 1 to {MAX_RESULTS}, not {k}")
        if not self._database.exists():
            raise ConfigurationError(
                f"there is no index at {self.path}: make it with fourfold index"
            )
        async with self:
            query, embedder = encodable(query), self._embedder
            vector = await embedder.embed([query])
            is_understood = embedder.reads_cjk or not has_cjk(query)
            share = _KEYWORD_SHARE if is_understood else _KEYWORD_SHARE_IN_UNKNOWN_SCRIPT
            search = self._database.search
            return await asyncio.to_thread(search, query, embedder.name, vector, k, share)

    def tool(self, *, name: str = "search_documents", description: str | None = None) -> Tool:
        """A read-only tool that gives a model passages with their sources."""

        async def search(query: str, k: Annotated[int, Field(ge=1, le=20)] = 5) -> list[Json]:
            """Search the indexed documents. Returns the closest passages with their sources,
            even when none of them answers the query.

            Args:
                query: A question or keywords, in the language of the documents.
                k: How many passages to return.
            """
            return [_for_model(passage) for passage in await self.search(query, k)]

        made = tool(search, name=name, effect="read", resource=self)
        return made if description is None else tool(made, description=description)


def _for_model(passage: Passage) -> Json:
    fields = json.dumps(passage.fields, ensure_ascii=False)
    is_long = len(fields) > _FIELD_CHARS_SHOWN
    shown = {
        "source": passage.source,
        "location": passage.location,
        "text": passage.text,
        "fields": shorten(fields, _FIELD_CHARS_SHOWN) if is_long else passage.fields,
    }
    return {name: value for name, value in shown.items() if value}
