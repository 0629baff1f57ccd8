"""Models: the three wire dialects, wrappers around a model, and the local model."""

from __future__ import annotations

import importlib
from typing import TYPE_CHECKING

from fourfold.models.anthropic_model import AnthropicModel
from fourfold.models.base import Listener, Model, ModelRequest, Reply, Usage
from fourfold.models.chat_model import OpenAIChatModel
from fourfold.models.fallback import FallbackModel
from fourfold.models.prices import Prices
from fourfold.models.resolve import resolve_model
from fourfold.models.responses_model import OpenAIResponsesModel
from fourfold.models.text_protocol import TextProtocol

if TYPE_CHECKING:
    from fourfold.models.local import LocalModel
else:

    def __getattr__(name: str) -> object:
        if name == "LocalModel":
            return importlib.import_module("fourfold.models.local").LocalModel
        raise AttributeError(f"module {__name__!r} has no attribute {name!r}")


__all__ = [
    "AnthropicModel",
    "FallbackModel",
    "Listener",
    "LocalModel",
    "Model",
    "ModelRequest",
    "OpenAIChatModel",
    "OpenAIResponsesModel",
    "Prices",
    "Reply",
    "TextProtocol",
    "Usage",
    "resolve_model",
]
