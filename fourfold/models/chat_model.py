"""OpenAI, gateways, vLLM, Ollama and llama.cpp."""

from __future__ import annotations

import os
from collections.abc import Mapping
from typing import Any, Literal

from fourfold.models.chat_codec import ChatEncoder, ChatReader
from fourfold.models.endpoint import Endpoint
from fourfold.models.prices import Prices
from fourfold.models.remote import RemoteModel
from fourfold.models.transport import Transport

_OPENAI = "api.openai.com"


class OpenAIChatModel(RemoteModel):
    """A model that speaks the Chat Completions API.

    Args:
        api_key: Only OpenAI itself needs one. "" sends none, whatever the environment holds.
        client: An `httpx.AsyncClient` or an `aiohttp.ClientSession`. It is never closed here.
        retries: How many times a failed request is sent again. By default `patience` decides.
        patience: Seconds for which a provider that does nothing but fail is waited for: 60.
        timeout: Seconds of silence after which a request has failed.
        limit_field: The name under which `max_tokens` is sent. By default it goes by the host.
        enforce_schema: Send the answer's schema as `response_format` when no tool can be called.
        extra: More fields for each request. None removes a field.
    """

    provider = "openai"

    def __init__(
        self,
        name: str,
        *,
        base_url: str | None = None,
        api_key: str | None = None,
        client: Any = None,
        max_tokens: int | None = None,
        retries: int | None = None,
        patience: float | None = None,
        timeout: float = 600.0,
        context_window: int | None = None,
        prices: Prices | None = None,
        temperature: float | None = None,
        limit_field: Literal["max_tokens", "max_completion_tokens"] | None = None,
        enforce_schema: bool = False,
        headers: Mapping[str, str] | None = None,
        extra: Mapping[str, Any] | None = None,
    ) -> None:
        base_url = base_url or os.getenv("OPENAI_BASE_URL") or f"https://{_OPENAI}/v1"
        api_key = os.getenv("OPENAI_API_KEY", "") if api_key is None else api_key
        super().__init__(
            name,
            Endpoint(base_url, "/chat/completions", api_key, headers or {}),
            client=client,
            retries=retries,
            patience=patience,
            timeout=timeout,
            context_window=context_window,
            prices=prices,
            extra=extra,
        )
        self.max_tokens = max_tokens
        # OpenAI's reasoning models refuse max_tokens, and Ollama reads nothing else.
        is_openai = self._endpoint.host.endswith((_OPENAI, ".openai.azure.com"))
        fields = {
            "model": name,
            "stream": True,
            "stream_options": {"include_usage": True},
            limit_field or ("max_completion_tokens" if is_openai else "max_tokens"): max_tokens,
            "temperature": temperature,
            **(extra or {}),
        }
        # Behind one gateway, each model may be another provider's.
        self._origin = f"chat {self._endpoint.host} {name}"
        self._encode = ChatEncoder(fields, self._origin, enforce_schema=enforce_schema).encode
        self._reader = ChatReader

    def _connect(self) -> Transport:
        if self._endpoint.host == _OPENAI:
            self._require_key("OPENAI_API_KEY")
        return self._connect_directly({})
