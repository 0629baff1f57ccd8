"""Calls that wait for a person: who sees them, and who may decide them, in every API."""

from __future__ import annotations

from dataclasses import dataclass
from typing import Any, Literal

from fourfold.messages import Approval, Decided, Event, RunEntered, RunStarted
from fourfold.runtime.runs.answers import answer_of, check_edit, check_verb
from fourfold.runtime.runs.registry import checked_id
from fourfold.service.access import User
from fourfold.service.declared.agent_tool import INNER_RUN
from fourfold.service.hub import Hub, Served
from fourfold.service.redaction import with_unseen
from fourfold.service.refusals import HttpError
from fourfold.state.fold import RunState
from fourfold.stores import RunRecord, decisions
from fourfold.strategies.flow import Flow
from fourfold.support.values import Json

Verb = Literal["approve", "deny", "settle", "answer"]
_READ = tuple(kind.stored_prefix() for kind in (RunStarted, RunEntered, Approval))
_MAX_NAMESAKES = 20


@dataclass(frozen=True)
class Answer:
    verb: Verb
    yes: bool
    reason: str = ""
    arguments: Json | None = None
    result: Any = None


@dataclass(frozen=True)
class Question:
    served: Served
    record: RunRecord
    approval: Approval
    parameters: Json
    """The run's."""

    @property
    def editable(self) -> tuple[str, ...] | None:
        """The arguments that may change, if not all. What a flow fixes is the operator's."""
        approval, first = self.approval, self.served.agent.parts
        if approval.kind != "approval":
            return ()
        if (declared := self.served.declared) and (
            declared.definition.is_flow or approval.meta.agent
        ):
            return approval.editable or ()  # A call that was stored in format 1 does not say.
        for parts in (first, *first.team.values(), *first.sub_agents()):
            if parts.name == (approval.meta.agent or first.name) and isinstance(
                parts.strategy, Flow
            ):
                return parts.strategy.open_arguments(approval.tool)
        return approval.editable

    async def checked(self, user: User, answer: Answer) -> Decided:
        """What would be recorded. Whoever can reach a question may deny it."""
        approval, arguments = self.approval, answer.arguments
        if answer.verb != "deny" and self.served.is_concealed_from(user):
            raise HttpError(403, "You cannot see a hidden agent's call, so you can only deny it.")
        check_verb(approval, answer.verb)
        needs_approver = answer.verb in ("approve", "settle") and approval.approver != "owner"
        if needs_approver and user.role == "user":
            raise HttpError(403, f"Only an approver may {answer.verb} this call.")
        if arguments is not None:
            arguments, agent = with_unseen(arguments, approval), self.served.agent
            limited = approval.but(editable=self.editable)
            await check_edit(agent.registry, self.record.key, limited, arguments)
        values = {"arguments": arguments, "result": answer.result}
        return answer_of(approval.id, answer.yes, user.name, answer.reason, **values)

    async def decide(self, user: User, answer: Answer) -> None:
        _, owner, run_id = self.record.key
        await self.served.agent.decide(run_id, owner, answer.verb, await self.checked(user, answer))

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
            pending = [a for a in state.approvals.pending if _is_for(user, record, a)]
            questions += [Question(served, record, approval, parameters) for approval in pending]
    return questions, len(records) > limit


def _is_for(user: User, record: RunRecord, approval: Approval) -> bool:
    """An external call is part of the conversation, which approvers do not see."""
    return approval.kind != "external" or record.key.owner == user.name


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
        approval = state.approvals.asked.get(approval_id)
        if record.key.owner and approval and _is_for(user, record, approval):
            found.append((record, approval, parameters))
    if len(found) > 1 or len(records) > _MAX_NAMESAKES:
        raise HttpError(409, "Several users have a run with this id, so give its `owner`.")
    if not found:
        raise HttpError(404, "There is no such run, or it has asked for no such approval.")
    served = await hub.served_or_gone(found[0][0].key.agent)
    served.require_present()
    return Question(served, *found[0])


async def _read(hub: Hub, record: RunRecord) -> tuple[Json, RunState]:
    """A run's parameters and questions. Most of a journal need not be decoded for them."""
    entries = await hub.store.read(record.key)
    events = [Event.from_json(entry) for entry in entries if entry.startswith(_READ)]
    start = events[0] if events else None
    return start.parameters if isinstance(start, RunStarted) else {}, RunState.of(events)
