"""Calls that wait for a person: who sees them, and who may decide them, in every API."""

from __future__ import annotations

from dataclasses import dataclass
from typing import Literal

from fourfold.messages import Approval, Decided, Event, RunEntered, RunStarted
from fourfold.runtime.runs.registry import checked_id
from fourfold.service.access import User
from fourfold.service.declared.agent_tool import INNER_RUN
from fourfold.service.hub import Hub, Served
from fourfold.service.refusals import HttpError
from fourfold.state.fold import RunState
from fourfold.stores import RunRecord, decisions
from fourfold.support.values import Json

Verb = Literal["approve", "deny", "settle"]
_READ = tuple(kind.stored_prefix() for kind in (RunStarted, RunEntered, Approval))
_MAX_NAMESAKES = 20


@dataclass(frozen=True)
class Answer:
    verb: Verb
    yes: bool
    reason: str = ""


@dataclass(frozen=True)
class Question:
    served: Served
    record: RunRecord
    approval: Approval
    parameters: Json
    """The run's."""

    def require_right(self, user: User, answer: Answer) -> None:
        """Whoever can reach a question may give the answer that makes no call."""
        is_settling = answer.verb == "settle"
        if answer.yes == is_settling:
            return
        if self.served.is_concealed_from(user):
            raise HttpError(403, "You cannot see a hidden agent's call, so you cannot allow it.")
        fits = is_settling == (self.approval.kind == "unknown_outcome")  # Or it is a conflict.
        if fits and user.role == "user" and self.approval.approver != "owner":
            raise HttpError(403, "Only an approver may allow this call.")

    async def decide(self, user: User, answer: Answer) -> None:
        self.require_right(user, answer)
        agent, (_, owner, run_id) = self.served.agent, self.record.key
        ids = run_id, self.approval.id
        if answer.verb == "settle":
            await agent.settle(*ids, happened=answer.yes, by=user.name, owner=owner)
        elif answer.verb == "deny":
            await agent.deny(*ids, reason=answer.reason, by=user.name, owner=owner)
        else:
            await agent.approve(*ids, by=user.name, owner=owner)

    async def decision(self) -> Decided | None:
        return await decisions.decision(self.served.agent.store, self.record.key, self.approval.id)


async def waiting(
    hub: Hub, user: User, *, agent: str | None, limit: int, offset: int
) -> tuple[list[Question], bool]:
    """The questions of one page of waiting runs, oldest first, and whether more runs follow. One
    whose run has not taken up its answer is among them, so that the answer can be sent again."""
    records = await hub.store.runs(
        owner=None if user.role == "approver" else user.name,
        agent=None if agent is None else checked_id("agent", agent),
        states=["waiting"],
        except_prefix=INNER_RUN,
        oldest_first=True,
        limit=limit + 1,
        offset=offset,
    )
    page = [record for record in records[:limit] if record.key.owner]  # The rest are a library's.
    agents = {name: await _usable(hub, name) for name in {record.key.agent for record in page}}
    questions = []
    for record in page:
        if served := agents[record.key.agent]:
            parameters, state = await _read(hub, record)
            questions += [Question(served, record, a, parameters) for a in state.approvals.pending]
    return questions, len(records) > limit


async def _usable(hub: Hub, agent_id: str) -> Served | None:
    try:
        return await hub.served(agent_id)
    except HttpError:  # Deleted, broken, or another program's.
        return None


async def find(hub: Hub, user: User, run_id: str, approval_id: str, owner: str | None) -> Question:
    """Run ids are each owner's own, so an approver may have to say whose."""
    if user.role != "approver":
        owner = owner or user.name
    is_allowed = user.role == "approver" or owner == user.name
    records = []
    if is_allowed and not run_id.startswith(INNER_RUN) and f"{run_id}{owner}".isprintable():
        records = await hub.store.runs(run_id=run_id, owner=owner, limit=_MAX_NAMESAKES + 1)
    found = []
    for record in records:
        parameters, state = await _read(hub, record)
        if record.key.owner and (approval := state.approvals.asked.get(approval_id)):
            found.append((record, approval, parameters))
    if len(found) > 1 or len(records) > _MAX_NAMESAKES:
        raise HttpError(409, "Several users have a run with this id, so give its `owner`.")
    if not found:
        raise HttpError(404, "There is no such run, or it has asked for no such approval.")
    served = await hub.served_or_gone(found[0][0].key.agent)
    if served.is_gone:
        raise HttpError(409, "This run's agent is gone, so the run can only be cancelled.")
    return Question(served, *found[0])


async def _read(hub: Hub, record: RunRecord) -> tuple[Json, RunState]:
    """A run's parameters and questions. Most of a journal need not be decoded for them."""
    entries = await hub.store.read(record.key)
    events = [Event.from_json(entry) for entry in entries if entry.startswith(_READ)]
    start = events[0] if events else None
    return start.parameters if isinstance(start, RunStarted) else {}, RunState.of(events)
