import json
import sys

from fourfold.testing import ScriptedServer, call

MCP_SERVER = """
from mcp.server import MCPServer
server = MCPServer("echo")
@server.tool()
def shout(text: str) -> str:
    return text.upper()
server.run()
"""


def offered(server):
    return {tool["name"] for tool in server.requests[0]["tools"]} - {"calculator", "read_result"}


async def test_nothing_that_touches_the_world_is_on_by_default(cli):
    async with ScriptedServer("ok") as server:
        await cli("run", "go", server=server)
    assert offered(server) == set()


async def test_each_tool_has_a_flag(cli):
    (cli.folder / "notes").mkdir()
    entry = {"command": sys.executable, "args": ["-c", MCP_SERVER]}
    (cli.folder / "mcp.json").write_text(json.dumps({"mcpServers": {"echo": entry}}))
    calls = [
        call("shout", text="hi"),
        call("python", code="print(6 * 7)"),
        call("write_file", path="a.txt", content="saved"),
    ]
    async with ScriptedServer(calls, "ok") as server:
        flags = f"--mcp mcp.json --python --files notes --write --fetch --searxng {server.url}"
        done = await cli(
            "run", "go", "--json", *flags.split(), "--opensearch", server.url, server=server
        )
    shouted, computed, _ = (step["observation"] for step in done.json["steps"][:3])
    assert "HI" in shouted and "42" in computed
    assert (cli.folder / "notes/a.txt").read_text() == "saved"
    assert done.json["writes"][-1]["verification"] == "verified"
    assert len(offered(server) - {"shout", "python"}) == 5 + 2 + 3


async def test_only_the_secrets_that_are_named_reach_the_provider(cli):
    (cli.folder / ".env").write_text("made-up-closed")
    (cli.folder / ".env.test").write_text("made-up-open")
    calls = [call("read_file", path=path) for path in (".env", ".env.test")]
    async with ScriptedServer(calls, "ok") as server:
        await cli("run", "go", "--files", ".", "--allow-secret", ".env.test", server=server)
    sent = json.dumps(server.requests)
    assert "made-up-open" in sent and "made-up-closed" not in sent


async def test_a_password_in_a_url_is_refused_rather_than_saved(cli):
    done = await cli("run", "go", "--opensearch", "http://ana:secret@127.0.0.1:1")
    assert done.code and "OPENSEARCH_PASSWORD" in done.err and "secret" not in done.err
