"""Claude on Bedrock and Vertex, through their own libraries, against a stand-in on loopback."""

import base64
import json
import struct
import sys
import zlib

import pytest
from aiohttp import web
from aiohttp.test_utils import RawTestServer
from cryptography.hazmat.primitives import serialization
from cryptography.hazmat.primitives.asymmetric import rsa
from model_helpers import SSE, ask, sse

from fourfold import Agent, ConfigurationError, ModelError
from fourfold.models import resolve_model
from fourfold.testing.streams import Speech, anthropic_events


def aws_frame(event):
    names = {b":event-type": b"chunk", b":message-type": b"event"}
    head = b"".join(
        bytes([len(k)]) + k + struct.pack(">BH", 7, len(v)) + v for k, v in names.items()
    )
    body = json.dumps({"bytes": base64.b64encode(json.dumps(event).encode()).decode()}).encode()
    frame = struct.pack(">II", 16 + len(head) + len(body), len(head))
    frame += struct.pack(">I", zlib.crc32(frame)) + head + body
    return frame + struct.pack(">I", zlib.crc32(frame))


@pytest.fixture
async def cloud(monkeypatch, tmp_path):
    async def answer(request):
        if request.path == "/token":
            return web.json_response({"access_token": "google-token", "expires_in": 3600})
        server.seen.append((request.path, request.headers["authorization"], await request.json()))
        speech = Speech({"model": "m", "messages": []}, 1, "Hm", "Hello there.", [], 9)
        events = [event for event, _ in anthropic_events(speech)]
        if "invoke" not in request.path:
            return web.Response(body=sse(*events), content_type=SSE)
        body = b"".join(map(aws_frame, events))
        return web.Response(body=body, content_type="application/vnd.amazon.eventstream")

    async with RawTestServer(answer) as server:
        server.seen, server.url = [], str(server.make_url(""))
        # The last four keep the libraries from this machine's credentials and metadata service.
        variables = {
            "ANTHROPIC_BEDROCK_BASE_URL": server.url,
            "ANTHROPIC_VERTEX_BASE_URL": server.url,
            "ANTHROPIC_API_KEY": "not-for-clouds",
            "AWS_REGION": "eu-west-1",
            "CLOUD_ML_REGION": "global",
            "AWS_EC2_METADATA_DISABLED": "true",
            "AWS_CONFIG_FILE": tmp_path / "none",
            "AWS_SHARED_CREDENTIALS_FILE": tmp_path / "none",
            "GOOGLE_APPLICATION_CREDENTIALS": tmp_path / "google.json",
        }
        for name, value in variables.items():
            monkeypatch.setenv(name, str(value))
        yield server


@pytest.mark.parametrize(
    ("name", "is_legacy"),
    [("global.anthropic.claude-opus-5-6", False), ("us.anthropic.claude-sonnet-4-6", True)],
)
async def test_bedrock_with_a_key(cloud, name, is_legacy, monkeypatch):
    monkeypatch.setenv("AWS_BEARER_TOKEN_BEDROCK", "aws-key")
    assert (await Agent(f"bedrock:{name}").run("Hi")).output == "Hello there."
    [(path, key, body)] = cloud.seen
    assert (path, key) == (f"/model/{name}/invoke-with-response-stream", "Bearer aws-key")
    assert (body["anthropic_version"] == "bedrock-2023-05-31") == is_legacy
    assert ("cache_control" in str(body["messages"])) == is_legacy != ("cache_control" in body)


async def test_bedrock_signs_with_aws_credentials(cloud, monkeypatch):
    monkeypatch.setenv("AWS_REGION", "eu-west-2")  # The SDK keeps a session for each region.
    monkeypatch.setenv("AWS_ACCESS_KEY_ID", "made-up")
    monkeypatch.setenv("AWS_SECRET_ACCESS_KEY", "made-up")
    await resolve_model("bedrock:m").complete(ask())
    assert "/eu-west-2/bedrock/aws4_request" in cloud.seen[0][1]


async def test_vertex_signs_in_with_a_service_account(cloud, tmp_path, monkeypatch):
    key = rsa.generate_private_key(65537, 2048).private_bytes(
        serialization.Encoding.PEM, serialization.PrivateFormat.PKCS8, serialization.NoEncryption()
    )
    account = {"type": "service_account", "client_email": "a@example.test", "project_id": "shop"}
    account |= {"private_key": key.decode(), "token_uri": f"{cloud.url}/token"}
    (tmp_path / "google.json").write_text(json.dumps(account))
    monkeypatch.setenv("ANTHROPIC_VERTEX_PROJECT_ID", "shop")
    assert (await Agent("vertex:claude-opus-5-6").run("Hi")).output == "Hello there."
    [(path, key, _)] = cloud.seen
    assert path.startswith("/projects/shop/locations/global/") and key == "Bearer google-token"


@pytest.mark.parametrize(
    ("prefix", "named", "module"),
    [("bedrock", "AWS_BEARER_TOKEN_BEDROCK", "botocore"), ("vertex", "PROJECT_ID", "google.auth")],
)
async def test_missing_credentials_or_packages_are_named(cloud, prefix, named, module, monkeypatch):
    with pytest.raises(ModelError, match=named):
        await resolve_model(f"{prefix}:m").complete(ask())
    with pytest.raises(ModelError, match="pass api_key="):
        await resolve_model(f"{prefix}:m", base_url=f"http://localhost:{cloud.port}").open()
    monkeypatch.setitem(sys.modules, module, None)
    with pytest.raises(ConfigurationError, match=f"{module} is not installed.*'{prefix}' extra"):
        await resolve_model(f"{prefix}:m").complete(ask())
    assert not cloud.seen


@pytest.mark.parametrize(
    "spec", ["bedrock:global.anthropic.claude-opus-5-6", "vertex:claude-opus-5-6"]
)
def test_a_clouds_model_has_its_price(spec, monkeypatch):
    monkeypatch.setenv("AWS_DEFAULT_REGION", "us-east-1")
    monkeypatch.setenv("CLOUD_ML_REGION", "eu")
    assert resolve_model(spec).cost_of(1000, 1000) > 0
