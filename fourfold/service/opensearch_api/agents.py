"""Register, get, update, search and delete agents."""

import time
from typing import Annotated, Any

from fastapi import APIRouter, Body, Response

from fourfold.service.access import User
from fourfold.service.declared import Definition
from fourfold.service.hub import Hub, Served
from fourfold.service.opensearch_api.search import Search, scorer
from fourfold.service.opensearch_api.wire import Caller, milliseconds
from fourfold.service.refusals import HttpError
from fourfold.service.registry import Registration
from fourfold.support.values import Json, shorten

_INDEX = ".plugins-ml-agent"
_SHARDS = {"total": 1, "successful": 1, "failed": 0}
_SETTINGS = ("parameters", "model_parameters", "config", "attributes")
_EXAMPLE = {"name": "sums", "type": "flow", "tools": [{"type": "calculator"}]}


def add_routes(routes: APIRouter, hub: Hub) -> None:
    def checked(body: Json, response: Response) -> Json:
        """What to store of a definition, once it is known to build."""
        definition = Definition.parse(body)
        if warning := hub.build(definition, "candidate").warning:
            response.headers["Warning"] = f'299 fourfold "{warning}"'  # OpenSearch's own way.
        return definition.public()

    async def registered(agent_id: str, user: User) -> Registration:
        if agent_id in hub.fixed:
            raise HttpError(409, "This agent is set in the service's configuration or code.")
        if (registration := await hub.registry.get(agent_id)) is None:
            named = shorten(agent_id, 100)
            raise HttpError(404, f"Failed to find agent with the provided agent id: {named}")
        if registration.is_concealed_from(user):
            raise HttpError(403, "User doesn't have privilege to perform this operation.")
        return registration

    @routes.post("/agents/_register")
    async def register_agent(
        body: Annotated[Json, Body(examples=[_EXAMPLE])], user: Caller, response: Response
    ) -> Json:
        user.require_admin()
        return {"agent_id": (await hub.registry.add(checked(body, response), user)).id}

    @routes.get("/agents/_search")
    @routes.post("/agents/_search")
    async def search_agents(user: Caller, body: Search | None = None) -> Json:
        began, search = time.monotonic(), body or Search()
        score = scorer(search.query)
        visible = [(name, 1, _fixed_source(served)) for name, served in hub.fixed.items()]
        visible += [
            (found.id, found.version, _source(found))
            for found in await hub.registry.all()
            if not found.is_concealed_from(user)
        ]
        # Before the scoring, or queries could spell out what the hits leave out.
        visible = [(name, version, _for(user, source)) for name, version, source in visible]
        hits: list[Json] = [
            {"_index": _INDEX, "_id": name, "_version": version, "_score": fit, "_source": source}
            for name, version, source in visible
            if (fit := score(source | {"_id": name}))
        ]
        hits.sort(key=lambda hit: -hit["_score"])
        return {
            "took": milliseconds(time.monotonic() - began),
            "timed_out": False,
            "_shards": _SHARDS | {"skipped": 0},
            "hits": {
                "total": {"value": len(hits), "relation": "eq"},
                "max_score": hits[0]["_score"] if hits else None,
                "hits": hits[search.start : search.start + search.size],
            },
        }

    @routes.get("/agents/{agent_id}")
    async def get_agent(agent_id: str, user: Caller) -> Json:
        if agent_id in hub.fixed:
            return _for(user, _fixed_source(hub.fixed[agent_id]))
        return _for(user, _source(await registered(agent_id, user)))

    @routes.put("/agents/{agent_id}")
    async def update_agent(
        agent_id: str,
        body: Annotated[Json, Body(examples=[{"name": "new"}])],
        user: Caller,
        response: Response,
    ) -> Json:
        user.require_admin()
        old = await registered(agent_id, user)
        if str(body.get("type", old.body["type"])).lower() != old.body["type"].lower():
            raise HttpError(400, "An agent's [type] cannot be changed.")
        nested = {
            k: _merged(old.body.get(k), body[k]) for k in ("llm", "model", "memory") if k in body
        }
        await hub.registry.replace(old, checked(old.body | body | nested, response))
        return _written(old, "updated")

    @routes.delete("/agents/{agent_id}")
    async def delete_agent(agent_id: str, user: Caller) -> Json:
        user.require_admin()
        old = await registered(agent_id, user)
        await hub.registry.replace(old, None)
        return _written(old, "deleted")


def _merged(old: object, new: object) -> object:
    if isinstance(old, dict) and isinstance(new, dict):
        return old | {key: _merged(old.get(key), value) for key, value in new.items()}
    return new


def _for(user: User, source: Json) -> Json:
    """Only admins see settings, since any of them can hold a prompt or a part of one."""
    return source if user.is_admin else _without_settings(source)


def _without_settings(value: Any) -> Any:
    if isinstance(value, dict):
        return {k: _without_settings(v) for k, v in value.items() if k not in _SETTINGS}
    return [_without_settings(item) for item in value] if isinstance(value, list) else value


def _source(registration: Registration) -> Json:
    return registration.body | {
        "created_time": milliseconds(registration.created),
        "last_updated_time": milliseconds(registration.updated),
        "is_hidden": registration.hidden,
    }


def _fixed_source(served: Served) -> Json:
    if served.declared:
        return served.declared.definition.public() | {"is_hidden": False}
    return {"name": served.agent.name, "type": "python", "is_hidden": False}


def _written(old: Registration, result: str) -> Json:
    return {
        "_index": _INDEX,
        "_id": old.id,
        "_version": old.version + 1,
        "result": result,
        "_shards": _SHARDS,
        "_seq_no": old.version,
        "_primary_term": 1,
    }
