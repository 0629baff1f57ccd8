"""The HTTP service on real loopback HTTP, with a client for each role."""

import json
import os
from contextlib import AsyncExitStack, asynccontextmanager
from types import SimpleNamespace
from unittest import mock

import httpx
from running import serving

from fourfold.service import create_app
from fourfold.service.config import Config

ROLES = {
    "ana": "user",
    "bob": "user",
    "approver": "approver",
    "admin": "admin",
    "superadmin": "superadmin",
}
TOKENS = {name: f"{name}-token-for-tests-only" for name in ROLES}
USERS = [{"name": name, "role": role, "token": TOKENS[name]} for name, role in ROLES.items()]


def client(url, token=None, **options):
    headers = {"Authorization": f"Bearer {token}"} if token else {}
    options.setdefault("verify", False)  # Loading the authorities is slow, and this is plain HTTP.
    return httpx.AsyncClient(base_url=url, headers=headers, trust_env=False, timeout=60, **options)


@asynccontextmanager
async def service(config=None, *, store="memory", **options):
    """`create_app(config, **options)`, served. `config` is a dict, and gets the users above.
    Gives `url`, `app`, `hub`, and a client for each name in `ROLES`, and `nobody`."""
    with mock.patch.dict(os.environ, FOURFOLD_TOKEN="", FOURFOLD_SUPERADMIN_TOKEN=""):
        settings = Config.model_validate({"users": USERS, "drain_seconds": 1} | (config or {}))
        app = create_app(settings, store=store, **options)
    async with app.lifespan(), serving(app) as url, AsyncExitStack() as stack:
        clients = {
            name: await stack.enter_async_context(client(url, TOKENS.get(name)))
            for name in (*ROLES, "nobody")
        }
        yield SimpleNamespace(url=url, app=app, hub=app.hub, **clients)


def events_in(text):
    """The data of each frame of a server-sent stream."""
    return [json.loads(line[6:]) for line in text.split("\n") if line.startswith("data: ")]
