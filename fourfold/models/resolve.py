"""Models by name."""

from __future__ import annotations

import importlib
from collections.abc import Callable
from typing import Any

from fourfold.errors import ConfigurationError
from fourfold.models.address import Address
from fourfold.models.anthropic_model import AnthropicModel
from fourfold.models.base import Model
from fourfold.models.chat_model import OpenAIChatModel
from fourfold.models.providers import OPENAI, PROVIDERS
from fourfold.models.responses_model import OpenAIResponsesModel

_CLASSES: dict[str, Callable[..., Model]] = {
    "messages": AnthropicModel,
    "chat": OpenAIChatModel,
    "responses": OpenAIResponsesModel,
}


def resolve_model(spec: str | Model, **options: Any) -> Model:
    """The model that `PROVIDER:NAME` or `local[:REPO or PATH]` names.

    `PROVIDER-chat:` and `PROVIDER-responses:` choose the API. The options go to the model's class.
    """
    prefix, _, name = spec.partition(":") if isinstance(spec, str) else ("", "", "")
    if isinstance(spec, Model) or prefix == "local":
        if options:
            raise ConfigurationError(f"{', '.join(options)} is only for a provider's models")
        if isinstance(spec, Model):
            return spec
        local: Model = importlib.import_module("fourfold.models.local").LocalModel(name or None)
        return local
    vendor, chooses, dialect = prefix.partition("-")
    provider = PROVIDERS.get(vendor)
    if not (provider and name) or (chooses and dialect not in provider.dialects):
        raise ConfigurationError(
            f"{spec!r} is not a model: use PROVIDER:NAME, such as openai:gpt-6-luna, or local, "
            f"local:REPO or local:PATH. The providers are {', '.join(PROVIDERS)}."
        )
    address = Address(provider, options.pop("base_url", None), options.pop("api_key", None))
    # Chat is what other servers mean when they call themselves compatible with OpenAI.
    is_elsewhere = provider is OPENAI and address.provider is not OPENAI
    usual = "chat" if is_elsewhere else provider.dialects[0]
    return _CLASSES[dialect or usual](name, base_url=address, **options)
