"""Which errors of real libraries prove that a write failed, so that it may be tried again."""

import http.client
import json
import socket
import socketserver
import sqlite3
import struct
import threading
import urllib.request
from contextlib import closing, contextmanager

import aiohttp
import anthropic
import asyncpg
import boto3
import httpx
import pytest
import requests
from botocore.config import Config
from databases import database_url
from opensearchpy import OpenSearch
from tool_helpers import play
from urllib3 import Retry

from fourfold import ToolError, tool
from fourfold.testing import call

FAILED, UNKNOWN = ["failed", "failed"], ["unknown"]


async def asked_twice(send, *arguments):
    """The outcomes of a write that the model asks for two times."""
    charge = tool(lambda: send(*arguments), name="charge", effect="write")
    result, _ = await play([charge], call("charge"), call("charge"))
    return [write.outcome for write in result.writes]


@contextmanager
def listening(talk):
    """`talk(incoming, outgoing)` handles a connection, which then closes. Gives the address."""

    class Handler(socketserver.StreamRequestHandler):
        def handle(self):
            talk(self.rfile, self.wfile)

    with socketserver.TCPServer(("127.0.0.1", 0), Handler) as server:
        threading.Thread(target=server.serve_forever, args=(0.01,), daemon=True).start()
        try:
            yield f"127.0.0.1:{server.server_address[1]}"
        finally:
            server.shutdown()


@contextmanager
def answering(*answers):
    """An HTTP server that gives these answers in turn. Gives its URL and the methods it got."""
    methods = []

    def talk(incoming, outgoing):
        methods.append(incoming.readline().split()[0].decode())
        incoming.read(int(http.client.parse_headers(incoming).get("content-length", 0)))
        outgoing.write(answers[(len(methods) - 1) % len(answers)])

    with listening(talk) as address:
        yield f"http://{address}/charges", methods


@pytest.fixture
def closed_port():
    with socket.socket() as not_listening:
        not_listening.bind(("127.0.0.1", 0))
        yield f"127.0.0.1:{not_listening.getsockname()[1]}"


def answer(status, body="{}", kind="application/json", location="/receipt"):
    head = f"Connection: close\r\nContent-Type: {kind}\r\nLocation: {location}"
    return f"HTTP/1.1 {status} X\r\n{head}\r\nContent-Length: {len(body)}\r\n\r\n{body}".encode()


def with_requests(url, retries=0):
    with requests.Session() as client:
        client.trust_env = False
        client.mount("http://", requests.adapters.HTTPAdapter(max_retries=retries))
        response = client.post(url, data=b"A1", timeout=30)
        response.raise_for_status()
        return response.json()


def with_urllib(url):
    direct = urllib.request.build_opener(urllib.request.ProxyHandler({}))
    with direct.open(url, b"A1", timeout=30) as response:
        return json.load(response)


async def with_httpx(url):
    async with httpx.AsyncClient(trust_env=False, verify=False, follow_redirects=True) as client:
        return (await client.post(url, content=b"A1", timeout=30)).raise_for_status().json()


async def with_aiohttp(url):
    async with aiohttp.ClientSession() as client, client.post(url, data=b"A1") as response:
        response.raise_for_status()
        return await response.json()


every_client = pytest.mark.parametrize(
    "send", [with_requests, with_urllib, with_httpx, with_aiohttp]
)


@every_client
@pytest.mark.parametrize(
    ("reply", "outcomes"),
    [
        pytest.param(answer(200), ["ok", "ok"], id="200"),
        pytest.param(answer(400), FAILED, id="400"),
        pytest.param(answer(429), FAILED, id="429"),
        pytest.param(answer(499), UNKNOWN, id="499"),
        pytest.param(answer(500), UNKNOWN, id="500"),
        pytest.param(answer(504), UNKNOWN, id="504"),
        pytest.param(b"", UNKNOWN, id="no answer"),
        pytest.param(answer(200, '{"id": 1}')[:-3], UNKNOWN, id="half an answer"),
        pytest.param(b"\x00garbled\r\n\r\n", UNKNOWN, id="garbled"),
        pytest.param(b"HTTP/1.1 200 OK\r\nContent-Length: x\r\n\r\n", UNKNOWN, id="bad header"),
        pytest.param(answer(200, "{"), UNKNOWN, id="bad JSON"),
        pytest.param(answer(200, "<p>", "text/html"), UNKNOWN, id="no JSON"),
    ],
)
async def test_only_a_whole_refusal_lets_a_request_be_sent_again(send, reply, outcomes):
    with answering(reply) as (url, methods):
        assert await asked_twice(send, url) == outcomes
    assert len(methods) == len(outcomes)


@every_client
async def test_a_request_that_found_no_server_has_failed(send, closed_port):
    assert await asked_twice(send, f"http://{closed_port}/") == FAILED


@every_client
@pytest.mark.parametrize("receipt", ["is refused", "has no server"])
async def test_what_comes_after_a_redirect_says_nothing_of_the_write(send, receipt, closed_port):
    location = "/receipt" if receipt == "is refused" else f"http://{closed_port}/"
    with answering(answer(303, location=location), answer(403)) as (url, methods):
        assert await asked_twice(send, url) == UNKNOWN
    assert methods.count("POST") == 1


@every_client
@pytest.mark.parametrize(("first", "outcomes"), [(b"", UNKNOWN), (answer(429), FAILED)])
async def test_a_retry_inside_the_tool_has_failed_only_if_each_try_has(send, first, outcomes):
    async def once(url):
        sent = send(url)
        return await sent if hasattr(sent, "__await__") else sent

    async def twice(url):
        try:
            return await once(url)
        except Exception:
            return await once(url)

    with answering(first, answer(409)) as (url, _):
        assert await asked_twice(twice, url) == outcomes


@pytest.mark.parametrize(
    ("first", "outcomes"), [(b"", UNKNOWN), (answer(503), UNKNOWN), (answer(429), FAILED)]
)
async def test_so_has_a_retry_inside_requests(first, outcomes):
    retries = Retry(1, allowed_methods=None, status_forcelist=[429, 503])
    with answering(first, answer(409)) as (url, _):
        assert await asked_twice(with_requests, url, retries) == outcomes


def with_boto3(url):
    keys = {"aws_access_key_id": "x", "aws_secret_access_key": "x", "region_name": "x"}
    config = Config(retries={"max_attempts": 1}, proxies={})
    with closing(boto3.client("dynamodb", endpoint_url=url, config=config, **keys)) as client:
        client.put_item(TableName="charges", Item={"order": {"S": "A1"}})


def with_opensearch(url):
    with closing(OpenSearch(url)) as client:
        client.create(index="charges", id="A1", body={})


def with_anthropic(url):
    with anthropic.Anthropic(base_url=url, api_key="x", max_retries=1) as client:
        client.post("/charges", cast_to=object, body={})


@pytest.mark.parametrize("send", [with_boto3, with_opensearch, with_anthropic])
@pytest.mark.parametrize(("first", "outcomes"), [(b"", UNKNOWN), (answer(400), FAILED)])
async def test_a_client_that_only_counts_retries_proves_nothing_after_one(send, first, outcomes):
    with answering(first, answer(400)) as (url, _):
        assert await asked_twice(send, url) == outcomes


async def test_retries_that_all_found_no_server_have_failed(closed_port):
    assert await asked_twice(with_requests, f"http://{closed_port}/", 2) == FAILED


@pytest.mark.parametrize(
    ("kind", "reply", "outcomes"),
    [
        (RuntimeError, answer(402), FAILED),
        (RuntimeError, answer(502), UNKNOWN),
        (RuntimeError, b"", UNKNOWN),
        (ToolError, answer(502), FAILED),
    ],
)
async def test_a_wrapped_error_counts_unless_the_tool_says_it_failed(kind, reply, outcomes):
    def wrapping(url):
        try:
            with_requests(url)
        except requests.RequestException:
            raise kind("The bank said no.") from None

    with answering(reply) as (url, _):
        assert await asked_twice(wrapping, url) == outcomes


def requests_answer(method, url):
    with requests.Session() as client:
        client.trust_env = False
        return client.request(method, url, timeout=30)


def httpx_answer(method, url):
    return httpx.request(method, url, trust_env=False, verify=False)


@pytest.mark.parametrize("send", [requests_answer, httpx_answer])
@pytest.mark.parametrize(
    ("method", "status", "outcomes"),
    [("POST", 504, UNKNOWN), ("POST", 200, UNKNOWN), ("POST", 402, FAILED), ("GET", 200, FAILED)],
)
async def test_a_tools_own_error_goes_by_the_answer_that_it_holds(send, method, status, outcomes):
    def charge(url):
        response = send(method, url)
        return response.json()["receipt"]

    with answering(answer(status)) as (url, _):
        assert await asked_twice(charge, url) == outcomes


async def test_a_lazy_result_that_loses_its_connection_leaves_doubt():
    with answering(b"") as (url, _):
        assert await asked_twice(map, with_requests, [url]) == UNKNOWN


async def test_a_read_whose_connection_drops_may_be_tried_again():
    with answering(b"") as (url, methods):
        look = tool(lambda: with_urllib(url), name="look", effect="read")
        await play([look], call("look"), call("look"))
    assert len(methods) == 2


@pytest.mark.parametrize(
    "statement",
    [
        "INSERT INTO charges VALUES (NULL)",
        "INSERT INTO missing VALUES (1)",
        "INSERT INTO charges VALUES (?)",
        "not SQL",
    ],
)
@pytest.mark.parametrize("is_locked", [False, True])
async def test_a_statement_that_sqlite_refuses_has_failed(tmp_path, statement, is_locked):
    def insert():
        with closing(sqlite3.connect(tmp_path / "shop.db", timeout=0)) as database, database:
            database.execute(statement)

    with closing(sqlite3.connect(tmp_path / "shop.db")) as other:
        other.execute("CREATE TABLE charges (id NOT NULL)")
        other.execute("BEGIN EXCLUSIVE" if is_locked else "SELECT 1")
        assert await asked_twice(insert) == FAILED


async def with_asyncpg(url, statement="SELECT 1", *values):
    database = await asyncpg.connect(url, ssl=False, timeout=30)
    try:
        async with database.transaction():
            await database.execute(statement, *values)
    finally:
        await database.close()


@pytest.mark.parametrize(
    ("statement", "outcomes"),
    [
        (["CREATE TABLE t (id int NOT NULL); INSERT INTO t VALUES (NULL)"], FAILED),
        (["INSERT INTO missing VALUES (1)"], FAILED),
        (["SELECT $1::int", "one"], FAILED),
        (["SELECT pg_terminate_backend(pg_backend_pid())"], UNKNOWN),
    ],
)
async def test_a_statement_that_postgres_refuses_has_failed(tmp_path, statement, outcomes):
    with database_url("postgres", tmp_path) as url:
        assert await asked_twice(with_asyncpg, url, *statement) == outcomes


async def test_a_database_that_hangs_up_leaves_doubt_and_one_that_is_down_does_not(closed_port):
    def hang_up(incoming, outgoing):
        incoming.read(struct.unpack("!i", incoming.read(4))[0] - 4)
        for kind, body in [(b"R", bytes(4)), (b"S", b"server_version\x0015.0\x00"), (b"Z", b"I")]:
            outgoing.write(kind + struct.pack("!i", len(body) + 4) + body)
        incoming.read(1)

    with listening(hang_up) as address:
        assert await asked_twice(with_asyncpg, f"postgresql://shop:shop@{address}/shop") == UNKNOWN
    assert await asked_twice(with_asyncpg, f"postgresql://shop:shop@{closed_port}/shop") == FAILED
