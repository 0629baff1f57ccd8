"""OpenAI's current models, and the other providers of its Responses API."""

from __future__ import annotations

import re
from collections.abc import Mapping
from typing import Any, Literal

from fourfold.models.address import Address
from fourfold.models.prices import Prices
from fourfold.models.providers import OPENAI
from fourfold.models.remote import RemoteModel
from fourfold.models.responses_codec import ResponsesEncoder, ResponsesReader

_has_tool_search = re.compile(r"gpt-(5\.[4-9]|[6-9])(?!.*nano)").match
_has_no_reasoning = re.compile(r"(ft:)?(chat)?gpt-[34]").match


class OpenAIResponsesModel(RemoteModel):
    """A model that speaks the Responses API. Nothing is stored on the server.

    Args:
        api_key: "" sends none. A key from the environment goes only where it belongs.
        client: An `httpx.AsyncClient` or an `aiohttp.ClientSession`. It is never closed here.
        max_tokens: The longest reply, reasoning included.
        retries: How many times a failed request is sent again. By default `patience` decides.
        patience: Seconds for which a provider that does nothing but fail is waited for: 60.
        timeout: Seconds of silence after which a request has failed.
        effort: How much the model reasons. By default the model decides.
        summary: Ask for a summary of the reasoning. OpenAI refuses unverified organizations that.
        enforce_schema: Have the server enforce the answer's schema, where it is one that it can.
        tool_search: Whether the server searches many tools. By default it does where it can.
        extra: More fields for each request. None removes a field.
    """

    _own_fields = RemoteModel._own_fields.union(
        ("input", "instructions", "previous_response_id", "conversation", "background")
    )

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
        effort: Literal["none", "minimal", "low", "medium", "high", "xhigh", "max"] | None = None,
        summary: Literal["auto", "concise", "detailed"] | None = None,
        temperature: float | None = None,
        enforce_schema: bool = True,
        tool_search: bool | None = None,
        headers: Mapping[str, str] | None = None,
        extra: Mapping[str, Any] | None = None,
    ) -> None:
        super().__init__(
            name,
            Address.of(OPENAI, base_url, api_key),
            "/responses",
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
        reasoning = {"effort": effort, "summary": summary}
        fields = {
            "model": name,
            "stream": True,
            "store": False,
            "include": None if _has_no_reasoning(name) else ["reasoning.encrypted_content"],
            "max_output_tokens": max_tokens,
            "reasoning": {key: value for key, value in reasoning.items() if value} or None,
            "temperature": temperature,
            **(extra or {}),
        }
        # Behind one gateway, each model may be another provider's.
        self._origin = f"responses {self._endpoint.host} {name}"
        searches = bool(_has_tool_search(name)) if tool_search is None else tool_search
        self._encode = ResponsesEncoder(
            fields, self._origin, enforce_schema=enforce_schema, searches=searches
        ).encode
        self._reader = ResponsesReader
