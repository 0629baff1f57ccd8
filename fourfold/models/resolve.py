"""Models by name."""

from __future__ import annotations

import importlib

from fourfold.errors import ConfigurationError
from fourfold.models.anthropic_model import AnthropicModel
from fourfold.models.base import Model
from fourfold.models.chat_model import OpenAIChatModel


def resolve_model(spec: str | Model) -> Model:
    """The model that `anthropic:NAME`, `openai:NAME` or `local[:REPO or PATH]` names."""
    if isinstance(spec, Model):
        return spec
    provider, _, name = spec.partition(":") if isinstance(spec, str) else ("", "", "")
    if provider == "anthropic" and name:
        return AnthropicModel(name)
    if provider == "openai" and name:
        return OpenAIChatModel(name)
    if provider == "local":
        local: Model = importlib.import_module("fourfold.models.local").LocalModel(name or None)
        return local
    raise ConfigurationError(
        f"{spec!r} is not a model: use anthropic:NAME, openai:NAME, local, local:REPO or local:PATH"
    )
