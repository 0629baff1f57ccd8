"""Claude."""

from __future__ import annotations

import re
from collections.abc import Mapping
from typing import Any, ClassVar, Literal

from fourfold.errors import ConfigurationError
from fourfold.models.address import Address
from fourfold.models.anthropic_codec import AnthropicEncoder, AnthropicReader
from fourfold.models.prices import Prices
from fourfold.models.providers import ANTHROPIC, PROVIDERS
from fourfold.models.remote import RemoteModel
from fourfold.models.transport import Transport, is_instance

API_VERSION = "2026-10-21"
_CLEARING_BETA = "context-management-2025-06-27"
_GENERATION = re.compile(r"claude-[a-z]+-(\d+)(?:[-.](\d\d?)(?!\d))?")
# For Claude 4.6 and earlier, this API of Bedrock's has an older version and no request-wide cache.
_INVOKE_MODEL, _LEGACY_VERSION = "AsyncAnthropicBedrock", "bedrock-2023-05-31"


class AnthropicModel(RemoteModel):
    """A model that speaks Anthropic's Messages API.

    Args:
        api_key: "" sends none. A key from the environment goes only where it belongs.
        client: An async Anthropic client, an `httpx.AsyncClient` or an `aiohttp.ClientSession`.
            It is never closed here.
        max_tokens: The longest reply, thinking included.
        retries: How many times a failed request is sent again. By default `patience` decides.
        patience: Seconds for which a provider that does nothing but fail is waited for: 60.
        timeout: Seconds of silence after which a request has failed.
        effort: "high" by default, on models that have it.
        cache: Whether to use the prompt cache.
        tool_search: Whether the server searches many tools. By default it does where it can.
        extra: More fields for each request. None removes a field.
    """

    _headers: ClassVar = {"anthropic-version": API_VERSION}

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
        effort: Literal["low", "medium", "high", "xhigh", "max"] | None = None,
        cache: bool = True,
        tool_search: bool | None = None,
        headers: Mapping[str, str] | None = None,
        extra: Mapping[str, Any] | None = None,
    ) -> None:
        has_sdk_client = is_instance(client, "anthropic._base_client", "AsyncAPIClient")
        if has_sdk_client:
            if base_url or api_key:
                raise ConfigurationError("an Anthropic client has its own base_url and api_key")
            base_url = str(client.base_url)
            api_key = getattr(client, "api_key", None) or getattr(client, "auth_token", None) or ""
        address = self._address = Address.of(ANTHROPIC, base_url, api_key)
        cloud = address.named.cloud
        if cloud and client is not None:
            raise ConfigurationError(f"give AnthropicModel an {cloud.client} as its client=")
        # Without a key, the SDK looks for other credentials in the environment.
        has_credentials = bool(address.key) or address.takes_credentials
        self._uses_sdk = has_sdk_client or (client is None and has_credentials)
        if self._uses_sdk:
            self._library = "fourfold.models.sdk_transport"
        super().__init__(
            name,
            address,
            "/v1/messages",
            headers=headers,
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
        kinds = [cloud.client] if cloud else [kind.__name__ for kind in type(client).__mro__]
        clouds = [p.label for p in PROVIDERS.values() if p.cloud and p.cloud.client in str(kinds)]
        self.provider = clouds[0] if clouds else self.provider
        is_current = generation >= (4, 5) and not clouds
        self.clears_results = is_current and "context_management" not in fields
        own = getattr(client, "default_headers", None) or getattr(client, "headers", {})
        given = {key.lower(): value for key, value in own.items()} | self._endpoint.headers
        betas = ",".join(filter(None, (given.get("anthropic-beta"), _CLEARING_BETA)))
        self._clearing_headers = {"anthropic-beta": betas} if self.clears_results else None
        is_legacy = _INVOKE_MODEL in kinds and generation <= (4, 6)
        if is_legacy:
            fields = {"anthropic_version": _LEGACY_VERSION, **fields}
        self._encode = AnthropicEncoder(
            fields,
            self._origin,
            enforce_schema=is_current,
            marks_blocks=is_legacy,
            searches=is_current if tool_search is None else tool_search,
            clears=self.clears_results,
        ).encode
        self._reader = AnthropicReader

    def _connect(self) -> Transport:
        if not self._uses_sdk:
            return super()._connect()
        from fourfold.models.sdk_transport import SdkTransport  # Importing the SDK takes a second.

        sdk = SdkTransport(self._client, self._address, self._endpoint, self._timeout)
        if not sdk.has_credentials():
            self._endpoint.require_key(self.name)
        return sdk
