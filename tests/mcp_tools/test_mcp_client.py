import asyncio
import os
import signal
import sys
import traceback
import uuid

import mcp_fake
import pytest
from aiohttp import web
from opentelemetry import trace
from support import observations

from fourfold import Agent
from fourfold.errors import ConfigurationError
from fourfold.testing import ScriptedModel, call
from fourfold.tools import OutcomeUnknownError, ToolError
from fourfold.tools.mcp import MCPTools

SECRET = "sk-very-secret"


@web.middleware
async def without_keep_alive(request, handler):
    """So that no call races with the closing of an idle connection."""
    response = await handler(request)
    response.force_close()
    return response


class Site:
    """The fake server over HTTP."""

    def __init__(self, log):
        self.log, self.sessions, self.started, self.port = log, set(), 0, 0
        self.forgotten_status, self.status = 404, None

    async def start(self):
        app = web.Application(middlewares=[without_keep_alive])
        app.router.add_post("/mcp", self.post)
        self.runner = web.AppRunner(app, handler_cancellation=True, shutdown_timeout=0.1)
        await self.runner.setup()
        await web.TCPSite(self.runner, "127.0.0.1", self.port).start()
        self.port = self.runner.addresses[0][1]
        self.url = f"http://127.0.0.1:{self.port}/mcp"

    async def post(self, request):
        message, session = await request.json(), request.headers.get("mcp-session-id")
        self.headers = request.headers
        if self.status:
            return web.Response(status=self.status)
        if message["method"] == "initialize":
            self.sessions.add(session := uuid.uuid4().hex)
            self.started += 1
        if session not in self.sessions:
            return web.Response(status=self.forgotten_status, text="No valid session ID")
        try:
            reply = mcp_fake.answer(message, self.log)
        except mcp_fake.DropError:
            request.transport.abort()
            return web.Response()
        if not reply and "id" in message:
            await asyncio.Event().wait()
        headers = {"mcp-session-id": session}
        return web.json_response(reply, headers=headers) if reply else web.Response(status=202)


@pytest.fixture
def log(tmp_path):
    return tmp_path / "calls"


@pytest.fixture
async def site(log):
    site = Site(log)
    await site.start()
    yield site
    await site.runner.cleanup()


@pytest.fixture
def stdio(log):
    return lambda **options: MCPTools(sys.executable, mcp_fake.__file__, log, **options)


@pytest.fixture(params=["stdio", "http"])
def fake(request, stdio, site):
    return stdio if request.param == "stdio" else lambda **more: MCPTools(url=site.url, **more)


async def named(server):
    return {tool.name: tool for tool in await server.tools()}


async def run(tools, *calls):
    return await Agent(ScriptedModel(*calls, "done"), tools=tools).run("go")


def is_running(pid):
    try:
        os.kill(pid, 0)
    except ProcessLookupError:
        return False
    return True


async def test_every_page_is_listed_and_bad_schemas_cost_only_their_tools(fake, caplog):
    async with fake() as server:
        assert list(await named(server)) == ["look", "put", "send"]
    assert set(server.skipped) == {"remote_ref", "no_schema"}
    assert "remote_ref" in caplog.text


@pytest.mark.parametrize(
    ("options", "expected"),
    [
        ({}, [("write", False)] * 3),
        ({"approval": True}, [("write", True)] * 3),
        ({"approval": ["s*"]}, [("write", False), ("write", False), ("write", True)]),
        (
            {"trusted": True, "approval": True},
            [("read", False), ("idempotent", True), ("write", True)],
        ),
        ({"trusted": True, "include": ["look", "send"], "exclude": ["s*"]}, [("read", False)]),
    ],
)
async def test_trust_approval_and_filters(stdio, options, expected):
    async with stdio(**options) as server:
        assert [(tool.effect, tool.approval) for tool in await server.tools()] == expected


@pytest.mark.parametrize("option", ["include", "exclude", "approval"])
async def test_a_misspelt_name_is_refused(stdio, option):
    with pytest.raises(ConfigurationError, match=f"{option} names 'sned'.*'send'"):
        await run([stdio(**{option: ["sned"]})])


async def test_a_clashing_tool_is_prefixed_and_keeps_its_approval(stdio, log):
    servers = [stdio(), stdio(name="b", approval=["send"])]
    result = await run(servers, call("b_look"), call("b_send"))
    assert result.status == "waiting"
    assert mcp_fake.calls(log) == ["look"]


async def test_connect_call_and_close_in_three_tasks(fake):
    server = await asyncio.create_task(fake().__aenter__())
    look = (await named(server))["look"]
    pid = (await asyncio.create_task(look()))["pid"]
    await asyncio.create_task(server.__aexit__())
    assert pid == os.getpid() or not is_running(pid)
    assert not [task for task in asyncio.all_tasks() if "Connection._own" in repr(task)]
    with pytest.raises(ToolError, match="closed"):
        await look()


async def test_a_cancelled_start_leaves_no_process(log):
    code = "import os, sys; print(os.getpid(), file=open(sys.argv[1], 'w')); sys.stdin.read()"
    opening = asyncio.create_task(MCPTools(sys.executable, "-c", code, log).__aenter__())
    while not mcp_fake.calls(log):  # noqa: ASYNC110
        await asyncio.sleep(0.01)
    opening.cancel()
    await asyncio.wait([opening])
    assert not is_running(int(mcp_fake.calls(log)[0]))


@pytest.mark.parametrize("status", [404, 400])
async def test_a_forgotten_session_is_replaced_once(site, log, status):
    site.forgotten_status = status
    async with MCPTools(url=site.url) as server:
        send = (await named(server))["send"]
        await send()
        site.sessions.clear()
        await asyncio.gather(*[send() for _ in range(10)])
    assert (len(mcp_fake.calls(log)), site.started) == (11, 2)


async def test_an_http_server_goes_down_and_comes_back(site, log):
    async with MCPTools(url=site.url) as server:
        send = (await named(server))["send"]
        await site.runner.cleanup()
        site.sessions.clear()
        with pytest.raises(ToolError) as caught:
            await send()
        assert not isinstance(caught.value, OutcomeUnknownError)
        await site.start()
        await send()
    assert mcp_fake.calls(log) == ["send"]


async def test_a_process_that_died_while_idle_is_restarted(stdio, log):
    async with stdio() as server:
        send = (await named(server))["send"]
        pid = (await send())["pid"]
        os.kill(pid, signal.SIGKILL)
        while server._connection.alive:  # noqa: ASYNC110
            await asyncio.sleep(0.01)
        assert (await send())["pid"] != pid
    assert mcp_fake.calls(log) == ["send", "send"]


@pytest.mark.parametrize(
    ("name", "trusted", "drop", "status", "sent"),
    [
        ("send", True, 1, "unknown", 1),
        ("look", False, 1, "unknown", 1),
        ("look", True, 1, "ok", 2),
        ("put", True, 1, "ok", 2),
        ("look", True, 2, "failed", 2),
    ],
)
async def test_only_a_safe_call_is_sent_again(fake, log, name, trusted, drop, status, sent):
    result = await run([fake(trusted=trusted)], call(name, drop=drop), call("put"))
    assert [seen.status for seen in observations(result)] == [status, "ok"]
    assert mcp_fake.calls(log) == [name] * sent + ["put"]


@pytest.mark.parametrize("name", ["send", "look"])
async def test_a_call_that_times_out_is_not_sent_again(fake, log, name):
    async with fake(trusted=True, timeout=0.5) as server:
        tools = await named(server)
        with pytest.raises(OutcomeUnknownError, match=r"no answer within 0\.5 s"):
            await tools[name](hang=True)
        server.timeout = 30
        await tools["put"]()
    # On a slow machine, the time may be up before the first call has left.
    assert sorted(mcp_fake.calls(log)) in (sorted([name, "put"]), ["put"])


@pytest.mark.parametrize(("status", "kind"), [(504, OutcomeUnknownError), (401, ToolError)])
async def test_an_http_status_says_whether_a_write_may_have_run(site, status, kind):
    async with MCPTools(url=site.url) as server:
        site.status = status
        with pytest.raises(ToolError, match=f"HTTP {status}") as caught:
            await (await named(server))["send"]()
    assert caught.type is kind


def text(words):
    return {"type": "text", "text": words}


@pytest.mark.parametrize(
    ("result", "shown"),
    [
        ({"content": [text('{"a": 1}')], "structuredContent": {"a": 1}}, '{"a": 1}'),
        ({"content": [text("3")], "structuredContent": {"result": 3}}, "3"),
        ({"content": [text("Found")], "structuredContent": {"id": 7}}, 'Found\n{"id": 7}'),
        ({"content": [], "structuredContent": {"id": 7}}, '{"id":7}'),
        ({"content": [], "structuredContent": {"hits": []}}, '{"hits":[]}'),
        (
            {"content": [{"type": "audio", "data": "AAAA", "mimeType": "audio/wav"}]},
            "[Left out: audio/wav cannot be sent to a model; PNG, JPEG, GIF, WebP and PDF can]",
        ),
    ],
)
async def test_results(site, result, shown):
    ended = await run([MCPTools(url=site.url)], call("look", reply={"result": result}))
    assert [(seen.status, seen.text) for seen in observations(ended)] == [("ok", shown)]


@pytest.mark.parametrize(
    "reply",
    [
        {"result": {"content": [text(f"bad key {SECRET}")], "isError": True}},
        {"error": {"code": -32602, "message": f"bad key {SECRET}"}},
    ],
)
async def test_a_servers_error_is_a_failure_without_the_secret(site, reply):
    server = MCPTools(url=site.url, headers={"Authorization": f"Bearer {SECRET}"})
    [seen] = observations(await run([server], call("send", reply=reply)))
    assert seen.status == "failed" and "bad key ***" in seen.text
    assert site.headers["Authorization"] == f"Bearer {SECRET}"


async def test_trace_context_reaches_the_server(fake):
    span = trace.NonRecordingSpan(trace.SpanContext(0xABC, 1, False, trace.TraceFlags(1)))
    async with fake() as server:
        with trace.use_span(span):
            facts = await (await named(server))["look"]()
    assert facts["meta"]["traceparent"].startswith(f"00-{0xABC:032x}-")


async def failure(server):
    with pytest.raises(ConfigurationError, match="did not start") as caught:
        await run([server])
    assert SECRET not in "".join(traceback.format_exception(caught.value))
    return str(caught.value)


async def test_a_server_that_will_not_start_is_one_clear_error(site):
    code = "import os, sys; sys.exit('bad key ' + os.environ['KEY'])"
    assert "bad key ***" in await failure(MCPTools(sys.executable, "-c", code, env={"KEY": SECRET}))
    assert "No such file" in await failure(MCPTools("/no/such/server"))
    silent = MCPTools(sys.executable, "-c", "import sys; sys.stdin.read()", start_timeout=0.3)
    assert "no answer within 0.3 s" in await failure(silent)
    site.status = 401
    assert "HTTP 401" in await failure(MCPTools(url=f"{site.url}?key={SECRET}"))


@pytest.mark.parametrize(
    ("args", "options", "message"),
    [
        ((), {}, "either a command or a url"),
        (("x", ["-y"]), {}, "as strings"),
        (("http://127.0.0.1/mcp",), {}, "as url"),
        ((), {"url": "127.0.0.1:80/mcp"}, "url is http"),
        ((), {"url": "http://127.0.0.1", "headers": {"Key": f"{SECRET}\n"}}, "one line"),
        (("x",), {"approval": "send"}, "lists"),
        (("x",), {"trusted": "false"}, "True or False"),
        (("x",), {"timeout": 0}, "above 0"),
    ],
)
def test_bad_settings(args, options, message):
    with pytest.raises(ConfigurationError, match=message) as caught:
        MCPTools(*args, **options)
    assert SECRET not in str(caught.value)
