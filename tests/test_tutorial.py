"""The tutorial, followed from top to bottom in one folder.

A Python block adds to a file, and a diff changes one. Each command of a console block must print
what the page shows. Only the ports differ, and a small collector stands in for Phoenix.
"""

import asyncio
import os
import re
import socket
import subprocess
import sys
from contextlib import ExitStack
from pathlib import Path

from aiohttp import web
from aiohttp.test_utils import RawTestServer
from opentelemetry.proto.collector.trace.v1.trace_service_pb2 import ExportTraceServiceRequest
from running import ROOT, environment

BLOCK = re.compile(r"^```(\w+)\n(.*?)^```", re.MULTILINE | re.DOTALL)


def patched(text, diff):
    for hunk in diff.split("@@\n"):
        lines = [line if line.strip() else " \n" for line in hunk.splitlines(keepends=True)]
        old, new = ("".join(x[1:] for x in lines if x[0] != sign) for sign in "+-")
        assert text.count(old) == 1, old
        text = text.replace(old, new)
    return text


def follow(page, folder, listener):
    path = f"{Path(sys.executable).parent}{os.pathsep}{os.environ['PATH']}"
    where = {"cwd": folder, "env": environment(PATH=path, MODEL="")}
    with ExitStack() as servers:
        for language, block in BLOCK.findall(page):
            first, _, rest = block.partition("\n")
            file = folder / first.removeprefix("# ").removesuffix(", at the end")
            if language == "python":
                with file.open("a") as source:
                    source.write(block)
            elif language == "diff":
                file.write_text(patched(file.read_text(), rest))
            elif first.startswith("uvicorn"):
                command = [*first.split(), "--fd", str(listener.fileno())]
                server = subprocess.Popen(command, pass_fds=[listener.fileno()], **where)
                servers.enter_context(server)
                servers.callback(server.terminate)
            elif language == "console":
                for command, shown in re.findall(r"^\$ (.*)\n((?:[^$].*\n)*)", block, re.MULTILINE):
                    done = subprocess.run(
                        command, shell=True, capture_output=True, text=True, timeout=100, **where
                    )
                    assert (done.stdout.strip(), done.stderr) == (shown.strip(), ""), command


async def test_the_tutorial_does_what_it_shows(tmp_path):
    spans = set()

    async def collect(request):
        for resource in ExportTraceServiceRequest.FromString(await request.read()).resource_spans:
            spans.update(span.name for scope in resource.scope_spans for span in scope.spans)
        return web.Response()

    page = (ROOT / "docs/tutorial.md").read_text(encoding="utf-8")
    async with RawTestServer(collect) as collector:
        with socket.create_server(("127.0.0.1", 0)) as listener:
            ports = {"6006": collector.port, "8000": listener.getsockname()[1]}
            page = re.sub(r":(6006|8000)\b", lambda port: f":{ports[port[1]]}", page)
            await asyncio.to_thread(follow, page, tmp_path, listener)

    [tree] = [block for language, block in BLOCK.findall(page) if language == "text"]
    assert spans == {line.lstrip("├─│└ ") for line in tree.splitlines()}
    assert sorted(file.stem for file in tmp_path.glob("*.refund")) == ["A1", "A2", "A3"]
