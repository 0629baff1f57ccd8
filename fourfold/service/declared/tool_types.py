"""OpenSearch's tool types, made of our tools. Each maker raises `ValueError` for bad settings."""

from __future__ import annotations

from collections.abc import Awaitable, Callable, Iterable
from datetime import UTC, datetime
from fnmatch import fnmatchcase
from typing import TYPE_CHECKING, Annotated, Any, Literal

from pydantic import BeforeValidator, Field

from fourfold.history import History, UserMessage
from fourfold.models import Model, ModelRequest
from fourfold.runtime.context import Context
from fourfold.service.declared import query_prompts
from fourfold.service.declared.binding import Binding
from fourfold.service.declared.definition import ToolDefinition
from fourfold.service.declared.parameters import names_in
from fourfold.service.reading import Count, Section
from fourfold.support.values import Json, encodable, json_in
from fourfold.templates import as_text, as_value
from fourfold.tools import ToolError, tool

if TYPE_CHECKING:
    from fourfold.service.declared.catalogue import Catalogue
    from fourfold.tools.retrieval import Passage

MCP_TYPES = ("McpSseTool", "McpStreamableHttpTool")
_PASSAGES = "\ue000passages\ue000"
"""Holds the place of ${parameters.output_field} in a RAGTool's prompt until the search is done."""
_NO_MATCH = "Can not get any match from search result."
_MAX_CONTEXT_CHARS = 200_000
_RAG_PROMPT = "Answer from this context.\n\nContext:\n{}\n\nQuestion: {}"


def _as_list(given: Any) -> Any:
    parsed = as_value(given)
    return parsed if isinstance(parsed, list) else [given]


class _Cluster(Section):
    cluster: str | None = None


class _Search(_Cluster):
    return_raw_response: bool = False


class _Reply(Section):
    """These pick the text out of a provider's reply, as our models do unasked."""

    response_field: str = ""
    response_filter: str = ""


class _Ask(_Reply):
    model_id: str


class _Planning(_Ask, _Cluster):
    generation_type: Literal["llmGenerated"] = "llmGenerated"


class _Vectors(_Cluster):
    embedding_field: str | None = None
    source_field: Annotated[list[str], BeforeValidator(_as_list)] | None = None
    doc_size: Annotated[Count, Field(ge=1, le=200)] = 2
    k: Annotated[Count, Field(ge=1, le=10_000)] = 10
    nested_path: str | None = None


class _VectorDb(_Vectors):
    model_id: str


class _Rag(_Vectors, _Reply):
    embedding_model_id: str
    inference_model_id: str = ""
    query_type: Literal["neural"] = "neural"
    enable_content_generation: bool = True


def _static(kind: type[Section], spec: ToolDefinition) -> tuple[Any, frozenset[str]]:
    names = frozenset(kind.model_fields)
    return kind.parse({k: v for k, v in spec.settings.items() if k in names}), names


def _vector_db(spec: ToolDefinition, catalogue: Catalogue) -> Binding:
    settings, names = _static(_VectorDb, spec)
    nearest = _nearest(spec, settings, settings.model_id, catalogue)

    async def search(index: str, input: str) -> str:
        """Find the documents that are nearest in meaning to the input."""
        return await nearest(index, input)

    return Binding(spec, tool(search, effect="read"), names)


def _ml_model(spec: ToolDefinition, catalogue: Catalogue) -> Binding:
    settings, names = _static(_Ask, spec)
    model = catalogue.model(settings.model_id)

    async def prompted(ctx: Context, prompt: str, system_prompt: str = "", input: str = "") -> str:
        """Ask a language model."""
        return await _answer(ctx, model, prompt, system_prompt)

    async def unprompted(ctx: Context, input: str, system_prompt: str = "") -> str:
        """Ask a language model."""
        return await _answer(ctx, model, input, system_prompt)

    ask = tool(prompted if "prompt" in spec.settings else unprompted, effect="read", timeout=None)
    unused = {"system_prompt", "input"} if "prompt" in spec.settings else {"system_prompt"}
    closed = unused - spec.settings.keys()
    return Binding(spec, tool(ask, resource=model), names | closed)


def _rag(spec: ToolDefinition, catalogue: Catalogue) -> Binding:
    settings, names = _static(_Rag, spec)
    nearest = _nearest(spec, settings, settings.embedding_model_id, catalogue)
    generates = settings.enable_content_generation
    model = catalogue.model(settings.inference_model_id) if generates else None
    places = str(spec.settings.get("prompt")).count("${parameters.output_field")
    if generates and "prompt" in spec.settings and not places:
        raise ValueError("its prompt needs ${parameters.output_field}, where the hits go")

    async def answer(ctx: Context, index: str, input: str, prompt: str = "") -> str:
        """Answer a question from the documents that are nearest to it in meaning."""
        found = await nearest(index, input)
        if model is None:
            return found
        text = prompt.replace(_PASSAGES, found, places)
        return await _answer(ctx, model, text or _RAG_PROMPT.format(found, input))

    made = tool(answer, effect="read", timeout=None)
    closed = {"output_field"} | ({"prompt"} - spec.settings.keys())
    spec = spec.model_copy(update={"config": spec.config | {"output_field": _PASSAGES}})
    return Binding(spec, tool(made, resource=model) if model else made, names | closed)


async def _answer(ctx: Context, model: Model, prompt: str, system: str = "") -> str:
    history = History([UserMessage(text=encodable(prompt))], system=encodable(system))
    reply = await ctx.complete(ModelRequest(history, use_tools=False), model)
    if reply.stop != "answer":
        raise ToolError(f"The model gave no whole answer ({reply.stop}).")
    return reply.message.text


def _nearest(
    spec: ToolDefinition, settings: _Vectors, model_id: str, catalogue: Catalogue
) -> Callable[[str, str], Awaitable[str]]:
    embedder, embedded = catalogue.embedder(model_id), catalogue.config.indexes
    if not isinstance(named := spec.settings.get("index"), str):
        raise ValueError("it needs the name of an index")
    if named not in embedded and not (embedded and names_in(named)):
        if not catalogue.clusters:
            raise ValueError(f"the configuration has no cluster, and no {named!r} under indexes")
        _check_index(named, catalogue.cluster(settings.cluster).indices)
        if not settings.embedding_field:
            raise ValueError("it needs an embedding_field")

    async def nearest(index: str, text: str) -> str:
        if index in embedded:
            passages = await catalogue.index(index, model_id).search(text, settings.doc_size)
            hits = [_hit(index, passage, settings.source_field) for passage in passages]
        elif catalogue.clusters and settings.embedding_field:
            found = await catalogue.cluster(settings.cluster).knn(
                index,
                settings.embedding_field,
                text,
                k=settings.k,
                size=settings.doc_size,
                source=settings.source_field,
                nested_path=settings.nested_path,
                embedder=embedder,
            )
            hits = found["hits"]["hits"]
        else:
            raise ToolError(f"{index[:100]!r} is not an index that may be read.")
        return _lines(hits) or _NO_MATCH

    return nearest


def _check_index(named: Any, allowed: Iterable[str]) -> None:
    is_one = isinstance(named, str) and not (names_in(named) or {"*", ","} & set(named))
    if is_one and not any(fnmatchcase(named, pattern) for pattern in allowed):
        raise ValueError(f"the configuration does not allow the index {named!r}")


def _hit(index: str, passage: Passage, wanted: list[str] | None) -> Json:
    """The passage's text goes by the first name in `wanted` that is no other field's."""
    fields = {"source": passage.source, "location": passage.location} | passage.fields
    text_name = next((name for name in wanted or () if name not in fields), "text")
    fields[text_name] = passage.text
    source = {name: fields[name] for name in wanted or fields if name in fields}
    return {"_index": index, "_id": passage.id, "_score": passage.score, "_source": source}


def _lines(hits: Iterable[Json]) -> str:
    keys = ("_index", "_id", "_score", "_source")
    return "".join(f"{as_text({key: hit.get(key) for key in keys})}\n" for hit in hits)


def _search_index(spec: ToolDefinition, catalogue: Catalogue) -> Binding:
    settings, names = _static(_Search, spec)
    cluster = catalogue.cluster(settings.cluster)
    _check_index(spec.settings.get("index"), cluster.indices)

    async def search(index: str, query: dict[str, Any]) -> Any:
        """Search an OpenSearch index. Returns one line of JSON for each hit.

        Args:
            query: A whole search body, such as {"query": {"match": {"title": "tea"}}, "size": 5}.
        """
        found = await cluster.search(index, query)
        if settings.return_raw_response:
            return found
        if found.get("timed_out") or found["_shards"]["failed"]:
            raise ToolError("The search timed out, or some of its shards failed.")
        rest: Json = {key: found[key] for key in ("aggregations", "suggest") if key in found}
        return _lines(found["hits"]["hits"]) + (f"{as_text(rest)}\n" if rest else "")

    return Binding(spec, tool(search, effect="read", resource=cluster), names)


def _list_index(spec: ToolDefinition, catalogue: Catalogue) -> Binding:
    settings, names = _static(_Cluster, spec)
    listing = catalogue.cluster(settings.cluster).tools()[0]
    return Binding(spec, listing, names)


def _index_mapping(spec: ToolDefinition, catalogue: Catalogue) -> Binding:
    settings, names = _static(_Cluster, spec)
    cluster = catalogue.cluster(settings.cluster)

    async def mapping(index: str | list[str]) -> Json:
        """Show the fields of OpenSearch indices, and their types."""
        return await cluster.mapping(",".join(_as_list(index)))

    return Binding(spec, tool(mapping, effect="read", resource=cluster), names)


def _query_planning(spec: ToolDefinition, catalogue: Catalogue) -> Binding:
    settings, names = _static(_Planning, spec)
    model, cluster = catalogue.model(settings.model_id), catalogue.cluster(settings.cluster)
    _check_index(spec.settings.get("index_name"), cluster.indices)
    defaults = {
        "query_planner_system_prompt": query_prompts.SYSTEM,
        "query_planner_user_prompt": query_prompts.USER,
    }
    system, user = (
        query_prompts.TwoStagePrompt(as_text(spec.settings.get(name, default)))
        for name, default in defaults.items()
    )

    async def plan(
        ctx: Context,
        question: str,
        index_name: str,
        query_planner_system_prompt: list[Any],
        query_planner_user_prompt: list[Any],
        query_fields: list[str] | None = None,
        embedding_model_id: str = "",
    ) -> Json:
        """Write the OpenSearch query that answers a question. It does not run the query.

        Args:
            question: In plain words, with all of its conditions.
            query_fields: The fields to prefer.
        """
        found = {"index_mapping": as_text(await cluster.mapping(index_name))}
        if "sample_document" in dict(system.gaps + user.gaps):
            hits = (await cluster.search(index_name, {"size": 1}))["hits"]["hits"]
            found["sample_document"] = as_text(hits[0].get("_source", {})) if hits else ""
        if sum(map(len, found.values())) > _MAX_CONTEXT_CHARS:
            raise ToolError(f"The index takes over {_MAX_CONTEXT_CHARS:,} characters to describe.")
        values = {
            "question": question,
            "index_name": index_name,
            "query_fields": query_fields,
            "embedding_model_id": embedding_model_id,
            "current_time": f"{datetime.now(UTC):%Y-%m-%dT%H:%M:%SZ}",
            **found,
        }
        prompt = user.joined(query_planner_user_prompt, values)
        reply = await _answer(
            ctx, model, prompt, system.joined(query_planner_system_prompt, values)
        )
        query = next((value for value in json_in(reply) if value and isinstance(value, dict)), None)
        if query is None:  # OpenSearch gives match_all, whose hits would pass for an answer.
            raise ToolError("The model wrote no query.")
        return query

    pieces = dict(zip(defaults, (system.pieces, user.pieces), strict=True))
    return Binding(
        spec.model_copy(update={"config": spec.config | pieces}),
        tool(plan, effect="read", timeout=None, resource=model),
        names,
        optional=frozenset({"query_fields", "embedding_model_id"}),
    )


MAKERS: dict[str, Callable[[ToolDefinition, Catalogue], Binding]] = {
    "VectorDBTool": _vector_db,
    "MLModelTool": _ml_model,
    "RAGTool": _rag,
    "SearchIndexTool": _search_index,
    "ListIndexTool": _list_index,
    "IndexMappingTool": _index_mapping,
    "QueryPlanningTool": _query_planning,
}
