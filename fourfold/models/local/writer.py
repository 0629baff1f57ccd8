"""Text from llama.cpp under a grammar. Its chat endpoint cannot hold a reply to a schema once the
reply has been begun for the model, so the chat template is applied in a request of its own."""

from __future__ import annotations

from collections.abc import Iterable
from dataclasses import dataclass
from itertools import groupby
from operator import itemgetter

import httpx

from fourfold.errors import ModelError
from fourfold.history import History
from fourfold.models.base import Listener, ModelRequest, Reply
from fourfold.models.chat_codec import ChatReader
from fourfold.models.codec import dumps, loads
from fourfold.models.local.server import Server
from fourfold.models.prices import Tariff
from fourfold.models.transport import connect
from fourfold.support.values import Json

Turn = tuple[str, str]
"""A role and its text."""

_SILENCE_SECONDS = 600


@dataclass(frozen=True)
class Writer:
    server: Server
    client: httpx.AsyncClient
    max_tokens: int
    temperature: float

    async def write(self, turns: Iterable[Turn], listener: Listener, **grammar: object) -> Reply:
        """The assistant's next turn, or the rest of the last turn if that is the assistant's."""
        messages = _merged(turns)
        begun = messages.pop()["content"] + "\n" if messages[-1]["role"] == "assistant" else ""
        body = {
            "prompt": await self._prompt(messages) + begun,
            "max_tokens": self.max_tokens,
            "temperature": self.temperature,
            "stream": True,
            **grammar,
        }
        url, request = self.server.url, ModelRequest(History(), listener=listener)
        reader = _CompletionReader(request, "", Tariff(self.server.name, url, None))
        transport = connect(self.client, f"{url}/v1/completions", self._headers, _SILENCE_SECONDS)
        await transport.post(dumps(body), reader, None)
        return reader.finish()

    @property
    def _headers(self) -> dict[str, str]:
        return {"authorization": f"Bearer {self.server.key}", "content-type": "application/json"}

    async def _prompt(self, messages: list[Json]) -> str:
        try:
            response = await self.client.post(
                f"{self.server.url}/apply-template",
                content=dumps({"messages": messages}),
                headers=self._headers,
                timeout=_SILENCE_SECONDS,
            )
        except httpx.HTTPError as error:
            raise ModelError(f"llama.cpp did not answer ({type(error).__name__})") from error
        if response.is_error:
            raise ModelError(f"the chat template failed: {response.text}")
        return str(response.json()["prompt"])


def _merged(turns: Iterable[Turn]) -> list[Json]:
    """Chat templates often insist that the roles alternate."""
    return [
        {"role": role, "content": ("\n" if role == "assistant" else "\n\n").join(t for _, t in row)}
        for role, row in groupby(turns, itemgetter(0))
    ]


class _CompletionReader(ChatReader):
    def event(self, data: bytes) -> None:
        if data != b"[DONE]":
            for choice in loads(data).get("choices", ()):
                self._say(choice["text"])
        super().event(data)
