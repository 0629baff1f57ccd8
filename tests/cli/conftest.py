import asyncio
import json
import sys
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


class Cli:
    """The real command, in a project folder of the test's own."""

    def __init__(self, folder):
        self.folder = folder
        self.processes = []

    async def start(self, *args, server=None, **variables):
        # -P, because the installed script does not have the current folder on its path either.
        process = await asyncio.create_subprocess_exec(
            *(sys.executable, "-P", "-m", "fourfold", *args),
            cwd=self.folder,
            env=environment(server, **variables),
            stdin=PIPE,
            stdout=PIPE,
            stderr=PIPE,
        )
        self.processes.append(process)
        return process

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
