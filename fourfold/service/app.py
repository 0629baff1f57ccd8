"""The service as an ASGI app."""

from __future__ import annotations

import logging
import os
import sys
from collections.abc import AsyncIterator, Callable, Iterable, Mapping
from contextlib import asynccontextmanager
from importlib.metadata import version
from typing import TYPE_CHECKING, Any

from fastapi import FastAPI
from fastapi.exceptions import RequestValidationError
from starlette.exceptions import HTTPException
from starlette.requests import Request
from starlette.responses import JSONResponse, Response

from fourfold.agent import Agent
from fourfold.errors import FourfoldError, require
from fourfold.models import Model
from fourfold.service import agui, opensearch_api, runs_api
from fourfold.service.access import Authenticate, Credentials
from fourfold.service.config import Config, load_config
from fourfold.service.declared import Definition, Environment
from fourfold.service.gate import Gate, own_path
from fourfold.service.hub import Hub
from fourfold.service.refusals import HttpError
from fourfold.stores import Store, resolve_store
from fourfold.support.values import Json, shorten
from fourfold.telemetry.logs import log

if TYPE_CHECKING:
    from fourfold.fleet import Fleet

_DEFAULT_STORE = "sqlite:///fourfold.db"
_ADVICE = {401: {"WWW-Authenticate": "Bearer"}, 429: {"Retry-After": "1"}}


class Service(FastAPI):
    def __init__(self, hub: Hub, credentials: Credentials, max_body_bytes: int) -> None:
        super().__init__(
            title="fourfold",
            version=version("fourfold"),
            lifespan=self.lifespan,
            redoc_url=None,
            swagger_ui_oauth2_redirect_url=None,
            # Runs have spans of their own, and FastAPI's logs would hold what users sent.
            telemetry={"tracing": False, "metrics": False, "logs": False},
        )
        self.hub = hub
        self._made_token = credentials.made_token
        self.add_middleware(Gate, hub, credentials, max_body_bytes, _refusal)
        for kind in (FourfoldError, HTTPException, RequestValidationError, Exception):
            self.add_exception_handler(kind, _handle)
        for api in (runs_api, agui, opensearch_api):
            self.include_router(api.router(hub))

    @asynccontextmanager
    async def lifespan(self, _host: object = None) -> AsyncIterator[None]:
        """Opens the agents and resumes unfinished runs; at the end, drains. An app that mounts
        this one takes it as its `lifespan=`, or enters it in its own."""
        async with self.hub:
            if self._made_token:
                notice = "No credentials are configured. An admin's token, until the service stops:"
                print(notice, self._made_token, file=sys.stderr, flush=True)
            yield

    def openapi(self) -> Json:
        schema = super().openapi()
        schema["components"]["securitySchemes"] = {"token": {"type": "http", "scheme": "bearer"}}
        schema["security"] = [{"token": []}]
        return schema


def create_app(
    config: Config | str | os.PathLike[str] | None = None,
    *,
    agents: Iterable[Agent[Any, Any] | Definition] = (),
    tools: Iterable[Any] = (),
    models: Mapping[str, Model] | None = None,
    store: Store | str | None = None,
    deps: Callable[[str], Any] | None = None,
    authenticate: Authenticate | None = None,
) -> Service:
    """The HTTP service, to run or to mount.

    Args:
        config: The operator's configuration, or its file.
        agents: Served under their names, on the service's store.
        tools: Python tools that definitions may name.
        models: By the ids that definitions use.
        store: By default the configuration's, or else fourfold.db in the working directory.
        deps: Makes a run's deps from its owner's name. It may be async.
        authenticate: The host's own: from a request to a `User`, or None to refuse it.
    """
    require("jinja2", extra="server")  # Or only the first request for a report would fail.
    if not isinstance(config, Config):
        config = Config() if config is None else load_config(config)
    environment = Environment(config, models=models or {}, tools=list(tools))
    hub = Hub(
        resolve_store(store or config.store or _DEFAULT_STORE),
        environment,
        agents=[*environment.agents(), *agents],
        deps=deps,
        max_runs=config.max_runs,
        drain_seconds=config.drain_seconds,
        fleet=_fleet(config),
    )
    return Service(hub, Credentials(config, authenticate), config.max_body_bytes)


def _fleet(config: Config) -> Fleet | None:
    if config.temporal is None:
        return None
    from fourfold.fleet import Fleet

    return Fleet(config.temporal, task_queue=config.task_queue)


async def _handle(request: Request, error: Exception) -> Response:
    if isinstance(error, HTTPException):
        response = _refusal(request, HttpError(error.status_code, str(error.detail)))
        response.headers.update(error.headers or {})
        return response
    if isinstance(error, RequestValidationError):
        return _refusal(request, HttpError(400, _explained(error)))
    if not isinstance(error, FourfoldError):
        return _refusal(request, HttpError(500, "The request failed."))
    refusal = HttpError.of(error)
    if refusal is not error and refusal.status >= 500:
        log(logging.ERROR, "request.failed", error=type(error).__name__)
    return _refusal(request, refusal)


def _explained(error: RequestValidationError) -> str:
    if error.body and isinstance(error.body, bytes):
        return "Send the body with `Content-Type: application/json`."
    problems = [f"{'.'.join(map(str, p['loc']))}: {p['msg']}" for p in error.errors()[:10]]
    return shorten("; ".join(problems), 1000)


def _refusal(request: Request, error: HttpError) -> Response:
    response: Response
    if own_path(request).startswith("/_plugins"):
        response = opensearch_api.error_response(error)
    else:
        response = JSONResponse({"detail": str(error)}, error.status)
    response.headers.update(_ADVICE.get(error.status, {}))
    return response
