import asyncio
import json
import os
import pty
import sys
import termios
from asyncio.subprocess import PIPE
from dataclasses import dataclass

import pytest
from running import environment


@dataclass
class Done:
    code: int
    out: str
    err: str

    @property
    def json(self):
        return json.loads(self.out)


class Screen:
    """The person's side of a real pseudo-terminal."""

    def __init__(self, fd, process):
        self.fd, self.process, self.shown, self.seen = fd, process, b"", 0

    async def _read(self):
        try:
            piece = await asyncio.to_thread(os.read, self.fd, 65536)
        except OSError:  # The other side has closed.
            return False
        self.shown += piece
        return bool(piece)

    async def answer(self, question, typed):
        while (at := self.shown.find(question.encode(), self.seen)) < 0:
            assert await self._read(), self.shown.decode()
        self.seen = at + len(question)
        os.write(self.fd, typed.encode())

    async def finish(self):
        while await self._read():
            pass
        return Done(await self.process.wait(), self.shown.decode().replace("\r\n", "\n"), "")


class Cli:
    """The real command, in a project folder of the test's own."""

    def __init__(self, folder):
        self.folder = folder
        self.data = folder / "data" / "fourfold"
        self.processes = []
        self.screens = []

    async def start(self, *args, server=None, cwd=None, tty=PIPE, **variables):
        # -P, because the installed script does not have the current folder on its path either.
        process = await asyncio.create_subprocess_exec(
            *(sys.executable, "-P", "-m", "fourfold", *args),
            cwd=cwd or self.folder,
            env=environment(server, XDG_DATA_HOME=str(self.data.parent), **variables),
            stdin=tty,
            stdout=tty,
            stderr=tty,
        )
        self.processes.append(process)
        return process

    async def at_terminal(self, *args, typed_ahead=b"", **options):
        ours, theirs = pty.openpty()
        os.write(ours, typed_ahead)
        termios.tcsetwinsize(ours, (40, 160))
        options = {"NO_COLOR": "1", "TERM": "dumb", "PROMPT_TOOLKIT_NO_CPR": "1"} | options
        screen = Screen(ours, await self.start(*args, tty=theirs, **options))
        os.close(theirs)
        self.screens.append(screen)
        return screen

    async def finish(self, process, stdin=b""):
        out, err = await process.communicate(stdin)
        return Done(process.returncode, out.decode(), err.decode())

    async def __call__(self, *args, stdin=b"", **options):
        return await self.finish(await self.start(*args, **options), stdin)


@pytest.fixture
async def cli(tmp_path):
    cli = Cli(tmp_path)
    yield cli
    for process in cli.processes:
        if process.returncode is None:
            process.kill()
            await process.wait()
    for screen in cli.screens:
        os.close(screen.fd)
