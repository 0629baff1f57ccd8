"""Search over a folder of documents. Importing this needs no extra; using it needs `rag`."""

from fourfold.tools.retrieval.embedders import (
    Embedder,
    LocalEmbedder,
    OpenAIEmbedder,
    resolve_embedder,
)
from fourfold.tools.retrieval.index import Index
from fourfold.tools.retrieval.results import IndexReport, Passage

__all__ = [
    "Embedder",
    "Index",
    "IndexReport",
    "LocalEmbedder",
    "OpenAIEmbedder",
    "Passage",
    "resolve_embedder",
]
