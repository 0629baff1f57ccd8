"""Another model for when one is out of service."""

from __future__ import annotations

from dataclasses import replace

from fourfold.errors import ModelError
from fourfold.models.base import Model, ModelRequest, Reply
from fourfold.models.failures import PostponedError
from fourfold.models.resolve import resolve_model


class FallbackModel(Model):
    """Asks each model in turn while they are unavailable, and waits long only for the last.

    A bad key or a bad request raises at once: hiding it would move all traffic, unnoticed.
    """

    per_loop = True

    def __init__(self, primary: str | Model, *others: str | Model) -> None:
        self.models = [resolve_model(model) for model in (primary, *others)]
        self.name, self.provider = self.models[0].name, self.models[0].provider
        self._measure()

    def _measure(self) -> None:
        """Any of the models may get the next request, so it has to fit them all."""
        self.max_tokens = max(filter(None, (m.max_tokens for m in self.models)), default=None)
        windows = filter(None, (model.context_window for model in self.models))
        self.context_window = min(windows, default=None)
        self.clears_results = all(model.clears_results for model in self.models)

    def cost_of(self, input_tokens: int, output_tokens: int) -> float | None:
        costs = [model.cost_of(input_tokens, output_tokens) for model in self.models]
        return None if None in costs else max(filter(None, costs), default=0)

    async def open(self) -> None:
        await self.keep(*self.models)
        self._measure()  # A local model knows its window only once it is loaded.

    async def complete(self, request: ModelRequest) -> Reply:
        hurried, postponed = replace(request, has_fallback=True), []
        for model in self.models[:-1]:
            try:
                return await model.complete(hurried)
            except ModelError as error:
                _move_on(error, request)
                if isinstance(error, PostponedError):
                    postponed.append(model)
        # With nowhere else to go, a model gets all its patience.
        model = self.models[-1]
        for earlier in postponed:
            try:
                return await model.complete(request)
            except ModelError as error:
                _move_on(error, request)
            model = earlier
        return await model.complete(request)


def _move_on(error: ModelError, request: ModelRequest) -> None:
    if not error.retryable:
        raise error
    request.listener.retry(error, 0.0)
