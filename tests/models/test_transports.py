"""Each transport, over real HTTP."""

import asyncio
import shutil
import socket
import ssl
import subprocess
import sys
import traceback
from contextlib import AsyncExitStack

import aiohttp
import anthropic
import httpx
import pytest
from aiohttp import web
from model_helpers import SSE, ask, chat_stream, claude_reply, refused, streamed

from fourfold.errors import ConfigurationError, ContextOverflowError, ModelError
from fourfold.models import AnthropicModel, FallbackModel, OpenAIChatModel
from fourfold.models.anthropic_model import API_VERSION
from fourfold.testing import Raw, ScriptedModel, ScriptedServer, Streamed

KEY = "canary-key-123"
CLIENTS = {"own": None, "httpx": httpx.AsyncClient, "aiohttp": aiohttp.ClientSession}
ALL = [(api, client) for api in ("anthropic", "chat") for client in CLIENTS] + [
    ("anthropic", "sdk")
]
OWN = [("anthropic", "own"), ("chat", "own")]


@pytest.fixture(params=ALL, ids="-".join)
async def connect(request):
    api, kind = request.param

    async def connect(url, **options):
        if kind == "sdk":
            options["client"] = anthropic.AsyncAnthropic(base_url=url, api_key=KEY)
        else:
            options.update(base_url=url if api == "anthropic" else f"{url}/v1", api_key=KEY)
            options["client"] = CLIENTS[kind] and CLIENTS[kind]()
        if options["client"]:
            await stack.enter_async_context(options["client"])
        return (AnthropicModel if api == "anthropic" else OpenAIChatModel)("m", **options)

    async with AsyncExitStack() as stack:
        yield connect


async def test_streams_on_one_connection_and_can_be_opened_again(connect, monkeypatch):
    monkeypatch.setattr("fourfold.models.transport._LINGER_SECONDS", 600)
    async with ScriptedServer(lambda _: Streamed("one two", gap=0.001)) as server:
        async with await connect(server.url) as model:
            for _ in range(3):
                request = ask()
                await model.complete(request)
                assert request.listener.pieces == ["one ", "two"]
        assert len(server.connections) == 1
        assert (await model.complete(ask())).message.text == "one two"
    assert server.headers[0]["authorization"] == f"Bearer {KEY}"
    assert server.headers[0].get("anthropic-version", API_VERSION) == API_VERSION


async def test_cancelling_hangs_up_and_leaves_no_task(connect):
    stalled = Streamed("one two three", fault="stall")
    async with ScriptedServer(stalled) as server, await connect(server.url) as model:
        request, heard = ask(), asyncio.Event()
        request.listener.text = lambda _: heard.set()
        before = asyncio.all_tasks()
        task = asyncio.create_task(model.complete(request))
        await heard.wait()
        task.cancel()
        with pytest.raises(asyncio.CancelledError):
            await task
        await server.hung_up.wait()
        ours = [t for t in asyncio.all_tasks() - before if "RequestHandler" not in repr(t)]
        assert not ours


@pytest.mark.parametrize("fault", ["overload", "end", "drop"])
async def test_a_fault_in_mid_stream_is_retried(connect, fault, no_waiting):
    async with ScriptedServer(Streamed("void void void", fault=fault), "Good") as server:
        request = ask()
        reply = await (await connect(server.url)).complete(request)
    assert reply.message.text == "Good" and request.listener.pieces == ["Good"]
    [(error, _)] = request.listener.retries
    assert error.reached


async def test_two_retries_are_three_requests(connect, no_waiting):
    async with ScriptedServer(lambda _: refused(429, retry_after_ms="20")) as server:
        with pytest.raises(ModelError) as raised:
            await (await connect(server.url, retries=2)).complete(ask())
    assert len(server.requests) == 3 and raised.value.status == 429
    assert all(0.02 <= delay <= 0.024 for delay in no_waiting) and len(set(no_waiting)) == 2


@pytest.mark.parametrize(
    "response",
    [
        refused(400),
        refused(401),
        Raw(403, {"error": {"message": "Not from there", "code": "network_policy"}}),
        refused(503, x_should_retry="false"),
        refused(429, retry_after="3600"),
        refused(429, retry_after="Fri, 01 Jan 2100 00:00:00 GMT"),
        Raw(429, {"error": {"message": "Pay up", "code": "insufficient_quota"}}),
        refused(429, "Request too large for gpt-6-luna on tokens per min (TPM): Limit 30000"),
        refused(307, location="/v1/messages"),
    ],
)
async def test_what_a_retry_cannot_help_is_sent_once(dialect, response):
    async with ScriptedServer(response) as server:
        with pytest.raises(ModelError):
            await getattr(server, dialect)().complete(ask())
    assert len(server.requests) == 1


async def test_overflow_has_its_own_error(connect):
    async with ScriptedServer(context_window=10) as server:
        with pytest.raises(ContextOverflowError):
            await (await connect(server.url)).complete(ask())


async def test_an_echoed_key_is_not_shown(connect):
    async with ScriptedServer(refused(401, f"Bad key {KEY}\nor sk-ab***wxyz")) as server:
        model = await connect(server.url)
        with pytest.raises(ModelError, match=r"HTTP 401: Bad key \*\*\* or \*\*\*$") as raised:
            await model.complete(ask())
    assert KEY not in "".join(traceback.format_exception(raised.value)) + repr(model)


async def test_credentials_in_the_url_are_used_and_not_shown(dialect):
    async with ScriptedServer(refused(403, "me:hunter22 with token-9876")) as server:
        url = server.url.replace("//", "//me:hunter22@") + ("" if dialect == "anthropic" else "/v1")
        model = getattr(server, dialect)(base_url=f"{url}?key=token-9876")
        with pytest.raises(ModelError, match=r"me:\*\*\* with \*\*\*$") as raised:
            await model.complete(ask())
    assert server.headers[0]["authorization"] == "Basic bWU6aHVudGVyMjI="
    assert "hunter22" not in f"{raised.value} {model!r}"


async def test_an_unreachable_server_is_one_line(connect):
    with socket.socket() as closed:
        closed.bind(("127.0.0.1", 0))
        address = f"127.0.0.1:{closed.getsockname()[1]}"
        with pytest.raises(ModelError, match=f"^m at {address}: connection failed: .+$") as raised:
            await (await connect(f"http://{address}", retries=0)).complete(ask())
    assert raised.value.retryable and not raised.value.reached


@pytest.mark.parametrize("connect", ALL[:-1], indirect=True, ids="-".join)
async def test_a_silent_server_times_out(connect):
    async with ScriptedServer(Streamed("one two", fault="stall")) as server:
        with pytest.raises(ModelError, match="connection failed") as raised:
            await (await connect(server.url, timeout=0.05, retries=0)).complete(ask())
    assert raised.value.retryable


@pytest.mark.parametrize("connect", ALL[:-1], indirect=True, ids="-".join)
async def test_a_server_that_does_not_read_the_request_times_out(connect):
    with socket.create_server(("127.0.0.1", 0)) as deaf:
        url, extra = f"http://127.0.0.1:{deaf.getsockname()[1]}", {"padding": "x" * 10_000_000}
        with pytest.raises(ModelError, match=r"connection failed: .*[Tt]imeout"):
            await (await connect(url, timeout=0.05, retries=0, extra=extra)).complete(ask())


@pytest.mark.parametrize("variable", ["ANTHROPIC_API_KEY", "ANTHROPIC_AUTH_TOKEN"])
async def test_an_empty_key_keeps_the_variables_key_from_a_gateway(variable, monkeypatch):
    monkeypatch.setenv(variable, KEY)
    async with ScriptedServer("Hi") as server:
        await server.anthropic(api_key="", headers={"x-api-key": "gateway"}).complete(ask())
    assert KEY not in str(server.headers)


@pytest.mark.parametrize(
    "options",
    [
        {"headers": {"x-user": 7}},
        {"headers": {"x-user\n": "7"}},
        {"base_url": "http://127.0.0.1/v1\x00"},
        {"timeout": None},
        {"patience": 0},
        {"patience": "60"},
        {"retries": 1.5},
        {"timeout": float("nan")},
    ],
)
def test_a_bad_setting_is_refused_at_once(options):
    with pytest.raises(ConfigurationError, match=r"header|base_url|timeout|patience|retries"):
        OpenAIChatModel("m", **options)


async def test_a_key_is_needed_except_by_other_chat_servers():
    async with ScriptedServer("Hi") as server:
        await server.chat(api_key=None).complete(ask())
        for model in (server.anthropic(api_key=None), OpenAIChatModel("gpt-6-luna")):
            with pytest.raises(ModelError, match=r"set (ANTHROPIC|OPENAI)_API_KEY"):
                await model.__aenter__()
    assert "authorization" not in server.headers[0]


async def test_the_proxy_variables_are_obeyed(connect, monkeypatch):
    async with ScriptedServer("direct") as server, ScriptedServer("proxied") as proxy:
        monkeypatch.setenv("HTTP_PROXY", proxy.url)
        assert (await (await connect(server.url)).complete(ask())).message.text == "proxied"
        monkeypatch.setenv("NO_PROXY", "127.0.0.1")
        assert (await (await connect(server.url)).complete(ask())).message.text == "direct"


@pytest.fixture
def certificate(tmp_path):
    if not shutil.which("openssl"):
        pytest.skip("openssl is not installed")
    command = "openssl req -x509 -newkey rsa:2048 -nodes -keyout key.pem -out cert.pem -subj /CN=t"
    command += " -addext subjectAltName=IP:127.0.0.1"
    subprocess.run(command.split(), cwd=tmp_path, check=True, capture_output=True)
    return tmp_path / "cert.pem", tmp_path / "key.pem"


@pytest.mark.parametrize("connect", OWN, indirect=True, ids="-".join)
async def test_certificates_are_checked_against_the_ca_variable(connect, certificate, monkeypatch):
    async def refuse(_):
        return web.Response(status=400, text="reached")

    context = ssl.create_default_context(ssl.Purpose.CLIENT_AUTH)
    context.load_cert_chain(*certificate)
    runner = web.ServerRunner(web.Server(refuse))
    await runner.setup()
    await web.TCPSite(runner, "127.0.0.1", 0, ssl_context=context).start()
    try:
        model = await connect(f"https://127.0.0.1:{runner.addresses[0][1]}", retries=0)
        with pytest.raises(ModelError, match="certificate"):
            await model.complete(ask())
        monkeypatch.setenv("SSL_CERT_FILE", str(certificate[0]))
        with pytest.raises(ModelError, match="reached"):
            await model.complete(ask())
    finally:
        await runner.cleanup()


@pytest.mark.parametrize("connect", OWN, indirect=True, ids="-".join)
async def test_cookies_are_not_kept(connect):
    async with ScriptedServer(refused(503, set_cookie="user=1", retry_after="0"), "Hi") as server:
        # aiohttp ignores the cookies of bare addresses, so this has to be a name.
        await (await connect(server.url.replace("127.0.0.1", "localhost"))).complete(ask())
    assert "cookie" not in server.headers[1]


@pytest.mark.parametrize("connect", OWN, indirect=True, ids="-".join)
async def test_the_pool_is_larger_than_the_libraries_default(connect):
    everyone = asyncio.Barrier(120)

    async def when_all_have_asked(_):
        await everyone.wait()
        return "Hi"

    async with ScriptedServer(when_all_have_asked) as server, await connect(server.url) as model:
        await asyncio.gather(*(model.complete(ask()) for _ in range(120)))
    assert len(server.connections) == 120


async def test_a_cloud_client_gets_a_body_that_it_can_rewrite():
    import httpx2

    seen = []

    def serve(request):
        seen.append(request)
        return httpx2.Response(200, json=claude_reply("end_turn", {"type": "text", "text": "Hi"}))

    client = anthropic.AsyncAnthropicVertex(
        region="global",
        project_id="p",
        access_token=KEY,
        base_url="http://127.0.0.1",
        http_client=httpx2.AsyncClient(transport=httpx2.MockTransport(serve)),
    )
    model = AnthropicModel("claude-opus-5-6", client=client)
    assert (await model.complete(ask())).message.text == "Hi"
    assert seen[0].url.path.endswith("claude-opus-5-6:streamRawPredict")
    assert model.provider == "gcp.vertex_ai" and not client.is_closed()


async def test_a_response_left_open_after_its_end_marker_does_not_hang():
    async def body():
        yield chat_stream({"content": "Hi"})
        await asyncio.Event().wait()

    response = httpx.Response(200, content=body(), headers={"content-type": SSE})
    async with httpx.AsyncClient(transport=httpx.MockTransport(lambda _: response)) as client:
        model = OpenAIChatModel("m", base_url="http://127.0.0.1", client=client)
        assert (await model.complete(ask())).message.text == "Hi"


async def test_a_fallback_takes_over_in_an_outage_only(no_waiting):
    gave_up = streamed(chat_stream({"content": "void"}, finish="error"))
    async with ScriptedServer(refused(529), gave_up, refused(401)) as server:
        spare = ScriptedModel("Spare", context_window=5000)
        async with FallbackModel(server.chat(retries=1), spare) as model:
            request = ask()
            await model.complete(request)
            assert request.listener.pieces == ["Spare"] and len(request.listener.retries) == 2
            with pytest.raises(ModelError, match="401"):
                await model.complete(ask())
    assert len(spare.requests) == 1 and model.context_window == 5000


def test_importing_loads_no_http_library():
    code = "import sys, fourfold.models, fourfold.testing; print(*sys.modules)"
    loaded = subprocess.run(
        [sys.executable, "-c", code], capture_output=True, text=True, check=True
    )
    heavy = {"anthropic", "httpx", "httpx2", "aiohttp", "genai_prices"}
    assert not heavy.intersection(loaded.stdout.split())
