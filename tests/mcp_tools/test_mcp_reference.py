"""The four reference servers, through an agent. `.ci/with-mcp` installs them."""

import os
import subprocess
from pathlib import Path

import pytest
from support import observations, unavailable

from fourfold import Agent
from fourfold.testing import ScriptedModel, call
from fourfold.tools.mcp import MCPTools


@pytest.fixture
def use():
    if not (folder := os.environ.get("FOURFOLD_TEST_MCP")):
        unavailable("FOURFOLD_TEST_MCP is not set; run the tests under .ci/with-mcp")

    async def use(name, args, *calls, **options):
        server = MCPTools(Path(folder, f"mcp-server-{name}"), *args, **options)
        result = await Agent(ScriptedModel(*calls, "done"), tools=[server]).run("go")
        assert (result.status, server.skipped) == ("completed", {})
        return result, observations(result)

    return use


@pytest.fixture
def repository(tmp_path):
    subprocess.run(["git", "init", "-q", tmp_path], check=True)
    (tmp_path / "notes.txt").write_text("hello")
    return str(tmp_path)


async def test_time(use):
    zones = [call("get_current_time", timezone=zone) for zone in ("Asia/Seoul", "Mars/Base")]
    result, (good, bad) = await use("time", [], *zones, trusted=True)
    assert "+09:00" in good.text
    assert bad.status == "failed" and "Mars/Base" in bad.text
    assert not result.writes


async def test_git(use, repository):
    result, seen = await use(
        "git",
        ["--repository", repository],
        call("git_add", repo_path=repository, files=["notes.txt"]),
        call("git_status", repo_path=repository),
    )
    assert "new file:   notes.txt" in seen[1].text
    assert len(result.writes) == 2  # Untrusted, so the status is one too.


async def test_filesystem(use, tmp_path):
    path, image = tmp_path / "메모.txt", tmp_path / "dot.png"
    image.write_bytes(b"\x89PNG\r\n\x1a\n" * 20)
    result, seen = await use(
        "filesystem",
        [tmp_path],
        call("write_file", path=str(path), content="안녕"),
        call("read_text_file", path=str(path)),
        call("read_media_file", path=str(image)),
        trusted=True,
    )
    assert path.read_text() == seen[1].text == "안녕"
    assert (len(seen[2].media), seen[2].text) == (1, "")
    assert len(result.writes) == 1


async def test_everything(use):
    _, (total, image, weather, links) = await use(
        "everything",
        ["stdio"],
        call("get-sum", a=2, b=40),
        call("get-tiny-image"),
        call("get-structured-content", location="Chicago"),
        call("get-resource-links", count=1),
    )
    assert "42" in total.text
    assert [media.media_type for media in image.media] == ["image/png"]
    assert weather.text.count("temperature") == 1
    assert "demo://" in links.text
