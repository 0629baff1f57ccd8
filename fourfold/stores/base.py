"""What the runtime needs from a store. A store keeps bytes and knows nothing of events."""

from __future__ import annotations

from abc import ABC, abstractmethod
from collections.abc import Collection, Sequence
from dataclasses import dataclass
from typing import Literal, NamedTuple

from fourfold.errors import ConfigurationError, LeaseLostError
from fourfold.support.lifecycle import Resource

State = Literal["running", "waiting", "completed", "stopped", "failed", "cancelled", "error"]
"""A result's status, or "running", or "error" for a run that raised and can be resumed."""
UNFINISHED: tuple[State, ...] = ("running", "waiting")


class RunKey(NamedTuple):
    agent: str
    owner: str
    """Empty for a run without an owner."""
    run_id: str


@dataclass(frozen=True, slots=True)
class RunRecord:
    key: RunKey
    conversation: str | None
    task: str
    """Its beginning, for listings."""
    created: float
    updated: float
    state: State = "running"
    epoch: int = 1
    """Rises whenever the run is claimed or released. An append must name the current one."""
    holder: str = ""
    lease_until: float = 0


class Release(NamedTuple):
    """How a holder leaves a run."""

    state: State
    turn: bytes | None = None
    """What the run adds to its conversation. None keeps what is stored."""
    resets: bool = False
    """The turn holds the whole history, so the turns before it need not be read."""


class Decision(NamedTuple):
    yes: bool
    reason: str = ""


def lease_lost(key: RunKey) -> LeaseLostError:
    return LeaseLostError(f"run {key.run_id!r} was taken over or deleted")


def check_page(limit: int | None, offset: int) -> None:
    if not (0 <= (limit or 0) < 2**31 and 0 <= offset < 2**31):
        raise ConfigurationError(f"limit and offset are between 0 and {2**31 - 1}")


class Store(Resource, ABC):
    """Each method is atomic, is durable when it returns, and raises `StoreError` when it fails.
    A call that failed or was cancelled happened either whole or not at all."""

    immediate: bool = False
    """No method ever suspends and no other process is served, so no lease needs renewing."""
    lease_seconds: float = 15

    @abstractmethod
    async def create(self, record: RunRecord, first_entry: bytes) -> bool:
        """Add a run, unless its key exists. Runs of one conversation become visible in the order
        in which `runs` lists them."""

    @abstractmethod
    async def get(self, key: RunKey) -> RunRecord | None: ...

    @abstractmethod
    async def claim(self, key: RunKey, epoch: int, holder: str, lease_until: float) -> bool:
        """If the run is still at `epoch`, raise that by one and mark it running for `holder`."""

    @abstractmethod
    async def append(
        self,
        key: RunKey,
        epoch: int,
        seq: int,
        entries: Sequence[bytes],
        lease_until: float,
        release: Release | None = None,
    ) -> bool:
        """Add entries, numbered from `seq`, and renew the lease; raise `LeaseLostError` unless
        the run is at `epoch` and the entries follow its last. A release also raises the epoch,
        and clears the holder, the lease and any request to cancel; the run need not have a holder.
        Returns whether a request to cancel stands."""

    @abstractmethod
    async def read(self, key: RunKey, after: int = 0, limit: int | None = None) -> list[bytes]:
        """The entries numbered above `after`, in order."""

    @abstractmethod
    async def request_cancel(self, key: RunKey) -> None:
        """Ask the holder of a running run to cancel it."""

    @abstractmethod
    async def decide(self, key: RunKey, approval_id: str, decision: Decision) -> Decision:
        """Record a decision unless there is one. Returns the one that stands."""

    @abstractmethod
    async def decision(self, key: RunKey, approval_id: str) -> Decision | None: ...

    @abstractmethod
    async def turns(
        self, agent: str, owner: str, conversation: str, before: str | None = None
    ) -> list[bytes]:
        """The turns of the runs created before the run `before`, from the last that resets."""

    @abstractmethod
    async def runs(
        self,
        *,
        agent: str | None = None,
        owner: str | None = None,
        conversation: str | None = None,
        run_id: str | None = None,
        states: Collection[State] = (),
        except_prefix: str = "",
        oldest_first: bool = False,
        limit: int | None = 100,
        offset: int = 0,
    ) -> list[RunRecord]:
        """The runs that match every filter given, newest first by default. Those whose id begins
        with `except_prefix` are left out."""

    async def runs_beginning(
        self, text: str, *, agent: str | None = None, owner: str | None = None, limit: int = 100
    ) -> list[RunRecord]:
        """The runs whose id begins with `text`, newest first."""
        records = await self.runs(agent=agent, owner=owner, limit=None)
        return [record for record in records if record.key.run_id.startswith(text)][:limit]

    @abstractmethod
    async def conversations(
        self,
        *,
        agent: str | None = None,
        owner: str | None = None,
        limit: int = 100,
        offset: int = 0,
    ) -> list[RunRecord]:
        """The latest run of each conversation, newest first."""

    @abstractmethod
    async def delete(self, key: RunKey) -> bool:
        """Remove a run with its entries, turn and decisions."""

    @abstractmethod
    async def delete_conversation(self, agent: str, owner: str, conversation: str) -> int:
        """Remove all of a conversation's runs. Returns how many."""

    @abstractmethod
    async def prune(self, before: float) -> int:
        """Remove the runs last updated before a Unix time. Unfinished runs stay, and so does every
        run of a conversation that has an unfinished or newer one. Returns how many went. It need be
        atomic only for each run or conversation."""

    @abstractmethod
    async def swap(self, kind: str, name: str, old: bytes | None, new: bytes | None) -> bool:
        """Replace a document, if it is still `old`. None stands for its absence. Documents are
        what runs share: the tool definitions that they were shown, and declared agents."""

    @abstractmethod
    async def documents(self, kind: str) -> dict[str, bytes]:
        """By name."""

    @abstractmethod
    async def document(self, kind: str, name: str) -> bytes | None: ...
