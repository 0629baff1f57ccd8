"""What a person gives a run, from any process: the answer to its question, or a message."""

from __future__ import annotations

import os

from pydantic_core import PydanticSerializationError, to_jsonable_python

from fourfold.errors import ConfigurationError, ConflictError, UnknownRunError
from fourfold.history import ToolSpec
from fourfold.messages import Approval, Briefing, Decided
from fourfold.messages.base import is_within
from fourfold.models.base import NoModel
from fourfold.runtime.actions.results import MAX_RESULT_CHARS
from fourfold.runtime.agent_parts import external_tool
from fourfold.runtime.boundary.journal import read_events
from fourfold.runtime.runs import claims
from fourfold.runtime.runs.briefing import stored_tools
from fourfold.runtime.runs.intake import screened_message
from fourfold.runtime.runs.orders import checked_text
from fourfold.runtime.runs.registry import RunRegistry, checked_id
from fourfold.runtime.turns import inbox
from fourfold.state.fold import RunState
from fourfold.stores import decisions
from fourfold.stores.base import UNFINISHED, RunKey
from fourfold.support.lifecycle import awaited
from fourfold.support.values import MAX_NESTING, Json, encodable, nesting, shorten

_VERBS = {
    "approval": ("approve", "deny"),
    "unknown_outcome": ("settle",),
    "external": ("answer", "deny"),
}


def answer_of(
    approval_id: str, yes: bool, by: str | None, reason: str = "", **values: object
) -> Decided:
    if not isinstance(approval_id, str):
        raise ConfigurationError("give the approval's id, as in result.approvals[0].id")
    try:
        plain = to_jsonable_python(values)
        decided = Decided(id=approval_id, yes=yes, reason=encodable(reason), **plain)
        is_too_large = nesting(plain) > MAX_NESTING or len(decided.to_json()) > MAX_RESULT_CHARS
    except (PydanticSerializationError, ValueError) as error:
        raise ConfigurationError(f"arguments and results are JSON values: {error}") from None
    if is_too_large:
        raise ConfigurationError(
            f"an answer has {MAX_RESULT_CHARS} bytes and {MAX_NESTING} levels at most"
        )
    return decided if by is None else decided.but(by=checked_id("by", by))


async def decide(registry: RunRegistry, key: RunKey, verb: str, decided: Decided) -> None:
    store, approval_id = registry.store, decided.id
    record, events = await registry.record(key), await read_events(store, key)
    approval = next((e for e in events if isinstance(e, Approval) and e.id == approval_id), None)
    if approval is None:
        raise UnknownRunError(
            f"run {key.run_id!r} has asked for no approval {approval_id!r}. "
            "Give the id of one of the run's approvals."
        )
    check_verb(approval, verb)
    if decided.arguments == approval.arguments:
        decided = decided.but(arguments=None)
    if decided.arguments is not None:
        await check_edit(registry, key, approval, decided.arguments)
    standing = await decisions.decision(store, key, approval_id)
    if standing is None and record.state not in (*UNFINISHED, "error"):
        raise ConflictError(f"run {key.run_id!r} is {record.state}, and waits for nothing")
    if standing is None:
        awaited_there = RunState.of(events).approvals.unreached.get(approval.meta.path)
        if not (awaited_there and awaited_there.id == approval_id):
            raise ConflictError(f"run {key.run_id!r} has gone on without {approval_id!r}")
    standing = standing or await decisions.decide(store, key, decided)
    if standing.yes != decided.yes:
        raise ConflictError(f"{approval_id!r} has already been decided the other way, which stands")
    if (standing.arguments, standing.result) != (decided.arguments, decided.result):
        raise ConflictError(f"{approval_id!r} has already been given another answer, which stands")


def check_verb(approval: Approval, verb: str) -> None:
    if verb not in (verbs := _VERBS[approval.kind]):
        raise ConflictError(
            f"{approval.id!r} is an {approval.kind}; answer it with {' or '.join(verbs)}"
        )


async def check_edit(
    registry: RunRegistry, key: RunKey, approval: Approval, arguments: Json
) -> None:
    """A tool that is not at hand, such as an MCP server's, is checked by its stored schema."""
    tool = registry.parts.find_tool(approval.meta.agent, approval.tool)
    if approval.editable is not None:
        old, absent = approval.arguments, object()
        changed = {k for k in old | arguments if old.get(k, absent) != arguments.get(k, absent)}
        if fixed := changed - {*approval.editable}:
            raise ConfigurationError(
                f"{shorten(min(fixed), 100)} cannot be changed. Of {approval.tool}'s arguments, "
                f"these can: {', '.join(approval.editable) or 'none'}"
            )
    events = () if tool else await read_events(registry.store, key)
    for briefing in (event for event in events if isinstance(event, Briefing)):
        if is_within(approval.meta.path, briefing.meta.path.rpartition(".")[0]):
            for spec in await stored_tools(registry.store, briefing):
                if spec.name == approval.tool:
                    tool = external_tool(spec)
    if tool is None:
        raise ConfigurationError(f"this agent has no tool {approval.tool!r} to check the arguments")
    try:
        tool.validate(arguments)
        if tool.editable is not None:  # A declared tool's validator leaves the values for later.
            spec = ToolSpec(name=tool.name, description="", parameters=tool.parameters)
            external_tool(spec).validate(arguments)
    except ValueError as error:
        raise ConfigurationError(f"the arguments do not fit {approval.tool}: {error}") from None


async def send(
    registry: RunRegistry, key: RunKey, text: str, deps: object, message_id: str | None
) -> None:
    parts, store, text = registry.parts, registry.store, checked_text("message", text)
    if isinstance(parts.model, NoModel):
        raise ConfigurationError(f"{parts.name} has no model that could read a message")
    record = await registry.record(key)
    mark = os.urandom(8).hex() if message_id is None else checked_id("message_id", message_id)
    if message_id is not None and await inbox.has(store, key, mark):
        return
    if parts.screens_input and (start := await claims.beginning(store, key)):
        if deps is None and (run := registry.here(key)):
            deps = run.deps
        elif deps is None and registry.deps_for:
            deps = await awaited(registry.deps_for(key.owner or None))
        claims.check_fit(key, start, start.strategy, deps)
        text = await screened_message(parts, store, key, start, deps, text)
    await inbox.post(store, record, text, mark)
