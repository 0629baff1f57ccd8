"""Ways to move request bytes to the model server and response bytes back."""

from collections.abc import AsyncIterator

from . import Config, anthropic_client
from ._wire import HEADERS, Post, PostStream


async def sdk(config: Config) -> tuple[Post, PostStream]:
    """The Anthropic SDK's low-level `client.post` with ready-made bytes."""
    import httpx2

    client = anthropic_client(config)

    async def post(body: bytes) -> bytes:
        return await client.post("/v1/messages", content=body, cast_to=bytes)

    async def post_stream(body: bytes) -> AsyncIterator[bytes]:
        response = await client.post(
            "/v1/messages", content=body, cast_to=httpx2.Response, stream=True
        )
        try:
            async for chunk in response.aiter_bytes():
                yield chunk
        finally:
            await response.aclose()

    return post, post_stream


async def aiohttp_session(config: Config) -> tuple[Post, PostStream]:
    import aiohttp

    session = await config.stack.enter_async_context(
        aiohttp.ClientSession(
            config.base_url,
            headers=HEADERS,
            connector=aiohttp.TCPConnector(limit=1000),
            raise_for_status=True,
        )
    )

    async def post(body: bytes) -> bytes:
        async with session.post("/v1/messages", data=body) as response:
            return await response.read()

    async def post_stream(body: bytes) -> AsyncIterator[bytes]:
        async with session.post("/v1/messages", data=body) as response:
            async for chunk in response.content.iter_any():
                yield chunk

    return post, post_stream


async def httpx_over_aiohttp(config: Config) -> tuple[Post, PostStream]:
    """The httpx client API on aiohttp's connection pool."""
    import httpx
    from httpx_aiohttp import HttpxAiohttpClient

    client = await config.stack.enter_async_context(
        HttpxAiohttpClient(
            headers=HEADERS, limits=httpx.Limits(max_connections=1000), timeout=600, trust_env=False
        )
    )
    url = httpx.URL(f"{config.base_url}/v1/messages")

    async def post(body: bytes) -> bytes:
        return (await client.post(url, content=body)).raise_for_status().content

    async def post_stream(body: bytes) -> AsyncIterator[bytes]:
        async with client.stream("POST", url, content=body) as response:
            async for chunk in response.raise_for_status().aiter_bytes():
                yield chunk

    return post, post_stream


async def connect(config: Config) -> tuple[Post, PostStream]:
    """Open the transport that the options name."""
    if "sdk" in config.options:
        return await sdk(config)
    if "httpx" in config.options:
        return await httpx_over_aiohttp(config)
    return await aiohttp_session(config)
