"""Draws docs/images/report.png: `PYTHONPATH=tests python tests/report/picture.py`."""

import asyncio
import shutil

from playwright.async_api import async_playwright
from scripts import by_role, plan, step
from support import said

from fourfold import Agent, tool
from fourfold.models import Prices
from fourfold.telemetry.report import html_report
from fourfold.testing import ScriptedModel

refunded = set()


@tool(effect="read")
async def get_order(order: str):
    await asyncio.sleep(0.5)
    return "1 espresso grinder, $189.00"


@tool(effect="read")
async def track_parcel(order: str):
    await asyncio.sleep(0.9)
    return "Lost in transit on 12 March"


@tool(effect="read")
async def reserve_stock(order: str):
    await asyncio.sleep(0.4)
    raise LookupError("out of stock until May")


@tool(effect="write")
async def reship(order: str):
    return "Shipped"


@tool(effect="write", verify=lambda order: order in refunded)
async def refund(order: str):
    await asyncio.sleep(0.7)
    refunded.add(order)
    return "Refunded $189.00"


async def main():
    first = plan(
        step("order", "get_order", order="A-1042"),
        step("parcel", "track_parcel", order="A-1042"),
        step("stock", "reserve_stock", ["order", "parcel"], order="A-1042"),
        step("reship", "reship", ["stock"], order="A-1042"),
    )
    second = plan(step("refund", "refund", ["parcel"], order="A-1042"))
    script = by_role(
        plan=lambda request: second if "Setbacks" in said(request) else first,
        reflect="No replacement can ship before May, so refund the order instead.",
        answer="The carrier lost order A-1042 and the grinder is out of stock until May, so I "
        "refunded $189.00 and confirmed that the refund went through.",
    )
    model = ScriptedModel(script, latency=0.6, price=Prices(3, 15))
    tools = [get_order, track_parcel, reserve_stock, reship, refund]
    agent = Agent(model, tools=tools, strategy="plan-execute")
    result = await agent.run("Order A-1042 never arrived. Replace it, or refund it if you can't.")
    async with async_playwright() as playwright:
        browser = await playwright.chromium.launch(executable_path=shutil.which("chromium"))
        page = await browser.new_page(viewport={"width": 1200, "height": 1100})
        await page.set_content(html_report(result.events))
        await page.screenshot(path="docs/images/report.png")


if __name__ == "__main__":
    asyncio.run(main())
