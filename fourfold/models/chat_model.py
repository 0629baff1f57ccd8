"""Most providers, and gateways, vLLM, Ollama and llama.cpp."""

from __future__ import annotations

from collections.abc import Mapping
from typing import Any, Literal

from fourfold.models.address import Address
from fourfold.models.chat_codec import ChatEncoder, ChatReader
from fourfold.models.prices import Prices
from fourfold.models.providers import OPENAI
from fourfold.models.remote import RemoteModel


class OpenAIChatModel(RemoteModel):
    """A model that speaks the Chat Completions API.

    Args:
        api_key: "" sends none. A key from the environment goes only where it belongs.
        client: An `httpx.AsyncClient` or an `aiohttp.ClientSession`. It is never closed here.
        retries: How many times a failed request is sent again. By default `patience` decides.
        patience: Seconds for which a provider that does nothing but fail is waited for: 60.
        timeout: Seconds of silence after which a request has failed.
        limit_field: The name under which `max_tokens` is sent. By default it goes by the host.
        enforce_schema: Send the answer's schema as `response_format` when no tool can be called.
        extra: More fields for each request. None removes a field.
    """

    def __init__(
        self,
        name: str,
        *,
        base_url: str | Address | None = None,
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
        address = Address.of(OPENAI, base_url, api_key)
        super().__init__(
            name,
            address,
            "/chat/completions",
            headers=headers,
            client=client,
            retries=retries,
            patience=patience,
            timeout=timeout,
            context_window=context_window,
            prices=prices,
            extra=extra,
        )
        self.max_tokens = max_tokens
        quirks = address.provider.quirks
        fields = {
            "model": name,
            "stream": True,
            "stream_options": {"include_usage": True} if quirks.asks_for_usage else None,
            limit_field or quirks.limit_field: max_tokens,
            "temperature": temperature,
            **(extra or {}),
        }
        # Behind one gateway, each model may be another provider's.
        self._origin = f"chat {self._endpoint.host} {name}"
        encoder = ChatEncoder(fields, self._origin, enforce_schema=enforce_schema, quirks=quirks)
        self._encode, self._reader = encoder.encode, ChatReader
