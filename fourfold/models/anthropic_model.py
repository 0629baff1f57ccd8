"""Claude."""

from __future__ import annotations

import os
import re
from collections.abc import Mapping
from typing import Any, Literal

from fourfold.errors import ConfigurationError
from fourfold.models.anthropic_codec import AnthropicEncoder, AnthropicReader
from fourfold.models.endpoint import Endpoint
from fourfold.models.prices import Prices
from fourfold.models.remote import RemoteModel
from fourfold.models.transport import Transport, is_instance

API_VERSION = "2026-10-21"
_GENERATION = re.compile(r"claude-[a-z]+-(\d+)(?:[-.](\d\d?)(?!\d))?")
_CLOUDS = {"Bedrock": "aws.bedrock", "Vertex": "gcp.vertex_ai"}


class AnthropicModel(RemoteModel):
    """A model that speaks Anthropic's Messages API.

    Args:
        client: An async Anthropic client, an `httpx.AsyncClient` or an `aiohttp.ClientSession`.
            It is never closed here.
        max_tokens: The longest reply, thinking included.
        retries: How many times a failed request is sent again. By default `patience` decides.
        patience: Seconds for which a provider that does nothing but fail is waited for: 60.
        timeout: Seconds of silence after which a request has failed.
        effort: "high" by default, on models that have it.
        cache: Whether to use the prompt cache.
        extra: More fields for each request. None removes a field.
    """

    provider = "anthropic"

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
        effort: Literal["low", "medium", "high", "xhigh", "max"] | None = None,
        cache: bool = True,
        headers: Mapping[str, str] | None = None,
        extra: Mapping[str, Any] | None = None,
    ) -> None:
        has_sdk_client = is_instance(client, "anthropic._base_client", "AsyncAPIClient")
        # Without a key the SDK would look for other credentials, and api_key="" wants none sent.
        self._uses_sdk = has_sdk_client or (client is None and api_key != "")
        if self._uses_sdk:
            self._library = "fourfold.models.sdk_transport"
        if has_sdk_client:
            if base_url or api_key:
                raise ConfigurationError("an Anthropic client has its own base_url and api_key")
            base_url = str(client.base_url)
            api_key = getattr(client, "api_key", None) or getattr(client, "auth_token", None) or ""
            clouds = (label for cloud, label in _CLOUDS.items() if cloud in type(client).__name__)
            self.provider = next(clouds, self.provider)
        elif api_key is None:
            api_key = os.getenv("ANTHROPIC_API_KEY") or os.getenv("ANTHROPIC_AUTH_TOKEN") or ""
        base_url = base_url or os.getenv("ANTHROPIC_BASE_URL")
        self._placed = bool(base_url)
        base_url = base_url or "https://api.anthropic.com"
        super().__init__(
            name,
            Endpoint(base_url, "/v1/messages", api_key, headers or {}),
            client=client,
            retries=retries,
            patience=patience,
            timeout=timeout,
            context_window=context_window,
            prices=prices,
            extra=extra,
        )
        self.max_tokens = max_tokens or min(32_000, (self.context_window or 200_000) // 4)
        found = _GENERATION.search(name)
        generation = (int(found[1]), int(found[2] or 0)) if found else (0, 0)
        adaptive = generation >= (4, 6)
        effort = effort or ("high" if adaptive else None)
        fields = {
            "model": name,
            "max_tokens": self.max_tokens,
            "stream": True,
            "thinking": {"type": "adaptive", "display": "summarized"} if adaptive else None,
            "output_config": {"effort": effort} if effort else None,
            "cache_control": {"type": "ephemeral"} if cache else None,
            **(extra or {}),
        }
        self._origin = f"anthropic {self._endpoint.host}"
        enforce = generation >= (4, 5) and self.provider == "anthropic"
        self._encode = AnthropicEncoder(fields, self._origin, enforce_schema=enforce).encode
        self._reader = AnthropicReader

    def _connect(self) -> Transport:
        if not self._uses_sdk:
            transport = self._connect_directly({"anthropic-version": API_VERSION})
            self._require_key("ANTHROPIC_API_KEY")
            return transport
        from fourfold.models.sdk_transport import SdkTransport  # Importing the SDK takes a second.

        sdk = SdkTransport(self._client, self._endpoint, self._timeout, placed=self._placed)
        if not sdk.has_credentials():
            self._require_key("ANTHROPIC_API_KEY")
        return sdk
