"""The `Model` that talks to a llama.cpp server of its own."""

from __future__ import annotations

import os
from dataclasses import replace

import httpx

from fourfold.errors import ConfigurationError
from fourfold.models.base import Model, ModelRequest, Reply
from fourfold.models.chat_model import OpenAIChatModel
from fourfold.models.local import coach
from fourfold.models.local.server import Server, Settings, serve
from fourfold.models.local.writer import Writer
from fourfold.support.lifecycle import LoopLocal

_TINY = 500_000_000  # Parameters.


class LocalModel(Model):
    """A GGUF model on this machine. It needs the `local` extra.

    Args:
        source: `OWNER/REPO` or `OWNER/REPO/FILE.gguf` on the Hugging Face hub, or a .gguf file
            or its folder. None picks the default model.
        context_window: In tokens, and at most what the model was trained for.
        max_tokens: The longest reply: by default 1024 tokens, and 256 from a tiny model.
        threads: CPU threads. By default half of the processors, and at most 8.
        chat_template: Jinja source to use instead of the model's own.
    """

    provider = "llama.cpp"
    description = "a local model, not loaded yet"
    """One line that says which model runs."""
    server: Server
    """Where llama.cpp listens, once the model has been opened."""
    per_loop = True
    _client = LoopLocal[httpx.AsyncClient]()
    _wire = LoopLocal[OpenAIChatModel]()

    def __init__(
        self,
        source: str | os.PathLike[str] | None = None,
        *,
        context_window: int = 8192,
        max_tokens: int | None = None,
        temperature: float = 0.0,
        threads: int | None = None,
        chat_template: str | None = None,
    ) -> None:
        if any(n is not None and n < 1 for n in (context_window, max_tokens, threads)):
            raise ConfigurationError("context_window, max_tokens and threads must be positive")
        self._settings = Settings(
            source=os.fspath(source) if source else None,
            context_window=context_window,
            threads=threads or _default_threads(),
            chat_template=chat_template,
        )
        self._temperature = temperature
        self.name = self._settings.source or "local"
        self.context_window = context_window
        self.max_tokens = max_tokens

    async def open(self) -> None:
        self.server = server = await serve(self._settings)
        self._tiny = server.parameters < _TINY
        self.name, self.context_window = server.name, server.context_window
        self.max_tokens = self.max_tokens or (256 if self._tiny else 1024)
        self.description = f"{server.name}, running locally"
        if server.note:
            self.description += f" ({server.note})"
        if self._tiny:
            self.description += "; a model this small is only a smoke test"
        self._client = httpx.AsyncClient(
            trust_env=False,  # Proxy variables would send prompts off this machine.
            verify=False,  # Plain HTTP, so loading certificates would only slow every opening.
            # llama.cpp drops kept connections without notice.
            limits=httpx.Limits(max_keepalive_connections=0),
        )
        self._wire = OpenAIChatModel(
            server.name,
            base_url=f"{server.url}/v1",
            api_key=server.key,
            client=self._client,
            max_tokens=self.max_tokens,
            temperature=self._temperature,
            context_window=server.context_window,
            retries=0,
            enforce_schema=True,
        )

    async def close(self) -> None:
        await self._client.aclose()

    async def complete(self, request: ModelRequest) -> Reply:
        async with self:
            if self.server.native_tools:
                reply = await self._wire.complete(request)
            else:
                assert self.max_tokens
                writer = Writer(self.server, self._client, self.max_tokens, self._temperature)
                reply = await coach.complete(writer, request, tiny=self._tiny)
        # llama.cpp names the model by its path, and a price list may know a hosted namesake.
        return replace(reply, model=self.name, usage=reply.usage.model_copy(update={"cost": 0.0}))


def _default_threads() -> int:
    # llama.cpp's threads spin while they wait, so too many are far slower than too few.
    usable = len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count()
    return max(1, min(8, (usable or 1) // 2))
