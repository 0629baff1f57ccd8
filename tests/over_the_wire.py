"""A scripted model whose every turn goes through a dialect, and a server that checks its rules."""

import asyncio
import multiprocessing
from contextlib import contextmanager
from dataclasses import replace

from fourfold import ToolCall
from fourfold.models import Listener, Model
from fourfold.testing import ScriptedServer


class OverTheWire(Model):
    def __init__(self, script, url, dialect):
        self.script, self.url, self.dialect = script, url, dialect

    async def complete(self, request):
        said = (await self.script.complete(replace(request, listener=Listener()))).message
        server = ScriptedServer()
        server.url = self.url
        model = getattr(server, self.dialect)(
            extra={"say": said.model_dump(mode="json")}, retries=0
        )
        return await model.complete(request)


def _as_told(request):
    said = request["say"]
    return [said["text"], *(ToolCall(**call) for call in said["calls"])]


async def _serve(pipe):
    async with ScriptedServer(_as_told, thinking=True) as server:
        pipe.send(server.url)
        await asyncio.Event().wait()


@contextmanager
def wire_server():
    """Its address. It has a process of its own, so that it outlives those that are killed."""
    hear, tell = multiprocessing.Pipe()
    context = multiprocessing.get_context("fork")
    process = context.Process(target=lambda: asyncio.run(_serve(tell)), daemon=True)
    process.start()
    try:
        yield hear.recv()
    finally:
        process.kill()
        process.join()
