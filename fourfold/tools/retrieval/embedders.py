"""From texts to vectors: on this machine, or at an OpenAI-compatible endpoint."""

from __future__ import annotations

import asyncio
import os
import threading
from abc import ABC, abstractmethod
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import TYPE_CHECKING, Any, cast

from fourfold.errors import ConfigurationError, ModelError, require
from fourfold.models.address import Address
from fourfold.models.base import Listener
from fourfold.models.codec import MAX_REPLY_BYTES, Reader, dumps, loads
from fourfold.models.failures import failure
from fourfold.models.providers import OPENAI
from fourfold.models.remote import Sender
from fourfold.models.transport import Transport, connect
from fourfold.support.lifecycle import LoopLocal, Resource
from fourfold.tools.retrieval.results import Vectors

if TYPE_CHECKING:
    from fourfold.tools.retrieval.onnx_model import OnnxModel


DEFAULT_MODEL = "sentence-transformers/paraphrase-multilingual-MiniLM-L12-v2"
_TEXTS_PER_THREAD_CALL = 8  # A thread cannot be cancelled, so it gets little at a time.
_TEXTS_PER_REQUEST = 32  # The most that some servers take by default.


class Embedder(Resource, ABC):
    name: str
    """What an index records. Embedders of one name must give the same vectors."""
    reads_cjk = True
    """False for a model that knows no Chinese, Japanese or Korean: keywords then rank those."""
    is_default = False
    """True where no model was named, so that another version of fourfold may choose another."""

    @abstractmethod
    async def embed(self, texts: Sequence[str]) -> Vectors:
        """A float32 array with one row for each text."""


class LocalEmbedder(Embedder):
    """A model from the Hugging Face Hub or a folder. It loads on first use, and stays."""

    def __init__(self, model: str | os.PathLike[str] | None = None) -> None:
        folder = Path(model).expanduser() if model else None
        self._source = folder.resolve() if folder and folder.is_dir() else model or DEFAULT_MODEL
        self.name, self.is_default = f"local:{self._source}", not model
        self._model: OnnxModel | None = None
        self._loading = threading.Lock()

    async def embed(self, texts: Sequence[str]) -> Vectors:
        parts = _batches(texts, _TEXTS_PER_THREAD_CALL)
        return _stacked([await asyncio.to_thread(self._embed, part) for part in parts])

    def _embed(self, texts: list[str]) -> Vectors:
        with self._loading:
            if self._model is None:
                # The libraries read these when they are imported.
                os.environ.setdefault("ORT_DISABLE_TELEMETRY", "1")
                os.environ.setdefault("HF_HUB_DISABLE_TELEMETRY", "1")
                module = require("fourfold.tools.retrieval.onnx_model", extra="rag")
                self._model = module.OnnxModel(
                    str(self._source), safetensors_only=self._source == DEFAULT_MODEL
                )
                self.reads_cjk = self._model.reads_cjk
        return self._model.embed(texts)


class OpenAIEmbedder(Embedder):
    """A model behind `POST /embeddings`, as OpenAI, vLLM, Ollama and llama.cpp serve it.

    Args:
        api_key: "" sends none. A key from the environment goes only where it belongs.
        retries: How many times a failed request is sent again. By default `patience` decides.
        patience: Seconds for which a provider that does nothing but fail is waited for: 60.
        timeout: Seconds of silence after which a request has failed.
    """

    per_loop = True
    _transport = LoopLocal[Transport]()

    def __init__(
        self,
        model: str,
        *,
        base_url: str | None = None,
        api_key: str | None = None,
        headers: Mapping[str, str] | None = None,
        retries: int | None = None,
        patience: float | None = None,
        timeout: float = 60.0,
    ) -> None:
        self.name = f"openai:{model}"
        self._endpoint = Address(OPENAI, base_url, api_key).endpoint("/embeddings", headers)
        self._model, self._timeout = model, timeout
        self._sender = Sender(self.name, self._endpoint, retries, patience)

    async def open(self) -> None:
        endpoint = self._endpoint
        endpoint.require_key(self.name)
        url = endpoint.base_url + endpoint.path
        self._transport = connect(None, url, endpoint.sent_headers(), self._timeout)

    async def close(self) -> None:
        await self._transport.close()

    async def embed(self, texts: Sequence[str]) -> Vectors:
        async with self:
            return _stacked([await self._ask(part) for part in _batches(texts, _TEXTS_PER_REQUEST)])

    async def _ask(self, texts: list[str]) -> Vectors:
        body = dumps({"model": self._model, "input": texts, "encoding_format": "float"})

        async def once() -> Vectors:
            response = _Response()
            await self._transport.post(body, cast(Reader, response), None)
            return response.vectors(len(texts))

        return await self._sender.send(once, Listener())


class _Response:
    """The part of a `Reader` that a transport feeds."""

    def start(self, status: int, headers: Mapping[str, str]) -> None:
        self._status, self._headers, self._body = status, headers, bytearray()

    def feed(self, chunk: bytes) -> bool:
        self._body += chunk
        if len(self._body) > MAX_REPLY_BYTES:
            raise ModelError(f"the reply is longer than {MAX_REPLY_BYTES >> 20} MiB")
        return False

    def vectors(self, count: int) -> Vectors:
        numpy = require("numpy", extra="rag")
        try:
            document = loads(bytes(self._body))
        except ValueError:
            document = self._body.decode(errors="replace")
        if self._status >= 300 or (isinstance(document, dict) and document.get("error")):
            raise failure(document, self._status, self._headers)
        try:
            items = sorted(document["data"], key=lambda item: item.get("index", 0))
            vectors: Vectors = numpy.array([item["embedding"] for item in items], "float32")
        except (AttributeError, LookupError, TypeError, ValueError):
            raise ModelError("the reply is not a list of embeddings") from None
        if vectors.ndim != 2 or len(vectors) != count:
            raise ModelError(f"the reply does not have one embedding for each of {count} texts")
        return vectors


def resolve_embedder(spec: str | Embedder | None) -> Embedder:
    """The embedder that `local[:REPO or FOLDER]` or `openai:NAME` names. None is `local`."""
    if isinstance(spec, Embedder):
        return spec
    provider, _, name = str("local" if spec is None else spec).partition(":")
    if provider == "local":
        return LocalEmbedder(name)
    if provider == "openai" and name:
        return OpenAIEmbedder(name)
    raise ConfigurationError(
        f"{spec!r} is not an embedder: use local, local:REPO, local:FOLDER or openai:NAME"
    )


def _batches(texts: Sequence[str], size: int) -> list[list[str]]:
    if isinstance(texts, str):
        raise ConfigurationError("embed takes a list of texts, not one text")
    return [list(texts[start : start + size]) for start in range(0, len(texts), size)]


def _stacked(parts: list[Vectors]) -> Vectors:
    numpy: Any = require("numpy", extra="rag")
    return cast(Vectors, numpy.concatenate(parts) if parts else numpy.empty((0, 0), "float32"))
