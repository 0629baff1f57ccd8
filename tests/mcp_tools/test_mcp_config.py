import json
import sys

import mcp_fake
import pytest

from fourfold.errors import ConfigurationError
from fourfold.tools.mcp import mcp_server, mcp_servers

SAVED = """{
  // As VS Code saves it.
  "inputs": [],
  "servers": {
    "old": {"type": "sse", "url": "${UNSET_VARIABLE}", "disabled": true},
    "메모": { /* the one in use */
      "type": "stdio",
      "command": PYTHON,
      "args": [FAKE, "calls", "a//b,]", 80, 1.10, "${workspaceFolder}", "${UNSET_VARIABLE:-x}",],
      "env": {"A": "${TOKEN}", "B": "${env:TOKEN}", "DEBUG": true},
      "envFile": ".env",
      "cwd": ".",
      "autoApprove": [],
      "disabledTools": ["put"],
      "trusted": true,
    },
  },
}"""


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16"])
async def test_a_file_as_people_save_it(tmp_path, monkeypatch, encoding):
    monkeypatch.setenv("TOKEN", "${kept}")
    (tmp_path / ".env").write_text("C='from file'\nA=overridden\n")
    (file := tmp_path / ".vscode" / "mcp.json").parent.mkdir()
    text = SAVED.replace("PYTHON", json.dumps(sys.executable))
    file.write_text(text.replace("FAKE", json.dumps(mcp_fake.__file__)), encoding, newline="\r\n")
    [server] = mcp_servers(file)
    async with server:
        look, send = await server.tools()
        facts = await look()
    assert (server.name, look.effect, send.name) == ("메모", "read", "send")
    assert facts["argv"] == ["a//b,]", "80", "1.10", str(tmp_path), "x"]
    assert facts["cwd"] == str(tmp_path)
    values = [facts["env"].get(name) for name in ("A", "B", "C", "DEBUG", "TOKEN")]
    assert values == ["${kept}", "${kept}", "from file", "true", None]


async def test_a_whole_command_line_and_a_secret_in_it(monkeypatch):
    monkeypatch.setenv("TOKEN", "very secret")
    line = f"{sys.executable} -c 'import sys; sys.exit(\"got \" + sys.argv[1])' ${{TOKEN}}"
    with pytest.raises(ConfigurationError, match=r"got \*\*\*$"):
        await mcp_server("a", {"command": line}).__aenter__()


@pytest.mark.parametrize(
    ("entry", "message"),
    [
        ('{"command": "${UNSET_VARIABLE}"}', "'a': the environment variable UNSET_VARIABLE is not"),
        ('{"command": "x", "env": {"K": "${input:key}"}}', "use an environment variable"),
        ('{"type": "sse", "url": "http://127.0.0.1/sse"}', "'sse' transport is not supported"),
        ('{"type": "http", "command": "x"}', "needs a url"),
        ('{"command": "x", "aproval": true}', "aproval: unknown"),
        ('{"command": "x", "args": "-y"}', "args: Input should be a valid list"),
        ('{"command": "x", "timeout": 60000}', "in seconds"),
        ('{"command": "x", "timeout": NaN}', "above 0 seconds"),
        ('{"command": "x", "disabled": "maybe"}', "disabled: Input should be a valid boolean"),
        ('{"command": "x"}, "a": {"command": "y"}', "'a' is given twice"),
        (r'{"command": "C:\Users\x"}', "not valid JSON.*line 1"),
        (r'{"command": "C:\tools\run"}', "backslashes doubled"),
        ("{}", "either a command or a url"),
        ("null", "must be an object"),
    ],
)
def test_a_bad_entry_names_its_cause(tmp_path, entry, message):
    (file := tmp_path / "mcp.json").write_text('{"mcpServers": {"a": ' + entry + "}}")
    with pytest.raises(ConfigurationError, match=message):
        mcp_servers(file)


@pytest.mark.parametrize("text", ["", "[]", '{"mcpservers": {}}', '{"mcpServers": []}', None])
def test_a_file_that_lists_no_servers_is_refused(tmp_path, text):
    file = tmp_path / "mcp.json"
    if text is not None:
        file.write_text(text)
    with pytest.raises(ConfigurationError, match=r"mcp\.json"):
        mcp_servers(file)


@pytest.mark.parametrize(
    ("entry", "waiting"),
    [
        ({}, ""),
        ({"autoApprove": []}, "look put send"),
        ({"autoApprove": ["put", "long_gone"], "trusted": True}, "look send"),
        ({"alwaysAllow": ["look"], "autoApprove": []}, "put send"),
        ({"alwaysAllow": ["*"], "approval": ["send"]}, "send"),
        ({"autoApprove": True}, ""),
        ({"trust": False}, "look put send"),
    ],
)
async def test_a_list_of_tools_that_run_unasked_makes_the_others_wait(entry, waiting):
    command = {"command": sys.executable, "args": [mcp_fake.__file__, "calls"]}
    async with mcp_server("a", command | entry) as server:
        assert (
            sorted(tool.name for tool in await server.tools() if tool.approval) == waiting.split()
        )


@pytest.mark.parametrize(
    "beside",
    [
        {"autoApprove": []},
        {"excludeTools": ["send"]},
        {"disabledMcpServers": ["a"]},
        {"mcp": {"excluded": ["a"]}},
        {"permissions": {"deny": ["mcp__a__send"]}},
    ],
)
def test_a_restriction_beside_the_servers_is_not_passed_over(tmp_path, beside):
    servers = {"mcpServers": {"a": {"command": "x"}}}
    (file := tmp_path / "mcp.json").write_text(json.dumps(servers | beside))
    with pytest.raises(ConfigurationError, match="no effect beside the servers"):
        mcp_servers(file)
    harmless = {"theme": "dark", "disabledMcpServers": [], "permissions": {"deny": ["Bash"]}}
    file.write_text(json.dumps(servers | harmless))
    assert len(mcp_servers(file)) == 1
