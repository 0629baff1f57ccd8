"""`fourfold show`: the tree and the page."""

import asyncio

from scenarios import World, sub_agent

from fourfold import Agent, tool
from fourfold.testing import ScriptedModel, call


async def test_the_tree_and_a_private_page(cli):
    url = f"sqlite:///{cli.folder}/runs.db"
    await sub_agent(World(1)).replace(store=url).run("Do it", run_id="r")
    page = cli.folder / "old.html"
    page.touch(0o644)
    show = "show", "r", "--store", url
    tree, written, missing = await asyncio.gather(
        cli(*show), cli(*show, "--html", "old.html"), cli(*show, "--html", "no/such.html")
    )
    assert "\n│     │  ├─ step d [failed]\n" in tree.out
    assert "Status completed (answered)" in tree.out and "Cost   7 requests" in tree.out
    assert (written.code, written.out, page.stat().st_mode & 0o777) == (0, "", 0o600)
    assert "<h1>Do it</h1>" in page.read_text()
    assert missing.code and "cannot write no/such.html" in missing.err


async def test_escapes_in_the_tree_are_text(cli):
    text = "\x1b[2J[red]\u202e\nStatus forged"

    @tool(effect="read")
    async def read():
        return text

    url = f"sqlite:///{cli.folder}/runs.db"
    llm = ScriptedModel([call("read"), call(text)], text)
    await Agent(llm, tools=[read], store=url).run(text, run_id="r")
    shown = (await cli("show", "r", "--store", url)).out
    assert shown.count(r"\x1b[2J[red]\u202e") >= 5
    assert not any(unsafe in shown for unsafe in ("\x1b", "\u202e", "\nStatus forged"))
