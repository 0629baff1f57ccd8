"""A thread is a conversation, an interrupt is an approval, and a frontend tool is external."""

from collections.abc import AsyncIterator
from typing import Annotated, Any

from ag_ui import core as ui
from fastapi import APIRouter, Depends
from sse_starlette import EventSourceResponse

from fourfold.agent import RunOptions
from fourfold.errors import FourfoldError
from fourfold.history import Media
from fourfold.service.access import User, caller
from fourfold.service.agui import frontend_tools
from fourfold.service.agui.continuation import continued
from fourfold.service.agui.translation import Translation
from fourfold.service.concealment import concealed_events
from fourfold.service.event_response import EventResponse
from fourfold.service.hub import Hub, Served
from fourfold.service.redaction import for_client
from fourfold.service.refusals import HttpError


def router(hub: Hub) -> APIRouter:
    routes = APIRouter(tags=["AG-UI"])

    @routes.post("/v1/agents/{agent_id}/ag-ui", response_class=EventSourceResponse)
    async def ag_ui(
        agent_id: str, request: ui.RunAgentInput, user: Annotated[User, Depends(caller)]
    ) -> EventSourceResponse:
        """Run one turn of a thread, or answer what it waits for. Disconnecting cancels the run."""
        served = await hub.served(agent_id)
        options: RunOptions = {"owner": user.name, "deps": await hub.deps(served.agent, user.name)}
        task, after = None, 0
        theirs = frontend_tools.offered(served, request, user)
        with served.refusing(user):
            waiting = await continued(hub, served, request, user)
        if waiting:
            options["run_id"], after = waiting
        else:
            earlier = await hub.record(request.run_id, user)
            if earlier and earlier.key.agent != agent_id:
                raise HttpError(409, "This runId belongs to another agent.")
            with served.refusing(user):
                task = await _turn(served, request, user, options)
            if theirs:
                options["tools"] = frontend_tools.with_own(served, theirs)
        run = served.agent.stream(task, **options)
        hub.admit()
        translation = Translation(request, {each.name for each in theirs})
        frames = _frames(hub, run, translation, after, served.is_concealed_from(user))
        return EventResponse(frames, hub.drain_seconds)

    return routes


async def _turn(
    served: Served, request: ui.RunAgentInput, user: User, options: RunOptions
) -> list[str | Media]:
    if not request.messages or not isinstance(last := request.messages[-1], ui.UserMessage):
        raise HttpError(400, "The last message must be the user's.")
    parts, options["parameters"] = await served.request(_parts(last), {})
    options["run_id"], options["conversation"] = request.run_id, request.thread_id
    agent = served.agent
    # A thread that we know has its own history. No client can forge a result or a prompt.
    if len(request.messages) > 1 and not await agent.store.turns(
        *agent.registry.key(request.thread_id, user.name)
    ):
        options["history"] = [
            {"role": message.role, "content": message.content}
            for message in request.messages[:-1]
            if message.role in ("user", "assistant") and isinstance(message.content, str)
        ]
    return parts


def _parts(message: ui.UserMessage) -> list[str | Media]:
    if isinstance(message.content, str):
        return [message.content]
    parts: list[str | Media] = []
    for part in message.content:
        try:
            if isinstance(part, ui.TextPart):
                parts.append(part.text)
                continue
            if not isinstance(source := part.source, ui.DataSource):
                raise ValueError
            parts.append(
                Media.model_validate({"media_type": source.mime_type, "data": source.value})
            )
        except ValueError:
            raise HttpError(400, "An attachment is PNG, JPEG, GIF, WebP or PDF, as data.") from None
    return parts


async def _frames(
    hub: Hub, run: Any, translation: Translation, after: int, concealed: bool
) -> AsyncIterator[bytes]:
    yield _frame(translation.begin())
    try:
        hub.admit()  # Again, since others may have begun while the headers were sent.
        async with run as events:
            async for event in concealed_events(events) if concealed else events:
                if 0 < event.seq <= after:
                    translation.already_sent(event)
                else:
                    for translated in translation.of(for_client(event)):
                        yield _frame(translated)
    except FourfoldError as error:
        refusal = HttpError.of(error, concealed=concealed)
        yield _frame(ui.RunErrorEvent(message=str(refusal), code=str(refusal.status)))
        return
    for translated in translation.finish():
        yield _frame(translated)


def _frame(event: ui.BaseEvent) -> bytes:
    return b"data: %b\n\n" % event.model_dump_json(by_alias=True, exclude_none=True).encode()
