"""The httpx client of a model that was given none."""

from __future__ import annotations

from typing import Any

import aiohttp
import httpx
import httpx_aiohttp


class _NoCookies(httpx.Cookies):
    def extract_cookies(self, response: httpx.Response) -> None:
        pass


class _Client(httpx.AsyncClient):
    # Runs belong to different users, so one run's cookies must not reach another.
    cookies: Any = _NoCookies()


def own_client(session: aiohttp.ClientSession) -> httpx.AsyncClient:
    # The session does the verifying; `verify` only spares the bridge an unused context.
    return _Client(transport=httpx_aiohttp.AiohttpTransport(client=session, verify=False))
