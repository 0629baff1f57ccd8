"""Every Python block of the manual runs as a script of its own."""

import asyncio
import multiprocessing
import os
import re
import runpy
import sys
import textwrap

import pytest
from running import ROOT, environment

from fourfold.testing import ScriptedServer

BLOCK = re.compile(r"^( *)(`{3,})python\b.*?\n(.*?)^\1\2", re.MULTILINE | re.DOTALL)
PAGES = [*ROOT.glob("README.md"), *ROOT.glob("CONTRIBUTING.md"), *sorted(ROOT.glob("docs/*.md"))]
PAGES.remove(ROOT / "docs/tutorial.md")  # Its blocks build on each other: see test_tutorial.py.

# Each block gets a fresh process, forked from one that has already paid for the slow imports.
PROCESSES = multiprocessing.get_context("forkserver")
PROCESSES.set_forkserver_preload(["pytest", "fourfold", "anthropic", "aiohttp", "httpx", "fastapi"])


def blocks(text):
    """Each block's line number and code."""
    found = BLOCK.finditer(text)
    return [(text.count("\n", 0, b.start()) + 1, textwrap.dedent(b[3])) for b in found]


def as_script(script, env):
    os.environ.clear()
    os.environ.update(env)
    os.chdir(script.parent)
    sys.argv, sys.path[0] = [str(script)], str(script.parent)
    with script.with_suffix(".log").open("w") as log:
        os.dup2(log.fileno(), 1)
        os.dup2(log.fileno(), 2)
    runpy.run_path(str(script), run_name="__main__")


async def run(code, folder):
    """The exit code and the output."""
    script = folder / "block.py"
    script.write_text(code, encoding="utf-8")
    async with ScriptedServer(lambda request: "Done.") as server:
        process = PROCESSES.Process(target=as_script, args=(script, environment(server)))
        process.start()
        try:
            await asyncio.to_thread(process.join, 200)
        finally:
            process.kill()
            process.join()
    return process.exitcode, script.with_suffix(".log").read_text(encoding="utf-8")


@pytest.mark.parametrize(
    "code",
    [
        # Padded, so that a traceback's line numbers are the page's.
        pytest.param("\n" * line + code, id=f"{page.name}:{line}")
        for page in PAGES
        for line, code in blocks(page.read_text(encoding="utf-8"))
    ],
)
async def test_block_runs(code, tmp_path):
    status, output = await run(code, tmp_path)
    assert status == 0, output


async def test_a_broken_block_is_found_and_fails(tmp_path):
    [(line, code)] = blocks("```sh\nls\n```\n1. Then:\n   ```python\n   missing()\n   ```\n")
    status, output = await run(code, tmp_path)
    assert (line, status) == (5, 1) and "NameError" in output
