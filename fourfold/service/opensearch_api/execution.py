"""Execute an agent, at once or as a task. A task is a run, and has its id."""

import secrets
from typing import Annotated, Any

from fastapi import APIRouter, Query
from pydantic import Field
from pydantic_core import to_jsonable_python

from fourfold.agent import RunOptions
from fourfold.errors import ConfigurationError, FourfoldError
from fourfold.history import Media
from fourfold.messages import Observation, RunStarted
from fourfold.service.access import User
from fourfold.service.hub import Hub, Served
from fourfold.service.opensearch_api.memory import latest_turn
from fourfold.service.opensearch_api.unified_input import read_input
from fourfold.service.opensearch_api.wire import Caller, Closed, milliseconds
from fourfold.service.redaction import result_for_client
from fourfold.service.refusals import HttpError
from fourfold.state.result import Result
from fourfold.stores.base import UNFINISHED
from fourfold.support.values import Json

_TASK_STATES = {
    "running": "RUNNING",
    "waiting": "RUNNING",
    "completed": "COMPLETED",
    "stopped": "COMPLETED",
    "failed": "FAILED",
    "cancelled": "CANCELLED",
}


class Execution(Closed):
    parameters: Json = Field(default={}, examples=[{"question": "What is 6 times 7?"}])
    input: str | list[Json] | None = None


def add_routes(routes: APIRouter, hub: Hub) -> None:
    async def conversation_for(served: Served, memory_id: object, user: User) -> str | None:
        if memory_id in (None, ""):
            return secrets.token_hex(10) if served.has_memory else None
        if not isinstance(memory_id, str):
            raise HttpError(400, "[memory_id] must be a string.")
        await latest_turn(hub, memory_id, user, served.agent.name)
        return memory_id

    @routes.post("/agents/{agent_id}/_execute")
    async def execute_agent(
        agent_id: str,
        user: Caller,
        body: Execution | None = None,
        as_task: Annotated[bool, Query(alias="async")] = False,
    ) -> Json:
        body = body or Execution()
        served, given = await hub.served(agent_id), dict(body.parameters)
        parts, history = (None, []) if body.input is None else read_input(body.input)
        if history and not served.has_memory:
            raise HttpError(400, "This agent has no memory, so [input] takes only one message.")
        memory_id = await conversation_for(served, given.pop("memory_id", None), user)
        run_id, deps = secrets.token_hex(12), await hub.deps(served.agent, user.name)
        try:
            task, parameters = await _request(served, parts, given)
            options = RunOptions(
                run_id=run_id,
                owner=user.name,
                conversation=memory_id,
                history=history,
                parameters=parameters,
                deps=deps,
            )
            hub.admit()
            if not as_task:
                return _inference(served, await served.agent.run(task, **options), user)
            await served.agent.start(task, **options)
        except HttpError:
            raise
        except FourfoldError as error:
            refusal = HttpError.of(error, concealed=served.is_concealed_from(user))
            # OpenSearch's clients retry a 502 or 503, which would repeat the run's writes.
            raise HttpError(min(refusal.status, 500), str(refusal)) from error
        started = {"task_id": run_id, "status": "RUNNING"}
        return started | ({"response": _memory_ids(memory_id, run_id)} if memory_id else {})

    @routes.get("/tasks/{task_id}")
    async def get_task(task_id: str, user: Caller) -> Json:
        served, record = await hub.run(task_id, user)
        result = await served.agent.result(task_id, owner=user.name)
        response: Json = _memory_ids(record.conversation, task_id)
        if result:
            try:
                response |= _inference(served, result, user)
            except HttpError as error:
                response["error_message"] = str(error)
        return {
            "task_type": "AGENT_EXECUTION",
            "function_name": "AGENT",
            "state": _TASK_STATES[result.status if result else "running"],
            "create_time": milliseconds(record.created),
            "last_update_time": milliseconds(record.updated),
            "is_async": True,
            "response": response,
        }

    @routes.post("/tasks/{task_id}/_cancel")
    async def cancel_task(task_id: str, user: Caller) -> Json:
        served, record = await hub.run(task_id, user)
        if record.state in UNFINISHED:
            with served.refusing(user):
                result = await served.agent.cancel(task_id, owner=user.name)
            if result.status == "cancelled":
                return {"status": "OK"}
        raise HttpError(400, "The task has already ended, so it cannot be cancelled.")


async def _request(
    served: Served, parts: list[str | Media] | None, given: Json
) -> tuple[list[str | Media], Json]:
    verbose = str(given.pop("verbose", False)).lower()
    if verbose not in ("true", "false"):
        raise HttpError(400, "[verbose] must be true or false.")
    if not served.declared:
        question = given.get("question")
        if parts is None and isinstance(question, str):
            parts = [question]
        elif parts is None or question is not None:
            raise ConfigurationError("give either [input] or the parameter [question], as a string")
    task, given = await served.request(parts, given)
    # Kept with the run, so that whichever replica is polled gives the same answer.
    return task, given | ({"verbose": "true"} if verbose == "true" else {})


def _memory_ids(memory_id: str | None, run_id: str) -> Json:
    return {"memory_id": memory_id, "parent_interaction_id": run_id} if memory_id else {}


def _inference(served: Served, result: Result[Any], user: User) -> Json:
    """The body of an answer. A run that has none raises."""
    concealed, start = served.is_concealed_from(user), result.all(RunStarted)[:1]
    result = result_for_client(result)
    if result.status not in ("completed", "stopped"):
        raise _no_answer(result, concealed=concealed)
    ids = _memory_ids(start[0].conversation, result.run_id)
    output = [{"name": name, "result": value} for name, value in ids.items()]
    if served.declared:
        verbose = start[0].parameters.get("verbose") == "true"
        output += served.declared.outputs(result, verbose=verbose, concealed=concealed)
    else:
        answer = {"response": to_jsonable_python(result.output, inf_nan_mode="null")}
        output.append({"name": "response", "dataAsMap": answer})
    return {"inference_results": [{"output": output}]}


def _no_answer(result: Result[Any], *, concealed: bool) -> HttpError:
    run = f"Run {result.run_id}"
    if result.status == "waiting":
        return HttpError(409, f"{run} waits for a person. See /v1/runs/{result.run_id}.")
    if result.status == "cancelled":
        return HttpError(409, f"{run} was cancelled.")
    if concealed:
        return HttpError(424, f"{run} failed.")
    failed = [f"{e.call.name}: {e.text}" for e in result.all(Observation) if e.is_error]
    return HttpError(424, " ".join([f"{run} failed.", result.detail, *failed[-1:]]))
