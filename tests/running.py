"""Running programs and services as a user would, on loopback alone."""

import asyncio
import os
import socket
import tempfile
from contextlib import asynccontextmanager
from pathlib import Path

from fourfold.models.providers import PROVIDERS

PROVIDER_VARIABLES = (
    *("ANTHROPIC_", "OPENAI_", "AWS_", "GOOGLE_", "CLOUD_ML_"),
    *(name for row in PROVIDERS.values() for name in (row.url_variable, *row.key_variables)),
)
ROOT = Path(__file__).resolve().parents[1]
_DATA = tempfile.TemporaryDirectory(prefix="fourfold-data-")


def environment(server=None, **variables):
    """This process's variables, without its keys and collectors, and with a server's instead.
    The user's data folder is a temporary one."""
    theirs = (*PROVIDER_VARIABLES, "OTEL_", "FOURFOLD_STORE", "FORCE_COLOR", "NO_COLOR")
    env = {name: value for name, value in os.environ.items() if not name.startswith(theirs)}
    env["XDG_DATA_HOME"] = _DATA.name
    if server:
        env |= {"ANTHROPIC_BASE_URL": server.url, "OPENAI_BASE_URL": f"{server.url}/v1"}
        env |= dict.fromkeys(("ANTHROPIC_API_KEY", "OPENAI_API_KEY"), "scripted-key")
    return env | {"NO_PROXY": "127.0.0.1", "no_proxy": "127.0.0.1"} | variables


@asynccontextmanager
async def serving(app):
    """The address of `app` on a real uvicorn."""
    import uvicorn

    server = uvicorn.Server(uvicorn.Config(app, log_config=None))
    with socket.create_server(("127.0.0.1", 0)) as listener:
        listener.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
        task = asyncio.create_task(server.serve([listener]))
        try:
            yield f"http://127.0.0.1:{listener.getsockname()[1]}"
        finally:
            server.should_exit = True
            await task
