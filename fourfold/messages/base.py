"""The two kinds of message, and the form in which events are stored and sent."""

from __future__ import annotations

import re
from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any, ClassVar, Generic, TypeVar

from pydantic import ConfigDict
from pydantic_core import to_json

from fourfold.errors import ConfigurationError
from fourfold.models.base import Usage
from fourfold.support.values import Frozen, canonical, digest

ReplyT = TypeVar("ReplyT")
_EVENTS: dict[str, type[Event]] = {}
_HEAD = b'{"event":"'


@dataclass(slots=True, unsafe_hash=True)  # Not a model, which would cost five times as much.
class Meta:
    """Where and when an event happened. The runtime fills it in."""

    run_id: str = ""
    seq: int = 0
    """The event's number in its run's journal, from 1. It is 0 for events that are only live."""
    at: float = 0
    path: str = ""
    """The position in the run's tree of requests and branches, such as "3.0.1"."""
    section: tuple[str, ...] = ()
    """The labels of the trials, steps, nodes and sub-agents around it."""
    agent: str = ""
    """The sub-agent, if any."""
    attempt: str = ""
    actor: str = ""
    """For a reply: who gave it, after how many `seconds`, and at what `usage`."""
    seconds: float = 0
    usage: Usage | None = None
    digest: str = ""
    """Of the whole request that it answers, which `agent.replay` compares."""
    identity: str = ""
    """Of that request apart from its wording, which a resume compares."""


def ancestors(path: str) -> Iterator[str]:
    """The paths around a `Meta.path`, nearest first."""
    while path := path.rpartition(".")[0]:
        yield path


def is_within(path: str, outer: str) -> bool:
    return not outer or path == outer or path.startswith(f"{outer}.")


class Message(Frozen):
    wire_name: ClassVar[str]
    """Stays the same when a class is renamed or moved. It defaults to the class's name."""

    @classmethod
    def __pydantic_init_subclass__(cls, **kwargs: Any) -> None:
        cls.wire_name = cls.__dict__.get("wire_name", re.sub(r"\W", "_", cls.__name__))


class Event(Message):
    """Something that happened. Any number of actors may subscribe to it."""

    terse: ClassVar[bool] = False
    """Whether fields at their defaults are left out of the stored form."""
    meta: Meta = Meta()

    @classmethod
    def __pydantic_init_subclass__(cls, **kwargs: Any) -> None:
        super().__pydantic_init_subclass__(**kwargs)
        known = _EVENTS.get(cls.wire_name, cls)
        if "event" in cls.model_fields or not re.fullmatch(r"[\w.-]+", cls.wire_name):
            raise ConfigurationError(f"{cls.__name__} needs a plain wire name and no field 'event'")
        if known is not cls and known.__module__.startswith("fourfold."):
            raise ConfigurationError(f"the wire name {cls.wire_name!r} is a built-in event's")
        _EVENTS[cls.wire_name] = cls

    @property
    def seq(self) -> int:
        return self.meta.seq

    def to_json(self) -> bytes:
        """One JSON object, whose first key, "event", holds the wire name."""
        body = self.__pydantic_serializer__.to_json(self, exclude_defaults=self.terse)
        return b'%b%b"%b%b' % (_HEAD, self.wire_name.encode(), b"," * (len(body) > 2), body[1:])

    @classmethod
    def stored_prefix(cls) -> bytes:
        """How the stored form of every such event begins."""
        return b'%b%b"' % (_HEAD, cls.wire_name.encode())

    @staticmethod
    def from_json(stored: bytes) -> Event:
        name = stored[len(_HEAD) : stored.index(b'"', len(_HEAD))].decode()
        return _EVENTS.get(name, Foreign).model_validate_json(stored, by_name=True)


class Foreign(Event):
    """A stored event whose class this process has not imported. Its fields are extras."""

    model_config = ConfigDict(extra="allow")

    def to_json(self) -> bytes:
        return to_json({**(self.model_extra or {}), "meta": self.meta})


class Request(Message, Generic[ReplyT]):
    """A question with exactly one handler. `class Rate(Request[float])` is answered by a float."""

    model_config = ConfigDict(arbitrary_types_allowed=True)
    journaled: ClassVar[bool] = True
    """False asks again on resume, where True replays the recorded reply."""

    @classmethod
    def reply_type(cls) -> Any:
        for base in cls.__mro__:
            generic = getattr(base, "__pydantic_generic_metadata__", None)
            if generic and generic["origin"] in (Request, ModelQuestion):
                return generic["args"][0]
        raise ConfigurationError(f"{cls.__name__} names no reply type: subclass Request[ReplyType]")

    def fingerprint(self) -> str:
        """What replay compares. It must be the same in every process."""
        fields = self.__pydantic_serializer__.to_python(self, exclude_defaults=True)
        return digest(self.wire_name, canonical(fields))

    def identity(self) -> str:
        """What a resume compares: the request apart from any wording that a deploy may change.
        Empty stands for the whole fingerprint."""
        return ""


class ModelQuestion(Request[ReplyT], Generic[ReplyT]):
    """A request to a model. Its recorded reply stands however it is worded today."""

    def identity(self) -> str:
        return self.wire_name
