"""Our own API: agents, runs, events and approvals under /v1, and health."""

import asyncio
import secrets
from collections.abc import AsyncIterator
from contextlib import aclosing
from functools import partial
from typing import Annotated, Any

from fastapi import APIRouter, Depends, Header, Query, Request, Response
from fastapi.responses import HTMLResponse

from fourfold.errors import ConfigurationError, ConflictError, FourfoldError, StoreError
from fourfold.messages import Event, RunEntered
from fourfold.runtime.boundary.journal import read_events
from fourfold.runtime.runs.registry import checked_id
from fourfold.service import approvals, shapes
from fourfold.service.access import User, caller
from fourfold.service.approvals import Answer, Question
from fourfold.service.concealment import concealed_approval, concealed_events, concealed_result
from fourfold.service.declared.agent_tool import INNER_RUN
from fourfold.service.gate import PARTING
from fourfold.service.hub import Hub, Served
from fourfold.service.redaction import for_client, result_for_client
from fourfold.service.refusals import HttpError
from fourfold.service.streams import sse_response
from fourfold.state.result import Result
from fourfold.stores import State
from fourfold.support.values import Json
from fourfold.telemetry.report import CONTENT_SECURITY_POLICY, html_report

Caller = Annotated[User, Depends(caller)]
_MAX_COUNT = 2**31 - 1
_STREAM: Json = {"content": {"text/event-stream": {}}}
_PAGE: Json = {"content": {"text/html": {}}}
_PAGE_HEADERS = {
    "Content-Security-Policy": f"{CONTENT_SECURITY_POLICY}; frame-ancestors 'none'",
    "Cache-Control": "no-store",
}
_BY_MODE: dict[int | str, Json] = {200: _STREAM, 202: {"model": shapes.Run}}
_PROBLEMS: dict[int | str, Json] = dict.fromkeys(("4XX", "5XX"), {"model": shapes.Problem})  # noqa: RUF024


def router(hub: Hub) -> APIRouter:
    routes, api = APIRouter(responses=_PROBLEMS), _Api(hub)
    routes.get("/health", tags=["health"], openapi_extra={"security": [{}]})(api.health)
    routes.get("/ready", tags=["health"], openapi_extra={"security": [{}]})(api.ready)
    get = partial(routes.get, tags=["runs"])
    post = partial(routes.post, tags=["runs"], response_model=shapes.Run)
    get("/v1/agents")(api.list_agents)
    post("/v1/agents/{agent_id}/runs", responses=_BY_MODE)(api.start_run)
    get("/v1/runs")(api.list_runs)
    get("/v1/runs/{run_id}")(api.read_run)
    get("/v1/runs/{run_id}/events", response_class=Response, responses={200: _STREAM})(api.events)
    get("/v1/runs/{run_id}/report", response_class=Response, responses={200: _PAGE})(api.report)
    post("/v1/runs/{run_id}/cancel")(api.cancel_run)
    post("/v1/runs/{run_id}/messages", status_code=202)(api.send_message)
    get("/v1/approvals")(api.list_approvals)
    for decide in (api.approve, api.deny, api.settle, api.answer):
        path = "/v1/runs/{run_id}/approvals/{approval_id}/" + decide.__name__
        shape = shapes.Run | shapes.DecidedCall
        post(path, response_model=shape, responses=_BY_MODE | {202: {"model": shape}})(decide)
    return routes


class _Api:
    def __init__(self, hub: Hub) -> None:
        self._hub = hub

    async def health(self) -> dict[str, str]:
        """The process is up."""
        return {"status": "ok"}

    async def ready(self) -> dict[str, str]:
        """The store can be written to, and the service is not shutting down."""
        self._hub.require_accepting()
        await self._hub.require_writable()
        return {"status": "ready"}

    async def list_agents(self, user: Caller) -> shapes.Agents:
        """Hidden agents are listed only for super-admins."""
        agents = [
            shapes.AgentSummary(
                id=name, name=name, type=s.declared.definition.type if s.declared else "python"
            )
            for name, s in self._hub.fixed.items()
        ]
        agents += [
            shapes.AgentSummary(id=r.id, name=r.body["name"], type=r.body["type"])
            for r in await self._hub.registry.all()
            if not r.is_concealed_from(user)
        ]
        return shapes.Agents(agents=agents)

    async def start_run(
        self, agent_id: str, body: shapes.Start, user: Caller, request: Request
    ) -> Response:
        """The run goes on when the client disconnects."""
        hub = self._hub
        served = await hub.served(agent_id)
        earlier = await hub.record(body.run_id, user) if body.run_id else None
        if earlier and earlier.key.agent != agent_id:
            raise HttpError(409, f"Run {body.run_id!r} exists, with a different agent.")
        with served.refusing(user):
            if body.conversation is not None and not served.has_memory:
                raise HttpError(400, "This agent has no memory, so it takes no conversation.")
            parts = None if body.task is None else [body.task]
            task, parameters = await served.request(parts, body.parameters)
            options: Json = {"conversation": body.conversation, "parameters": parameters}
            if body.mode != "wait":
                run_id = await hub.start(served, task, user.name, body.run_id, **options)
                return await self._answer(served, run_id, body.conversation, body.mode, user)
            deps = await hub.deps(served.agent, user.name)
            run_id = body.run_id or secrets.token_hex(12)
            if body.run_id is None:  # A client retries a 503, which would then be a second run.
                request.scope[PARTING] = partial(self._accepted, run_id, user)
            hub.admit()
            try:
                result = await served.agent.run(
                    task, owner=user.name, run_id=run_id, deps=deps, **options
                )
            except (ConfigurationError, ConflictError, StoreError):
                raise
            except FourfoldError as error:
                if error.result is None:
                    is_paused = not hub.accepting and body.run_id is None
                    if is_paused and (accepted := await self._accepted(run_id, user)):
                        return accepted
                    hub.require_accepting()
                    raise
                result = error.result
        return _json(_shown(served, body.conversation, result, user))

    async def _accepted(self, run_id: str, user: User) -> Response | None:
        """As for a detached run, if it has been stored."""
        record = await self._hub.record(run_id, user)
        return _json(shapes.Run.of(record), 202) if record else None

    async def list_runs(
        self,
        user: Caller,
        agent: str | None = None,
        conversation: str | None = None,
        status: State | None = None,
        limit: Annotated[int, Query(ge=1, le=1000)] = 100,
        offset: Annotated[int, Query(ge=0, le=_MAX_COUNT)] = 0,
    ) -> shapes.Runs:
        """Your own runs, newest first."""
        records = await self._hub.store.runs(
            owner=user.name,
            agent=None if agent is None else checked_id("agent", agent),
            conversation=None if conversation is None else checked_id("conversation", conversation),
            states=[status] if status else (),
            except_prefix=INNER_RUN,
            limit=limit,
            offset=offset,
        )
        listed = shapes.ListedRun.of
        return shapes.Runs(
            runs=[listed(r, task=r.task, created=r.created, updated=r.updated) for r in records]
        )

    async def read_run(self, run_id: str, user: Caller) -> shapes.Run:
        served, record = await self._hub.run(run_id, user)
        return await _standing(served, run_id, record.conversation, user)

    async def events(
        self,
        run_id: str,
        user: Caller,
        after: Annotated[int, Query(ge=0, le=_MAX_COUNT)] = 0,
        last_event_id: Annotated[int, Header(ge=0, le=_MAX_COUNT)] = 0,
    ) -> Response:
        """The events numbered above `Last-Event-ID` or `after`, until the run ends or pauses."""
        served, _ = await self._hub.run(run_id, user)
        return self._stream(served, run_id, user, max(after, last_event_id))

    async def report(self, run_id: str, user: Caller) -> Response:
        """The run so far, as one self-contained page."""
        served, record = await self._hub.run(run_id, user)
        events = [for_client(event) for event in await read_events(self._hub.store, record.key)]
        if served.is_concealed_from(user):
            events = [event async for event in concealed_events(_latest_part(events))]
        page = await asyncio.to_thread(html_report, events)
        return HTMLResponse(page, headers=_PAGE_HEADERS)

    async def cancel_run(self, run_id: str, user: Caller) -> shapes.Run:
        """A run that cannot go on stays as it is."""
        served, record = await self._hub.run(run_id, user)
        with served.refusing(user):
            result = await served.agent.cancel(run_id, owner=user.name)
        return _shown(served, record.conversation, result, user)

    async def send_message(self, run_id: str, body: shapes.Message, user: Caller) -> shapes.Run:
        """Add a message to a run that is working or waiting. After a 409 the run has ended, so
        start a new turn. A 422 is a guardrail's refusal."""
        served, record = await self._hub.run(run_id, user)
        served.require_present()
        with served.refusing(user):
            await served.agent.send(run_id, body.text, message_id=body.message_id, owner=user.name)
        return await _standing(served, run_id, record.conversation, user)

    async def list_approvals(
        self,
        user: Caller,
        agent: str | None = None,
        limit: Annotated[int, Query(ge=1, le=1000)] = 100,
        offset: Annotated[int, Query(ge=0, le=_MAX_COUNT)] = 0,
    ) -> shapes.WaitingCalls:
        """Everyone's waiting calls for an approver, and otherwise your own. The oldest run is
        first, and `limit` and `offset` count runs. Only its owner sees an external call."""
        page, has_more = await approvals.waiting(
            self._hub, user, agent=agent, limit=limit, offset=offset
        )
        return shapes.WaitingCalls(
            approvals=[shapes.WaitingCall(**_call(question, user)) for question in page],
            next_offset=offset + limit if has_more else None,
        )

    async def approve(
        self, run_id: str, approval_id: str, user: Caller, body: shapes.Approve | None = None
    ) -> Response:
        """Let the call be made, with other arguments if they are given. The run goes on."""
        body = body or shapes.Approve()
        answer = Answer("approve", True, arguments=body.arguments)
        return await self._decide(run_id, approval_id, answer, body, user)

    async def deny(
        self, run_id: str, approval_id: str, user: Caller, body: shapes.Deny | None = None
    ) -> Response:
        """Refuse the call. The run goes on without it."""
        body = body or shapes.Deny()
        return await self._decide(
            run_id, approval_id, Answer("deny", False, body.reason), body, user
        )

    async def settle(
        self, run_id: str, approval_id: str, user: Caller, body: shapes.Settle
    ) -> Response:
        """Say whether an interrupted write was applied. The run goes on."""
        return await self._decide(run_id, approval_id, Answer("settle", body.happened), body, user)

    async def answer(
        self, run_id: str, approval_id: str, user: Caller, body: shapes.Answer
    ) -> Response:
        """Give the result of an external call in your own run. The run goes on."""
        answer = Answer("answer", True, result=body.result)
        return await self._decide(run_id, approval_id, answer, body, user)

    async def _decide(
        self, run_id: str, approval_id: str, answer: Answer, body: shapes.Decide, user: User
    ) -> Response:
        question = await approvals.find(self._hub, user, run_id, approval_id, body.owner)
        served, record, owner = question.served, question.record, question.record.key.owner
        if owner != user.name and body.mode == "stream":
            raise HttpError(403, "Only its owner sees a run's events. Use the mode wait or detach.")
        with served.refusing(user):
            await question.decide(user, answer)
            # A resume would go on with a run whose caller left, and a repeated decision must not.
            if record.state != "cancelled":
                await self._hub.start(served, None, owner, run_id)
            if owner == user.name:
                return await self._answer(served, run_id, record.conversation, body.mode, user)
            if body.mode == "wait":
                await _ended(served, run_id, owner)
            if (decided := await question.decision()) is None:
                raise HttpError(404, "The run has been deleted.")
        call = shapes.DecidedCall.of(for_client(decided), **_call(question, user))
        return _json(call, 202 if body.mode == "detach" else 200)

    async def _answer(
        self, served: Served, run_id: str, conversation: str | None, mode: shapes.Mode, user: User
    ) -> Response:
        if mode == "stream":
            return self._stream(served, run_id, user)
        if mode == "wait":
            await _ended(served, run_id, user.name)
        run = await _standing(served, run_id, conversation, user)
        return _json(run, 202 if mode == "detach" or run.status == "running" else 200)

    def _stream(self, served: Served, run_id: str, user: User, after: int = 0) -> Response:
        events = served.agent.events(run_id, after=after, owner=user.name)
        if served.is_concealed_from(user):
            events = concealed_events(events)
        return sse_response(events, shutdown_seconds=self._hub.drain_seconds)


async def _ended(served: Served, run_id: str, owner: str) -> None:
    # Beyond any journal, so that no stored event is read only to be dropped.
    async with aclosing(served.agent.events(run_id, after=10**9, owner=owner)) as events:
        async for _ in events:
            pass


def _call(question: Question, user: User) -> Json:
    served, parameters = question.served, {}
    approval = question.approval.but(editable=question.editable)
    if served.is_concealed_from(user):
        approval = concealed_approval(approval)
    elif served.declared:
        parameters = served.declared.unseen_in(approval, question.parameters)
    shown = for_client(approval).model_dump(exclude={"meta"}) | question.record.key._asdict()
    return shown | {"asked": approval.meta.at, "parameters": parameters}


async def _standing(
    served: Served, run_id: str, conversation: str | None, user: User
) -> shapes.Run:
    with served.refusing(user):
        result = await served.agent.result(run_id, owner=user.name)
    if result is None:
        agent = served.agent.name
        return shapes.Run(run_id=run_id, agent=agent, conversation=conversation, status="running")
    return _shown(served, conversation, result, user)


async def _latest_part(events: list[Event]) -> AsyncIterator[Event]:
    """Concealment drops the mark of a resume, so an earlier pause would pass for the present."""
    entered = max((at for at, e in enumerate(events) if isinstance(e, RunEntered)), default=0)
    for event in (events[0], *events[entered + 1 :]):
        yield event


def _shown(served: Served, conversation: str | None, result: Result[Any], user: User) -> shapes.Run:
    screen = concealed_result if served.is_concealed_from(user) else result_for_client
    return shapes.Run.ended(served.agent.name, conversation, screen(result))


def _json(body: shapes.Run | shapes.DecidedCall, status: int = 200) -> Response:
    return Response(body.model_dump_json(), status, media_type="application/json")
