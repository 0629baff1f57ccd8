"""Every URL here leads to a loopback server that the test itself runs."""

import asyncio
import gzip
import socket
import tracemalloc
from contextlib import AsyncExitStack

import pytest
from aiohttp import web
from aiohttp.test_utils import RawTestServer
from support import observations

from fourfold import Agent
from fourfold.errors import ConfigurationError
from fourfold.testing import ScriptedModel, call
from fourfold.tools import ToolError
from fourfold.tools.web import fetch_tool, search_tool

GZIPPED_TEXT = {"Content-Encoding": "gzip", "Content-Type": "text/plain"}
OURS = ["127.0.0.1"]
fetch = fetch_tool(allow_networks=OURS)


@pytest.fixture
async def serve():
    """Start a server with one answer, or a handler. It has `url` and the `requests` it got."""
    async with AsyncExitStack() as stack:

        async def start(handler=None, host="127.0.0.1", port=0, **answer):
            async def handle(request):
                server.requests.append(request)
                return await handler(request) if handler else web.Response(**answer)

            server = await stack.enter_async_context(RawTestServer(handle, host=host, port=port))
            server.requests, server.url = [], f"http://{host}:{server.port}"
            return server

        yield start


async def test_an_agent_reads_a_page_in_the_charset_of_its_header(serve):
    page = '<h1>녹차</h1><a href="/more">More</a>'.encode("cp949")
    site = await serve(body=page, headers={"Content-Type": "text/html; charset=euc-kr"})
    model = ScriptedModel(call("fetch", url=site.url), "Done.")
    [seen] = observations(await Agent(model, tools=[fetch]).run("Read it."))
    assert seen.text == f"URL: {site.url}\n\n# 녹차\n\nMore <{site.url}/more>"


async def test_a_feed_is_read_in_the_charset_that_it_declares(serve):
    feed = '<?xml version="1.0" encoding="euc-kr"?><title>녹차</title>'
    site = await serve(body=feed.encode("cp949"), content_type="application/rss+xml")
    assert (await fetch(site.url)).endswith(feed)


async def test_a_long_header_is_no_error(serve):
    site = await serve(text="tea", headers={"Content-Security-Policy": "a" * 20_000})
    assert (await fetch(site.url)).endswith("tea")


@pytest.mark.parametrize(
    "host", ["127.0.0.1", "127.1", "2130706433", "0x7f.0.0.1", "0177.0.0.1", "[::ffff:127.0.0.1]"]
)
async def test_loopback_is_refused_in_any_spelling(serve, host):
    site = await serve(text="secret")
    with pytest.raises(ToolError, match=r"public address|canonical"):
        await fetch_tool()(f"http://{host}:{site.port}/")
    assert not site.requests


async def test_a_name_is_judged_by_each_address_that_it_has(serve, monkeypatch):
    site = await serve(text="ours")
    await serve(host="127.0.0.2", port=site.port, text="secret")
    answers = [
        (socket.AF_INET, socket.SOCK_STREAM, 6, "", (address, site.port))
        for address in ("127.0.0.2", "127.0.0.1")
    ]
    monkeypatch.setattr(socket, "getaddrinfo", lambda *_, **__: answers)
    url = f"http://site.test:{site.port}/"
    with pytest.raises(ToolError, match=r"site\.test is not at a public address"):
        await fetch_tool()(url)
    assert not site.requests
    assert (await fetch(url)).endswith("ours")


async def test_every_redirect_is_checked(serve):
    inner = await serve(host="127.0.0.2", text="secret")
    outer = await serve(status=302, headers={"Location": inner.url})
    with pytest.raises(ToolError, match=r"127\.0\.0\.2 is not at a public address"):
        await fetch(outer.url)
    assert not inner.requests
    assert (await fetch_tool(allow_networks=["127.0.0.0/30"])(outer.url)).endswith("secret")


async def test_proxy_variables_are_ignored(serve, monkeypatch):
    proxy, inner = await serve(text="secret"), await serve(host="127.0.0.2", text="secret")
    for name in ("http_proxy", "HTTP_PROXY", "all_proxy"):
        monkeypatch.setenv(name, proxy.url)
    for name in ("no_proxy", "NO_PROXY"):
        monkeypatch.delenv(name, raising=False)
    with pytest.raises(ToolError, match="public address"):
        await fetch(inner.url)
    assert not proxy.requests


async def test_a_redirect_loop_ends_and_gets_no_cookie_back(serve, monkeypatch):
    site = await serve(status=302, headers={"Location": "/", "Set-Cookie": "id=1"})
    ours = socket.getaddrinfo("127.0.0.1", site.port, type=socket.SOCK_STREAM)
    monkeypatch.setattr(socket, "getaddrinfo", lambda *_, **__: ours)  # Cookies need a host name.
    with pytest.raises(ToolError, match="too many times"):
        await fetch(f"http://site.test:{site.port}/")
    assert [request.cookies for request in site.requests] == [{}] * 10


async def test_a_decompression_bomb_is_never_held_whole(serve):
    site = await serve(body=gzip.compress(b"a" * 60_000_000), headers=GZIPPED_TEXT)
    tracemalloc.start()
    try:
        with pytest.raises(ToolError, match="limit of 2,000,000 bytes"):
            await fetch(site.url)
        assert tracemalloc.get_traced_memory()[1] < 20_000_000
    finally:
        tracemalloc.stop()


async def test_a_dripping_body_runs_out_of_time(serve):
    async def drip(request):
        response = web.StreamResponse(headers={"Content-Type": "text/plain"})
        await response.prepare(request)
        while True:
            await response.write(b".")
            await asyncio.sleep(0.02)

    site = await serve(drip)
    with pytest.raises(ToolError, match=r"in 0\.2 seconds"):
        await fetch_tool(allow_networks=OURS, timeout=0.2)(site.url)


@pytest.mark.parametrize(
    ("answer", "error"),
    [
        ({"body": b"%PDF", "content_type": "application/pdf"}, "application/pdf, not text"),
        ({"body": b"\x89PNG\0", "content_type": "text/plain"}, "binary"),
        ({"text": "<b>" * 100_000, "content_type": "text/html"}, "nested more than 1,000"),
        ({"status": 404}, "status 404"),
        ({"status": 302, "headers": {"Location": "file:///absent"}}, "non-HTTP"),
        ({"body": b"not gzip", "headers": GZIPPED_TEXT}, "could not be read|valid HTTP"),
    ],
)
async def test_what_is_not_a_page_is_explained(serve, answer, error):
    with pytest.raises(ToolError, match=error):
        await fetch((await serve(**answer)).url)


@pytest.mark.parametrize("url", ["file:///absent", "tea", "http://", "http://[", ""])
async def test_only_web_urls_are_taken(url):
    with pytest.raises(ToolError, match="whole URL"):
        await fetch(url)


def test_bad_settings_fail_at_once():
    with pytest.raises(ConfigurationError, match="allow_networks"):
        fetch_tool(allow_networks=["intranet"])
    with pytest.raises(ConfigurationError, match="http://"):
        search_tool("searx:8080")


async def test_search_sends_the_query_as_text_and_bounds_the_results(serve):
    async def reply(_):
        hit = {"url": "https://tea.test/", "title": "Tea\ntime", "content": "Hot.", "score": 1.0}
        return web.json_response({"results": [{"url": None}, *[hit] * 20], "answers": []})

    searxng = await serve(reply)
    found = await search_tool(f"{searxng.url}/sx/", max_results=2)("녹차 c++&format=csv#")
    assert found == "\n\n".join(["Tea time\nhttps://tea.test/\nHot."] * 2)
    assert searxng.requests[0].path == "/sx/search"
    assert dict(searxng.requests[0].query) == {"q": "녹차 c++&format=csv#", "format": "json"}


@pytest.mark.parametrize(
    ("answer", "error"),
    [
        ({"status": 403}, r"search\.formats"),
        ({"status": 302, "headers": {"Location": "/elsewhere"}}, "not followed"),
        ({"text": "<html>"}, "not SearXNG's JSON"),
        ({"text": '{"results": [], "unresponsive_engines": [["a", "timeout"]]}'}, "a: timeout"),
    ],
)
async def test_a_failed_search_is_not_an_empty_one(serve, answer, error):
    searxng = await serve(**answer)
    with pytest.raises(ToolError, match=error):
        await search_tool(searxng.url)("tea")
    assert len(searxng.requests) == 1
