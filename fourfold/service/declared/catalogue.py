"""What the configuration names, as objects. A definition can reach nothing else."""

from __future__ import annotations

import ssl
from collections.abc import Callable, Iterable, Iterator, Mapping
from typing import TYPE_CHECKING, Any, TypeVar

from fourfold import tools as built_in
from fourfold.errors import ConfigurationError
from fourfold.models import Model, resolve_model
from fourfold.service.importing import load_tools
from fourfold.support.lifecycle import Resource
from fourfold.tools import Tool, Toolset, calculator, tool
from fourfold.tools.mcp import mcp_server
from fourfold.tools.retrieval import Embedder, Index, OpenAIEmbedder, resolve_embedder

if TYPE_CHECKING:
    from fourfold.service.config import ClusterEntry, Config, EmbedderEntry
    from fourfold.tools.opensearch import OpenSearch

T = TypeVar("T")


class Catalogue(Resource):
    """Keeps the models, embedders and clusters open. An MCP server starts with its first agent.

    Args:
        models: More ids, for models and embedders that were made in Python.
        tools: More tool types, each under its own name.
    """

    def __init__(
        self,
        config: Config,
        *,
        models: Mapping[str, Model | Embedder | str] | None = None,
        tools: Iterable[Tool | Toolset | Callable[..., Any]] = (),
    ) -> None:
        self.config = config
        self._models: dict[str, Model] = _each(
            "models", config.models, lambda entry: resolve_model(entry.model, **entry.options())
        )
        self._embedders: dict[str, Embedder] = _each("embedders", config.embedders, _embedder)
        for model_id, given in (models or {}).items():
            if isinstance(given, Embedder):
                self._embedders[model_id] = given
            else:
                self._models[model_id] = resolve_model(given)
        self.clusters = _each("clusters", config.clusters, self._cluster)
        self._servers = {
            name: server
            for name, entry in config.mcp_servers.items()
            if (server := mcp_server(name, entry, folder=config.path()))
        }
        self._indexes: dict[tuple[str, str], Index] = {}
        self.tools: dict[str, Tool] = {}
        for found in (calculator, *self._configured_tools(), *tools):
            if isinstance(found, Toolset):
                raise ConfigurationError(f"{found!r} is a toolset; name it under mcp_servers")
            made = found if isinstance(found, Tool) else tool(found)
            if self.tools.setdefault(made.name, made) is not made:
                raise ConfigurationError(f"two tools are named {made.name!r}")

    async def open(self) -> None:
        await self.keep(*self._models.values(), *self._embedders.values(), *self.clusters.values())

    def model(self, model_id: str) -> Model:
        return named(self._models, model_id, "models")

    def embedder(self, model_id: str) -> Embedder:
        return named(self._embedders, model_id, "embedders")

    def server(self, connector_id: str) -> Toolset:
        return named(self._servers, connector_id, "mcp_servers")

    def cluster(self, name: str | None) -> OpenSearch:
        """With no name, the only one, or the one named default."""
        if name is None and len(self.clusters) == 1:
            [name] = self.clusters
        return named(self.clusters, name or "default", "clusters")

    def index(self, name: str, model_id: str) -> Index:
        if (name, model_id) not in self._indexes:
            file = self.config.path(self.config.indexes[name])
            self._indexes[name, model_id] = Index(file, self.embedder(model_id))
        return self._indexes[name, model_id]

    def _cluster(self, entry: ClusterEntry) -> OpenSearch:
        authority = entry.ca_file and self.config.path(entry.ca_file)
        return built_in.OpenSearch(
            entry.url,
            auth=entry.auth(),
            ssl=ssl.create_default_context(cafile=authority) if authority else None,
            indices=entry.indices,
            timeout=entry.timeout,
        )

    def _configured_tools(self) -> Iterator[Tool | Toolset]:
        wanted = self.config.tools
        if wanted.fetch:
            yield built_in.fetch_tool()
        if wanted.searxng:
            yield built_in.search_tool(wanted.searxng)
        if wanted.python:
            yield built_in.python_tool()
        if files := wanted.files:
            yield from built_in.file_tools(
                self.config.path(files.root), write=files.write, allow_secrets=files.allow_secrets
            )
        for name in wanted.imports:
            yield from load_tools(name)


def _embedder(entry: EmbedderEntry) -> Embedder:
    provider, _, name = entry.model.partition(":")
    if not (options := entry.options()):
        return resolve_embedder(entry.model)
    if provider != "openai":
        raise ValueError(f"{', '.join(options)} is only for openai models")
    return OpenAIEmbedder(name, **options)


def _each(section: str, entries: Mapping[str, Any], make: Callable[[Any], T]) -> dict[str, T]:
    made = {}
    for name, entry in entries.items():
        try:
            made[name] = make(entry)
        except (OSError, ValueError) as error:
            raise ConfigurationError(f"{section}.{name}: {error}") from None
    return made


def named(known: Mapping[str, T], name: str, section: str) -> T:
    if name not in known:
        raise ConfigurationError(f"the configuration has no {name[:128]!r} under {section}")
    return known[name]
