"""Read and delete conversations. A memory is a conversation, and a message is one of its runs."""

from datetime import UTC, datetime
from typing import Annotated, Any

from fastapi import APIRouter, Query

from fourfold.messages import RunEnded, RunStarted
from fourfold.runtime.boundary.journal import read_events
from fourfold.service.access import User
from fourfold.service.concealment import concealed_result
from fourfold.service.hub import Hub
from fourfold.service.opensearch_api.wire import Caller
from fourfold.service.refusals import HttpError
from fourfold.state.result import Result
from fourfold.stores import RunRecord
from fourfold.stores.lease import is_held
from fourfold.support.values import Json, shorten

PageSize = Annotated[int, Query(ge=1, le=1000)]
Offset = Annotated[int, Query(ge=0, lt=2**30)]


async def latest_turn(hub: Hub, memory_id: str, user: User, agent: str | None = None) -> RunRecord:
    """Another user's conversation is as absent as one that never was."""
    if memory_id.isprintable() and (
        turns := await hub.store.runs(agent=agent, owner=user.name, conversation=memory_id, limit=1)
    ):
        return turns[0]
    scope = " for this agent" if agent else ""
    raise HttpError(404, f"Memory [{shorten(memory_id, 100)}] not found{scope}.")


def add_routes(routes: APIRouter, hub: Hub) -> None:
    async def turns(latest: RunRecord, **filters: Any) -> list[RunRecord]:
        agent, owner, _ = latest.key
        return await hub.store.runs(
            agent=agent, owner=owner, conversation=latest.conversation, **filters
        )

    async def memory(latest: RunRecord) -> Json:
        # It may have been deleted meanwhile.
        [first] = await turns(latest, oldest_first=True, limit=1) or [latest]
        return {
            "memory_id": first.conversation,
            "create_time": _timestamp(first.created),
            "updated_time": _timestamp(latest.updated),
            "name": first.task,
            "user": first.key.owner,
        }

    async def message(turn: RunRecord) -> Json:
        question, answer = turn.task, ""
        match [] if turn.state == "running" else await read_events(hub.store, turn.key):
            case [RunStarted(task=question), *_, RunEnded() as end]:
                # Whoever asks: a partial answer can quote the steps, and memory holds none.
                answer = concealed_result(Result.of([], end)).output
        return {
            "memory_id": turn.conversation,
            "message_id": turn.key.run_id,
            "create_time": _timestamp(turn.created),
            "updated_time": _timestamp(turn.updated),
            "input": question,
            "response": answer,
            "origin": turn.key.agent,
            "additional_info": {},
        }

    @routes.get("/memory")
    async def list_memories(
        user: Caller, max_results: PageSize = 10, next_token: Offset = 0
    ) -> Json:
        latest = await hub.store.conversations(
            owner=user.name, limit=max_results + 1, offset=next_token
        )
        page = [await memory(turn) for turn in latest[:max_results]]
        return _page("memories", page, next_token, has_more=len(latest) > max_results)

    @routes.get("/memory/message/{message_id}")
    async def get_message(message_id: str, user: Caller) -> Json:
        turn = await hub.record(message_id, user)
        if turn is None or turn.conversation is None:
            raise HttpError(404, f"Message [{shorten(message_id, 100)}] not found.")
        return await message(turn)

    @routes.get("/memory/{memory_id}")
    async def get_memory(memory_id: str, user: Caller) -> Json:
        return await memory(await latest_turn(hub, memory_id, user))

    @routes.get("/memory/{memory_id}/messages")
    async def list_messages(
        memory_id: str, user: Caller, max_results: PageSize = 10, next_token: Offset = 0
    ) -> Json:
        latest = await latest_turn(hub, memory_id, user)
        rest = await turns(latest, oldest_first=True, limit=max_results + 1, offset=next_token)
        page = [await message(turn) for turn in rest[:max_results]]
        return _page("messages", page, next_token, has_more=len(rest) > max_results)

    @routes.delete("/memory/{memory_id}")
    async def delete_memory(memory_id: str, user: Caller) -> Json:
        latest = await latest_turn(hub, memory_id, user)
        if busy := next(filter(is_held, await turns(latest, states=["running"], limit=None)), None):
            raise HttpError(409, f"Task {busy.key.run_id} is using this memory. Cancel it first.")
        await hub.store.delete_conversation(latest.key.agent, user.name, memory_id)
        return {"success": True}


def _page(name: str, items: list[Json], start: int, *, has_more: bool) -> Json:
    return {name: items, **({"next_token": start + len(items)} if has_more else {})}


def _timestamp(unix_time: float) -> str:
    return datetime.fromtimestamp(unix_time, UTC).strftime("%Y-%m-%dT%H:%M:%S.%fZ")
