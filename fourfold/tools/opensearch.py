"""Reading an OpenSearch cluster: its indices, their mappings, and searches."""

from __future__ import annotations

import json
import re
from collections.abc import Iterable, Mapping, Sequence
from fnmatch import fnmatchcase
from ssl import SSLContext
from typing import Annotated, Any

import aiohttp
from pydantic import Field

from fourfold.errors import ConfigurationError
from fourfold.support.lifecycle import LoopLocal, Resource
from fourfold.support.values import MAX_NESTING, nesting, shorten
from fourfold.tools.http import check_positive, exchange, new_session, read_body, server_url
from fourfold.tools.opensearch_dsl import indices_looked_up
from fourfold.tools.retrieval.embedders import Embedder, resolve_embedder
from fourfold.tools.tool import Tool, ToolError, tool

_PATTERN = re.compile(r'(?![._+-])[^\x00-\x20\\/?"<>|,#:\[]{1,255}')
_MAX_RESPONSE_BYTES = 10_000_000
_MAX_QUERY_CHARS = 1_000_000
_MAX_PATH_BYTES = 3500  # The server takes a request line of 4,096.
_MAX_SHOWN_CHARS = 100_000
_MAX_SHOWN_HITS = 100
_LONGEST_SHOWN_VECTOR = 63


class OpenSearch(Resource):
    """Read-only access to the indices of a cluster that match `indices`, such as "logs-*".

    Methods raise `ToolError`, with a message that can be shown to a model.
    """

    per_loop = True
    _session = LoopLocal[aiohttp.ClientSession]()

    def __init__(
        self,
        url: str,
        *,
        auth: tuple[str, str] | None = None,
        headers: Mapping[str, str] | None = None,
        ssl: SSLContext | None = None,
        indices: Iterable[str] = ("*",),
        embedder: Embedder | str | None = None,
        timeout: float = 30,
    ) -> None:
        check_positive(timeout=timeout)
        given = server_url(url, "OpenSearch")
        self._url = given.with_user(None)
        self._headers = {"Content-Type": "application/json", **(headers or {})}
        if auth := auth or ((given.user, given.password or "") if given.user else None):
            if isinstance(auth, str) or ":" in auth[0]:
                raise ConfigurationError('auth is a pair, ("user", "password")')
            self._headers["Authorization"] = aiohttp.encode_basic_auth(*auth)
        self._ssl = ssl
        self.indices = (indices,) if isinstance(indices, str) else tuple(indices)
        if not self.indices or not all(map(_PATTERN.fullmatch, self.indices)):
            raise ConfigurationError(
                "indices takes one or more names or patterns such as 'logs-*', without commas, "
                f"exclusions or a leading dot, not {self.indices!r}"
            )
        self.embedder = None if embedder is None else resolve_embedder(embedder)
        self.timeout = timeout

    async def open(self) -> None:
        self._session = new_session()

    async def close(self) -> None:
        await self._session.close()

    async def list_indices(self) -> list[str]:
        """The names of the open indices, aliases and data streams that may be read."""
        found = await self._request("GET", "_resolve", "index", ",".join(self.indices))
        if not found.keys() >= {"indices", "aliases", "data_streams"}:
            raise ToolError("The server's answer is not OpenSearch's. Check its URL.")
        names = {
            entry["name"]
            for entry in (*found["indices"], *found["data_streams"])
            if not {"hidden", "closed"} & set(entry.get("attributes", ()))
        }
        for alias in found["aliases"]:
            # An alias that only a wildcard let in must not lead to what the patterns keep out.
            is_named = alias["name"] in self.indices
            if all(i[0] != "." and (is_named or i in names) for i in alias["indices"]):
                names.add(alias["name"])
        return sorted(name for name in names if _PATTERN.fullmatch(name))

    async def mapping(self, index: str) -> dict[str, Any]:
        """The server's answer: `{name: {"mappings": ...}}`."""
        return await self._request("GET", _select(index, await self.list_indices()), "_mapping")

    async def search(self, index: str, query: dict[str, Any]) -> dict[str, Any]:
        """The server's answer to a whole search body, such as `{"query": ..., "size": 3}`."""
        if not isinstance(query, dict) or nesting(query) > MAX_NESTING:
            raise ToolError(f"The query must be a JSON object of at most {MAX_NESTING} levels.")
        # The server stops working when we stop waiting.
        body = json.dumps({"timeout": f"{self.timeout * 1000:.0f}ms", **query})
        if len(body) > _MAX_QUERY_CHARS:
            raise ToolError(f"The query is longer than {_MAX_QUERY_CHARS:,} characters.")
        lookups = indices_looked_up(json.loads(body))  # Exactly what the server will parse.
        readable = await self.list_indices()
        for name in lookups:
            if name not in readable:
                raise _unreadable(name, readable)
        return await self._request("POST", _select(index, readable), "_search", body=body)

    async def knn(
        self,
        index: str,
        field: str,
        text: str,
        *,
        k: int = 10,
        size: int | None = None,
        source: Sequence[str] | None = None,
        nested_path: str | None = None,
        embedder: Embedder | None = None,
    ) -> dict[str, Any]:
        """The `size` (or `k`) documents whose vectors in `field` are nearest to the text's."""
        embedder = embedder or self.embedder
        if embedder is None:
            raise ConfigurationError("k-NN search needs the embedder= that made the vectors")
        if embedder.is_default:  # Another model's vectors can have the same length.
            raise ConfigurationError(
                "name the model that made the vectors, since the default has changed: it is "
                f"{embedder.name}, and was local:Xenova/all-MiniLM-L6-v2"
            )
        if not 1 <= k <= 10_000:
            raise ToolError(f"k must be from 1 to 10,000, not {k}.")
        async with embedder:
            [vector] = await embedder.embed([text])
        query: dict[str, Any] = {"knn": {field: {"vector": vector.tolist(), "k": k}}}
        if nested_path:
            query = {"nested": {"path": nested_path, "query": query, "score_mode": "max"}}
        fields = {"excludes": [field]} if source is None else {"includes": source}
        body = {"size": k if size is None else size, "query": query, "_source": fields}
        return await self.search(index, body)

    def tools(self) -> list[Tool]:
        """Tools to list, describe and search indices, and for k-NN if there is an embedder."""

        async def opensearch_indices() -> str:
            """List the OpenSearch indices that you can search."""
            return _shown(await self.list_indices()) or "There are no indices that you may read."

        async def opensearch_mapping(index: str) -> str:
            """Show the fields of an OpenSearch index, and their types."""
            return _shown([_line(await self.mapping(index))])

        async def opensearch_search(index: str, query: dict[str, Any]) -> str:
            """Search an OpenSearch index. Returns a summary, then one line of JSON for each hit.

            Args:
                index: An index's name. It may have * as a wildcard.
                query: The whole request body in query DSL, such as
                    {"query": {"match": {"title": "tea"}}, "size": 5}. It may have aggs and sort.
            """
            size = query.get("size", 0)
            if not isinstance(size, int) or size > _MAX_SHOWN_HITS:
                raise ToolError(f"size must be an integer, at most {_MAX_SHOWN_HITS}.")
            return _hits(await self.search(index, query))

        async def opensearch_knn(
            index: str,
            field: str,
            text: Annotated[str, Field(min_length=1, max_length=10_000)],
            k: Annotated[int, Field(ge=1, le=_MAX_SHOWN_HITS)] = 5,
            nested_path: str | None = None,
        ) -> str:
            """Find the documents of an OpenSearch index that are nearest in meaning to a text.

            Args:
                field: The full name of a knn_vector field in the index's mapping.
                k: How many documents to return.
                nested_path: The nested field that holds that field, if there is one.
            """
            return _hits(await self.knn(index, field, text, k=k, nested_path=nested_path))

        functions: list[Any] = [opensearch_indices, opensearch_mapping, opensearch_search]
        if self.embedder is not None:
            functions.append(opensearch_knn)
        timeout = 2 * self.timeout + 240  # Two requests, and an embedder that may load its model.
        return [tool(fn, effect="read", resource=self, timeout=timeout) for fn in functions]

    async def _request(self, method: str, *path: str, body: str | None = None) -> dict[str, Any]:
        url = self._url.joinpath(*path)
        # The server would read a plus sign as a space.
        url = url.with_path(url.raw_path.replace("+", "%2B"), encoded=True)
        if len(url.raw_path) > _MAX_PATH_BYTES:
            raise ToolError("Too many indices match. Use a narrower pattern, or an alias.")
        async with (
            self,
            exchange("OpenSearch", self.timeout),
            self._session.request(
                method,
                url,
                data=body,
                headers=self._headers,
                ssl=self._ssl or True,
                allow_redirects=False,
            ) as response,
        ):
            content = await read_body(response, _MAX_RESPONSE_BYTES)
        try:
            answer = json.loads(content)
        except ValueError:
            answer = None
        if response.status == 200 and isinstance(answer, dict):
            return answer
        reason = _reason(answer) or content.decode(errors="replace")
        raise ToolError(
            f"OpenSearch answered with HTTP status {response.status}: {shorten(reason, 1000)}"
        )


def _select(index: str, readable: list[str]) -> str:
    """The readable names that a model's text stands for. The text itself is never sent."""
    selected: set[str] = set()
    for part in index.split(",", 100):
        pattern = part.strip()
        names = _PATTERN.fullmatch(pattern) and [n for n in readable if fnmatchcase(n, pattern)]
        if not names:
            raise _unreadable(pattern, readable)
        selected.update(names)
    return ",".join(sorted(selected))


def _unreadable(name: object, readable: list[str]) -> ToolError:
    return ToolError(
        f"{shorten(repr(name), 100)} is not an index that may be read. "
        f"Those are: {shorten(', '.join(readable), 500) or 'none'}."
    )


def _reason(answer: Any) -> str:
    match answer:
        case {"error": {"root_cause": [{"reason": str(reason)}, *_]}}:
            return reason
    return ""


def _hits(answer: dict[str, Any]) -> str:
    summary = {"total": answer["hits"].get("total")}
    if answer.get("timed_out") or answer.get("terminated_early") or answer["_shards"]["failed"]:
        summary["warning"] = "The results are incomplete."
    summary.update((key, answer[key]) for key in ("aggregations", "suggest") if key in answer)
    hits = [_line(_without_vectors(hit)) for hit in answer["hits"]["hits"]]
    return _shown([_line(summary), *hits])


def _without_vectors(value: Any) -> Any:
    if isinstance(value, dict):
        return {key: _without_vectors(inner) for key, inner in value.items()}
    if not isinstance(value, list):
        return value
    if len(value) > _LONGEST_SHOWN_VECTOR and all(isinstance(x, float) for x in value):
        return f"({len(value)} numbers, not shown)"
    return [_without_vectors(inner) for inner in value]


def _line(value: object) -> str:
    return json.dumps(value, ensure_ascii=False, separators=(",", ":"))


def _shown(lines: list[str]) -> str:
    text = "\n".join(lines)
    if len(text) <= _MAX_SHOWN_CHARS:
        return text
    return f"{text[:_MAX_SHOWN_CHARS]}\n(Cut here. Ask for fewer indices, hits or _source fields.)"
