"""llama.cpp servers, one child process for each `Settings`, kept until this process exits.

A child, because native code cannot be interrupted, writes to the terminal's file descriptors and
aborts on a bad file. Kept, because an agent without `async with` reopens its model on every run.
"""

from __future__ import annotations

import asyncio
import atexit
import json
import os
import subprocess
import sys
import threading
from concurrent.futures import Future
from contextlib import suppress
from importlib.util import find_spec

from pydantic import Field

from fourfold.errors import ConfigurationError, ModelError, require
from fourfold.support.values import Frozen

GRACE_SECONDS = 2
_QUIET_HUB = {"HF_HUB_DISABLE_TELEMETRY": "1", "HF_HUB_DISABLE_UPDATE_CHECK": "1"}


class Settings(Frozen):
    source: str | None
    context_window: int
    threads: int
    chat_template: str | None


class Server(Frozen):
    """A running llama.cpp server, and what it found out about its model."""

    url: str
    key: str = Field(repr=False)
    name: str
    note: str
    """Why this is not the model that was asked for, if it is not."""
    parameters: int
    context_window: int
    native_tools: bool
    """Whether the chat template shows tools to the model."""


class _Child:
    def __init__(self, settings: Settings) -> None:
        for module in ("xllamacpp", "gguf", "huggingface_hub"):
            if not find_spec(module):  # Only the child pays for importing them.
                require(module, extra="local")
        self.process = subprocess.Popen(
            [sys.executable, "-P", "-m", "fourfold.models.local.worker"],
            stdin=subprocess.PIPE,
            stdout=subprocess.PIPE,
            env=os.environ | _QUIET_HUB | {"PYTHONPATH": os.pathsep.join(sys.path)},
            start_new_session=True,  # Ctrl-C is for this process to handle.
        )
        self.server: Future[Server] = Future()
        self.server.set_running_or_notify_cancel()  # So that one waiter cannot cancel it for all.
        # A daemon, as an executor's thread would hold up exit until the download ends.
        threading.Thread(target=self._start, args=[settings], daemon=True).start()

    def _start(self, settings: Settings) -> None:
        try:
            self.server.set_result(self._handshake(settings))
        except Exception as error:
            self.stop()
            self.server.set_exception(error)

    def _handshake(self, settings: Settings) -> Server:
        assert self.process.stdin and self.process.stdout
        os.write(self.process.stdin.fileno(), settings.model_dump_json().encode() + b"\n")
        with self.process.stdout as answers:
            line = answers.readline()
        if not line:
            raise ModelError(f"the local model exited with status {self.process.wait()} on loading")
        if problem := json.loads(line).get("error"):
            raise ConfigurationError(problem)
        return Server.model_validate_json(line)

    def stop(self) -> None:
        assert self.process.stdin
        self.process.terminate()
        with suppress(subprocess.TimeoutExpired):
            self.process.wait(GRACE_SECONDS)
        self.process.kill()
        self.process.wait()
        self.process.stdin.close()


_children: dict[Settings, _Child] = {}
_lock = threading.Lock()


async def serve(settings: Settings) -> Server:
    """The server for these settings, started unless it is running."""
    with _lock:
        child = _children.get(settings)
        if child and child.process.poll() is not None:
            child.stop()
            child = None
        if child is None:
            child = _children[settings] = _Child(settings)
    return await asyncio.wrap_future(child.server)


@atexit.register
def stop_servers() -> None:
    """End every local model's process now. The next one to open starts its own again."""
    with _lock:
        while _children:
            _children.popitem()[1].stop()
