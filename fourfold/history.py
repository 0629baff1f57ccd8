"""What a model is shown: a frozen system prompt and tools, then messages that only grow."""

from __future__ import annotations

import base64
import mimetypes
from collections.abc import Callable, Hashable, Iterable, Iterator, Sequence
from pathlib import Path
from typing import Annotated, Any, Literal, Self, get_args

from pydantic import Field, model_validator

from fourfold.errors import ConfigurationError
from fourfold.support.values import Frozen, Json, canonical, digest

_set = object.__setattr__
_NO_FIELDS: set[str] = set()
MAX_MEDIA_BYTES = 32 * 2**20
MediaType = Literal["image/png", "image/jpeg", "image/gif", "image/webp", "application/pdf"]


class Media(Frozen):
    """An image or a PDF, as base64 `data` or as a `url` that the provider fetches."""

    media_type: MediaType
    data: str = Field("", repr=False)
    url: str = ""

    @classmethod
    def of(cls, content: bytes, media_type: str) -> Media:
        if len(content) > MAX_MEDIA_BYTES:
            raise ConfigurationError(f"an image or PDF may be {MAX_MEDIA_BYTES >> 20} MiB at most")
        if media_type not in get_args(MediaType):
            raise ConfigurationError(
                f"{media_type} cannot be sent to a model; PNG, JPEG, GIF, WebP and PDF can"
            )
        data = base64.b64encode(content).decode()
        return cls.model_validate({"media_type": media_type, "data": data})

    @classmethod
    def load(cls, path: str | Path) -> Media:
        media_type = mimetypes.guess_type(path)[0] or f"The file {Path(path).name}"
        media_type = "image/webp" if Path(path).suffix.lower() == ".webp" else media_type
        with Path(path).open("rb") as file:
            return cls.of(file.read(MAX_MEDIA_BYTES + 1), media_type)

    @model_validator(mode="after")
    def _has_one_source(self) -> Self:
        if bool(self.data) == bool(self.url):
            raise ValueError("give either data or url")
        return self


class _Lean(Frozen):
    """Pydantic gives each instance a set of the fields that were given, which is larger than all
    the rest of it. Histories hold many of these and never look, so they share one."""

    def model_post_init(self, _: Any) -> None:
        _set(self, "__pydantic_fields_set__", _NO_FIELDS)


class ToolCall(_Lean):
    """A model's request to run a tool."""

    name: str
    arguments: Json = Field(default_factory=dict)
    id: str = ""
    """Pairs the call with its result on the wire. Unique within a history; never a journal key."""


class ToolResult(_Lean):
    call_id: str
    text: str
    media: tuple[Media, ...] = ()
    is_error: bool = False


class UserMessage(_Lean):
    role: Literal["user"] = "user"
    text: str
    media: tuple[Media, ...] = ()
    by: Literal["user", "runtime", "summary"] = "user"
    """A model is shown the runtime's words in the user's role too."""


class AssistantMessage(_Lean):
    role: Literal["assistant"] = "assistant"
    text: str = ""
    calls: tuple[ToolCall, ...] = ()
    origin: str = ""
    """Names the provider that `native` came from, and the only one that it may go back to."""
    native: Any = None
    """The provider's own form, as JSON, where text and calls do not say it all (thinking, say)."""
    is_report: bool = False
    """It ends a turn that gave no answer, and may quote the turn's calls and their errors."""

    def portable(self) -> AssistantMessage:
        """The message without what is bound to a provider or to the messages before it."""
        return AssistantMessage(text=self.text, calls=self.calls, is_report=self.is_report)

    @property
    def is_signed(self) -> bool:
        """Claude's thinking holds only after the very messages that it followed."""
        return self.native is not None and '"signature":' in canonical(self.native)


class ToolResults(_Lean):
    """One result for each call of the assistant message before it, in the same order."""

    role: Literal["tool"] = "tool"
    results: tuple[ToolResult, ...]


ChatMessage = Annotated[UserMessage | AssistantMessage | ToolResults, Field(discriminator="role")]


class ToolSpec(Frozen):
    """A tool as providers accept it: a portable name, and a schema whose root is an object."""

    name: str
    description: str
    parameters: Json
    deferred: bool = False
    """The model is not shown it until it has searched for it."""

    @property
    def definition(self) -> Json:
        return {"name": self.name, "description": self.description, "parameters": self.parameters}


SEARCH, RELAY = "search_for_tools", "call_found_tool"


class ToolSpecs:
    """The tools on offer, encoded once for each dialect."""

    def __init__(self, specs: Iterable[ToolSpec] = ()) -> None:
        self.all = tuple(specs)
        self.deferred = tuple([spec for spec in self.all if spec.deferred])
        self.specs = tuple([spec for spec in self.all if not spec.deferred])
        """Those to show a model. If any is deferred, they include `SEARCH` and `RELAY`."""
        plain = _described(self.specs)
        self.digest = digest(plain, *[_described(self.deferred)] * bool(self.deferred))
        self.size = len(plain)
        self.names = frozenset([spec.name for spec in self.all])
        self._encoded: dict[Hashable, bytes] = {}

    def encoded(
        self,
        key: Hashable,
        encode: Callable[[Sequence[ToolSpec]], bytes],
        *,
        searches: bool = False,
    ) -> bytes:
        """A provider that `searches` by itself gets the deferred tools, in place of our two."""
        if (key, searches) not in self._encoded:
            specs = self.specs
            if searches and self.deferred:
                specs = tuple([spec for spec in self.all if spec.name not in (SEARCH, RELAY)])
            self._encoded[key, searches] = encode(specs)
        return self._encoded[key, searches]


def _described(specs: Sequence[ToolSpec]) -> str:
    return canonical([spec.definition for spec in sorted(specs, key=lambda spec: spec.name)])


NO_TOOLS = ToolSpecs()
BYTES_PER_TOKEN = 3
_MEDIA_SIZE = 6000  # What an image costs a context window, in bytes of text.


class History:
    """An append-only list of messages. Each is hashed, measured and encoded only once."""

    def __init__(
        self, messages: Iterable[ChatMessage] = (), *, system: str = "", tools: ToolSpecs = NO_TOOLS
    ) -> None:
        self.system = system
        self.tools = tools
        self.rewrites = -1
        self.heard = 0
        """How many of the messages that were sent into the run it has."""
        self.replace(messages)

    def replace(self, messages: Iterable[ChatMessage]) -> None:
        """Start again from other messages, as compaction does."""
        self.messages: list[ChatMessage] = []
        self.call_ids: set[str] = set()
        self.sources: dict[str, int] = {}
        """By call id: the entry of this run's journal that holds a long result."""
        self.digest = digest(self.system, self.tools.digest)
        self.size = len(self.system.encode()) + self.tools.size
        self.rewrites += 1
        self.unsigned: int | None = None
        """From this message on, calls lack the signed thinking that they came with."""
        self._counted = (0, 0)
        self._encoded: dict[Hashable, list[bytes]] = {}
        for message in messages:
            self.append(message)

    def revise(self, messages: Iterable[ChatMessage]) -> None:
        """The same messages, of which some have changed. That voids the signatures after them."""
        pairs, sources = list(zip(self.messages, messages, strict=True)), self.sources
        tokens, size, unsigned, is_changed = self.tokens, self.size, self.unsigned, False
        self.replace(())
        for old, new in pairs:
            is_changed = is_changed or new != old
            is_void = is_changed and isinstance(new, AssistantMessage) and new.is_signed
            self.append(new, unsigned=is_void or len(self.messages) == unsigned)
        self.sources = sources
        # The provider's count knows better than a new estimate what thinking and images cost.
        self.counted(max(0, min(self.tokens, tokens - (size - self.size) // 4)))

    def append(
        self, message: ChatMessage | str, *, is_bound: bool = True, unsigned: bool = False
    ) -> None:
        """Add a message. A plain string is the runtime's. Unless a reply `is_bound` to these very
        messages, its thinking was signed for others, and is left out. An `unsigned` one has
        already lost it."""
        if isinstance(message, str):
            message = UserMessage(text=message, by="runtime")
        elif isinstance(message, AssistantMessage) and (
            unsigned or (message.native and not is_bound)
        ):
            if message.calls and self.unsigned is None:
                self.unsigned = len(self.messages)
            message = message.portable()
        if self.unsigned and isinstance(message, AssistantMessage) and not message.calls:
            self.unsigned = None  # Providers ask for the thinking of an unfinished round alone.
        plain = message.__pydantic_serializer__.to_json(message, exclude_defaults=True)
        self.messages.append(message)
        self.digest = digest(self.digest, message.role, plain)
        self.size += len(plain)
        if isinstance(message, AssistantMessage):
            self.call_ids.update([call.id for call in message.calls])
            return
        for part in message.results if isinstance(message, ToolResults) else (message,):
            for media in part.media:
                self.size += _MEDIA_SIZE - len(media.data)

    @property
    def tokens(self) -> int:
        """The provider's last count, plus a cautious estimate of what was added since."""
        tokens, size = self._counted
        return tokens + (self.size - size) // BYTES_PER_TOKEN

    @property
    def last_count(self) -> int:
        return self._counted[0]

    def counted(self, tokens: int) -> None:
        """Take the provider's count of the history as it stands."""
        self._counted = (tokens, self.size)

    def fork(self, *messages: ChatMessage | str) -> History:
        """A copy that grows on its own, with `messages` added."""
        copy = History(system=self.system, tools=self.tools)
        copy.messages, copy.call_ids = self.messages.copy(), self.call_ids.copy()
        copy.digest, copy.size, copy._counted = self.digest, self.size, self._counted
        copy.unsigned, copy.heard, copy.sources = self.unsigned, self.heard, self.sources.copy()
        copy._encoded = {key: parts.copy() for key, parts in self._encoded.items()}
        for message in messages:
            copy.append(message)
        return copy

    def encoded(self, key: Hashable, encode: Callable[[ChatMessage], bytes]) -> list[bytes]:
        """Every message as `encode` renders it. `key` names the encoding. Only read the list."""
        parts = self._encoded.setdefault(key, [])
        parts.extend(map(encode, self.messages[len(parts) :]))
        return parts

    def __iter__(self) -> Iterator[ChatMessage]:
        return iter(self.messages)

    def __len__(self) -> int:
        return len(self.messages)
