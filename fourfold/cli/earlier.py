"""The model that a follow-up stays with, so that its history reaches no provider unasked."""

from __future__ import annotations

import asyncio
from dataclasses import dataclass

from fourfold import ConflictError
from fourfold.cli import home
from fourfold.cli.terminal import notice
from fourfold.models import Model, resolve_model
from fourfold.models.remote import RemoteModel
from fourfold.runtime.runs.registry import checked_id
from fourfold.stores import RunRecord, Store, resolve_store


def address_of(model: Model) -> str:
    return model.host if isinstance(model, RemoteModel) else ""


@dataclass(frozen=True)
class Earlier:
    """The ids by which `fourfold run` may take up what was begun before."""

    owner: str
    conversation: str | None
    run_id: str | None

    def model(self, agent: str | None, name: str, store: Store | str) -> str | None:
        """`agent` is the option, and `name` the agent's. None leaves the usual choice."""
        if (record := asyncio.run(self._latest(resolve_store(store), name))) is None:
            return None
        what = (
            f"conversation {self.conversation!r}" if self.conversation else f"run {self.run_id!r}"
        )
        setup = home.setup_of(record)
        if setup is None or setup.options.agent != agent:
            if agent:  # To name an agent is to name its model.
                return None
            raise ConflictError(f"{what} began with other code, so give --model or --agent")
        if (model := setup.options.model) is None:
            return None
        if setup.address and setup.address != (now := address_of(resolve_model(model))):
            raise ConflictError(
                f"{what} was with {model} at {setup.address}, and the environment now points to "
                f"{now}. Set it as it was, or give --model to move there."
            )
        notice(f"Using {model}, as {what} did. --model picks another.")
        return model

    async def _latest(self, store: Store, name: str) -> RunRecord | None:
        if self.conversation is None and self.run_id is None:
            return None
        async with store:
            if self.conversation is not None:
                conversation = checked_id("conversation", self.conversation)
                found = await store.runs(
                    agent=name, owner=self.owner, conversation=conversation, limit=1
                )
            else:  # A run that has its result asks no model.
                found = await store.runs(
                    agent=name,
                    owner=self.owner,
                    run_id=checked_id("run_id", self.run_id),
                    states=["running", "waiting", "cancelled", "error"],
                )
        return next(iter(found), None)
