"""Read and delete conversations. A memory is a conversation, and a message is one of its runs."""

from datetime import UTC, datetime
from typing import Annotated

from fastapi import APIRouter, Query
from pydantic_core import to_json

from fourfold.messages import RunStarted
from fourfold.runtime.lease import is_held
from fourfold.service.access import User
from fourfold.service.concealment import concealed_result
from fourfold.service.hub import Hub
from fourfold.service.opensearch_api.wire import Caller
from fourfold.service.refusals import HttpError
from fourfold.stores import RunRecord
from fourfold.values import Json, shorten

PageSize = Annotated[int, Query(ge=1, le=1000)]
Offset = Annotated[int, Query(ge=0, lt=2**31)]


async def turns_of(
    hub: Hub, memory_id: str, user: User, *, agent: str | None = None, limit: int | None = None
) -> list[RunRecord]:
    """Newest first. Another user's conversation is as absent as one that never was."""
    if memory_id.isprintable() and (
        turns := await hub.store.runs(
            agent=agent, owner=user.name, conversation=memory_id, limit=limit
        )
    ):
        return turns
    scope = " for this agent" if agent else ""
    raise HttpError(404, f"Memory [{shorten(memory_id, 100)}] not found{scope}.")


def add_routes(routes: APIRouter, hub: Hub) -> None:
    async def message(turn: RunRecord) -> Json:
        name, owner, run_id = turn.key
        result = await (await hub.served(name)).agent.result(run_id, owner=owner)
        # Whoever asks: a partial answer can quote the steps, and memory holds none.
        answer = concealed_result(result).output if result else ""
        return {
            "memory_id": turn.conversation,
            "message_id": run_id,
            "create_time": _timestamp(turn.created),
            "updated_time": _timestamp(turn.updated),
            "input": result.all(RunStarted)[0].task if result else turn.task,
            "response": answer if isinstance(answer, str) else to_json(answer).decode(),
            "origin": name,
            "additional_info": {},
        }

    @routes.get("/memory")
    async def list_memories(
        user: Caller, max_results: PageSize = 10, next_token: Offset = 0
    ) -> Json:
        latest = await hub.store.conversations(
            owner=user.name, limit=max_results + 1, offset=next_token
        )
        page = [
            _memory(await turns_of(hub, turn.conversation or "", user, agent=turn.key.agent))
            for turn in latest[:max_results]
        ]
        return _page("memories", page, next_token, has_more=len(latest) > max_results)

    @routes.get("/memory/message/{message_id}")
    async def get_message(message_id: str, user: Caller) -> Json:
        _, turn = await hub.run(message_id, user)
        if turn.conversation is None:
            raise HttpError(404, "This run is not part of a memory.")
        return await message(turn)

    @routes.get("/memory/{memory_id}")
    async def get_memory(memory_id: str, user: Caller) -> Json:
        return _memory(await turns_of(hub, memory_id, user))

    @routes.get("/memory/{memory_id}/messages")
    async def list_messages(
        memory_id: str, user: Caller, max_results: PageSize = 10, next_token: Offset = 0
    ) -> Json:
        rest = (await turns_of(hub, memory_id, user))[::-1][next_token:]
        page = [await message(turn) for turn in rest[:max_results]]
        return _page("messages", page, next_token, has_more=len(rest) > max_results)

    @routes.delete("/memory/{memory_id}")
    async def delete_memory(memory_id: str, user: Caller) -> Json:
        turns = await turns_of(hub, memory_id, user)
        if busy := next(filter(is_held, turns), None):
            raise HttpError(409, f"Task {busy.key.run_id} is using this memory. Cancel it first.")
        for agent in {turn.key.agent for turn in turns}:
            await hub.store.delete_conversation(agent, user.name, memory_id)
        return {"success": True}


def _memory(turns: list[RunRecord]) -> Json:
    latest, first = turns[0], turns[-1]
    return {
        "memory_id": first.conversation,
        "create_time": _timestamp(first.created),
        "updated_time": _timestamp(latest.updated),
        "name": first.task,
        "user": first.key.owner,
    }


def _page(name: str, items: list[Json], start: int, *, has_more: bool) -> Json:
    return {name: items, **({"next_token": start + len(items)} if has_more else {})}


def _timestamp(unix_time: float) -> str:
    return datetime.fromtimestamp(unix_time, UTC).strftime("%Y-%m-%dT%H:%M:%S.%fZ")
