import asyncio
import json
import shutil
import sys
from asyncio.subprocess import PIPE

from playwright.async_api import async_playwright
from running import environment
from support import unavailable

from fourfold.testing import ScriptedServer

MARKUP = "<img src=x onerror=alert(1)> [bold]b[/bold] \x1b[2J"
SHOWN = MARKUP.replace("\x1b", r"\x1b")


async def fourfold_eval(folder, server, *options, **variables):
    rows = [{"task": "Say it", "expected": MARKUP}, {"task": MARKUP, "expected": "no"}]
    (folder / "t.jsonl").write_text("\n".join(map(json.dumps, rows)))
    process = await asyncio.create_subprocess_exec(
        *(sys.executable, "-m", "fourfold", "eval", "t.jsonl", "-m", "openai:gpt-6-luna", *options),
        cwd=folder,
        env=environment(server, XDG_DATA_HOME=str(folder), **variables),
        stdout=PIPE,
        stderr=PIPE,
    )
    out, err = await process.communicate()
    return process.returncode, out.decode(), err.decode()


async def test_a_second_process_reports_the_same_and_asks_nothing(tmp_path):
    options = ("-m", "anthropic:claude-sonnet-5-6", "--strategy", "react", "--strategy", "auto")
    options += ("--files", ".", "--fetch", "--json")
    async with ScriptedServer(lambda request: MARKUP) as server:
        code, out, err = await fourfold_eval(
            tmp_path, server, *options, OTEL_TRACES_EXPORTER="console"
        )
        assert "invoke_agent" in err
        first, asked = json.loads(out)["results"], len(server.requests)
        assert (code, len(first), first[0]["success"]) == (0, 4, 0.5)
        _, out, _ = await fourfold_eval(tmp_path, server, *options)
    assert json.loads(out)["results"] == [found | {"reused": 2} for found in first]
    assert len(server.requests) == asked


async def test_the_table_and_the_page_show_markup_as_text(tmp_path):
    if not (chromium := shutil.which("chromium")):
        unavailable("chromium is not installed")
    async with ScriptedServer(lambda request: MARKUP) as server:
        _, out, _ = await fourfold_eval(tmp_path, server, "--html", "my #1.html")
    assert [file.stat().st_mode & 0o777 for file in tmp_path.rglob("*.html")] == [0o600] * 2
    assert SHOWN in out and "\x1b" not in out and "50.0%" in out
    async with async_playwright() as playwright:
        browser = await playwright.chromium.launch(executable_path=chromium)
        page = await browser.new_page(offline=True)
        await page.goto((tmp_path / "my #1.html").as_uri())
        assert (await page.inner_text(".failures")).count(SHOWN) == 2
        assert await page.locator("img").count() == 0
        assert await page.locator("svg .point").count() == 1
        await page.get_by_role("link", name="Task 2").click()
        await page.wait_for_url("**/eval-2-*.html")
        assert SHOWN in await page.inner_text("main")
        await browser.close()
