"""The page, in real Chromium."""

import asyncio
import shutil
from dataclasses import replace

import pytest
import pytest_asyncio
import scenarios
from playwright.async_api import async_playwright
from scenarios import SCENARIOS, World
from scripts import model, plan, step
from support import unavailable

from fourfold import Agent, Limits, tool
from fourfold.messages import Event, Observation
from fourfold.telemetry.report import html_report, render
from fourfold.testing import ScriptedModel, call

pytestmark = pytest.mark.asyncio(loop_scope="module")
MARKUP = '</pre></title>"><img src=x><script>document.title=1</script>{{7*7}}\x1b[2J\u202e'
SHOWN = MARKUP.replace("\x1b", r"\x1b").replace("\u202e", r"\u202e")


@pytest_asyncio.fixture(scope="module", loop_scope="module")
async def browser():
    if not (chromium := shutil.which("chromium")):
        unavailable("chromium is not on PATH")
    async with async_playwright() as playwright:
        yield await playwright.chromium.launch(executable_path=chromium)


@pytest_asyncio.fixture(loop_scope="module")
async def view(browser, tmp_path):
    """Opens a report from a file. It may ask for nothing else, and cause no complaint."""
    page, file, noise = await browser.new_page(offline=True), tmp_path / "report.html", []
    page.on("request", lambda request: request.url == file.as_uri() or noise.append(request.url))
    page.on("console", lambda message: noise.append(message.text))

    async def opened(events):
        file.write_text(html_report(events), encoding="utf-8")
        await page.goto(file.as_uri())
        return page

    yield opened
    await page.close()
    assert not noise


async def events_of(scenario):
    return (await scenario(World(1)).run("Do it")).events


async def texts(page, selector):
    return [" ".join(text.split()) for text in await page.locator(selector).all_text_contents()]


@pytest.mark.parametrize("scenario", SCENARIOS)
async def test_each_strategy_says_what_why_and_how_much(view, scenario):
    result = await scenario(World(1)).run("Do it")
    page = await view(result.events)
    _, status, cost = await texts(page, ".figure")
    assert status.endswith(result.status) and cost == "unknown"
    requests = await texts(page, "#cost + div tbody td:nth-child(2)")
    assert sum(map(int, requests)) == result.usage.requests
    assert await page.locator("#writes + div tbody tr").count() == len(result.writes)
    await page.set_viewport_size({"width": 380, "height": 700})
    assert await page.evaluate("document.documentElement.scrollWidth") == 380


async def test_plan_trials_and_tree(view):
    page = await view(await events_of(scenarios.plan_execute))
    assert await texts(page, ".graph h3") == ["Plan 1", "Plan 2 (revised)"]
    assert {"a✓ done", "d✕ failed", "f– skipped", "g✓ done"} < set(await texts(page, ".box .head"))  # noqa: RUF001
    page = await view(await events_of(scenarios.reflexion))
    first, second = await texts(page, ".trial")
    assert "failed" in first and "Try another way." in first and "passed" in second
    result = await scenarios.lats(World(1)).run("Do it")
    page = await view(result.events)
    assert await texts(page, ".box.chosen .head b") == [f"node {n}" for n in result.tree.chosen]
    assert "★ value 1.00" in (await texts(page, ".box.chosen .note"))[-1]


async def test_bars_overlap_only_where_the_work_did(view):
    both = asyncio.Barrier(2)

    @tool(effect="read")
    async def wait(name: str):
        if name != "c":
            await both.wait()

    llm = ScriptedModel(
        [call("wait", name="a"), call("wait", name="b")], call("wait", name="c"), ""
    )
    events = (await Agent(llm, tools=[wait], limits=Limits(steps=2)).run("Go")).events
    # A second for each event, so that the bars follow their order and not the machine's speed.
    page = await view([e.but(meta=replace(e.meta, at=e.seq, seconds=0)) for e in events])
    a, b, c = [await bar.bounding_box() for bar in await page.locator(".track .call").all()]
    ends = [bar["x"] + bar["width"] for bar in (a, b)]
    assert max(a["x"], b["x"]) < min(ends) and max(ends) < c["x"]


async def test_keyboard_and_both_themes(view):
    page = await view(await events_of(scenarios.flow))
    for _ in range(await page.locator("nav a").count() + 4):  # The answer, a link, a section.
        await page.keyboard.press("Tab")
    assert "get(" in await page.locator(":focus").inner_text()
    assert await page.evaluate("getComputedStyle(document.activeElement).outlineStyle") == "solid"
    assert not await page.locator(".more").first.is_visible()
    await page.keyboard.press("Enter")
    assert await page.locator(".more").first.is_visible()
    for scheme, is_light in (("light", True), ("dark", False)):
        await page.emulate_media(color_scheme=scheme)
        paper, ink = await page.evaluate(
            """['backgroundColor', 'color'].map(
                name => +getComputedStyle(document.body)[name].match(/\\d+/)[0])"""
        )
        assert (paper > ink) == is_light and abs(paper - ink) > 180


async def test_markup_and_escapes_are_text(view):
    @tool(effect="write")
    async def echo(text: str):
        return text

    llm = model(
        plan=plan(step("a", "echo", text=MARKUP), step("b", f"Say {MARKUP}")),
        work=scenarios.after(call(MARKUP), MARKUP),
        answer=MARKUP,
    )
    result = await Agent(llm, tools=[echo], strategy="plan-execute").run(MARKUP)
    page = await view(result.events)
    assert await page.locator("img, script").count() == 0
    for selector in ("h1", ".answer .text", ".more pre", ".box .note"):
        assert SHOWN in await texts(page, selector), selector
    assert any(title.startswith(f"{SHOWN}()") for title in await texts(page, ".title"))
    assert not {"\x1b", "\u202e"} & set(await page.content())
    policy = await page.locator("meta[http-equiv]").get_attribute("content")
    assert policy.startswith("default-src 'none'") and "script-src" not in policy


async def test_a_thousand_steps_and_a_megabyte_result(view):
    @tool(effect="read")
    async def read(n: int):
        return f"{n} " + "x" * (1_000_000 if n % 250 == 0 else 10)

    llm = ScriptedModel(*(call("read", n=n) for n in range(1000)), "Done", record=False)
    limits = Limits(steps=2000, tool_calls=2000)
    result = await Agent(llm, tools=[read], limits=limits).run("Read")
    assert max(len(seen.text) for seen in result.all(Observation)) > 1_000_000
    page = await view(result.events)
    assert await page.locator(".track .call").count() == 1000
    assert len(html := await page.content()) < 2_000_000 and "more characters" in html
    assert await page.evaluate("document.documentElement.scrollHeight") < 2000


async def test_every_prefix_of_a_run_and_unknown_events(view):
    events = await events_of(scenarios.sub_agent)
    for length in range(len(events)):
        assert "unfinished" in html_report(events[:length])
    foreign = Event.from_json(b'{"event":"weather","sky":"<b>blue"}')
    page = await view([*events[:5], foreign])
    assert await texts(page, ".title") == [
        "calls helper, get",
        'helper(task="Help")',
        'weather → {"sky": "<b>blue"}',
    ]
    assert await texts(page, ".row .badge") == ["! running"]


async def test_another_page_extends_the_base():
    source = '{% extends "base.html" %}{% block body %}{{ name }}{% endblock %}'
    page = render(source, name="<b>\ud800")
    assert r"&lt;b&gt;\ud800" in page and "Content-Security-Policy" in page
