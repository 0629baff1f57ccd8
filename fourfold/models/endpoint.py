"""Where a model is served, with the credentials kept apart from what may be shown."""

from __future__ import annotations

import base64
from collections.abc import Mapping
from contextlib import suppress
from urllib.parse import SplitResult, parse_qsl, unquote, urlsplit

from fourfold.errors import ConfigurationError, ModelError
from fourfold.support.values import digest

_KEY_HEADERS = ("authorization", "x-api-key", "api-key")


def split_url(text: str) -> SplitResult:
    with suppress(ValueError):
        url = urlsplit(text.strip())
        is_whole = url.scheme in ("http", "https") and url.hostname and url.port != 0
        if is_whole and text.strip().isprintable():
            return url
    raise ConfigurationError("base_url must be an address such as https://host/path")


class Endpoint:
    def __init__(
        self,
        base_url: str,
        path: str,
        key: str,
        headers: Mapping[str, str],
        advice: str = "",
        *,
        needs_key: bool = False,
        is_withheld: bool = False,
    ) -> None:
        """`advice` says how to give it a key. If `is_withheld`, the environment's is not for it."""
        url = split_url(base_url)
        self.advice, self._needs_key = advice, needs_key and not url.query
        self.is_withheld = is_withheld
        self.key = key.strip()
        texts = self.key, *headers, *headers.values()
        if not all(isinstance(t, str) and t.isascii() and t.isprintable() for t in texts):
            raise ConfigurationError("the API key and headers must be text, in printable ASCII")
        self.host = url.netloc.rpartition("@")[2]
        self.base_url = f"{url.scheme}://{self.host}{url.path.rstrip('/')}"
        self.path = f"{path}?{url.query}" if url.query else path
        self.headers = {name.lower(): value for name, value in headers.items()}
        self.secrets = [self.key, *(value for _, value in parse_qsl(url.query))]
        if url.username is not None:
            user, password = unquote(url.username), unquote(url.password or "")
            basic = base64.b64encode(f"{user}:{password}".encode()).decode()
            self.headers["authorization"] = f"Basic {basic}"
            self.secrets.append(password or user)
        # The last word, so that the token of "Bearer <token>" is also found on its own.
        self.secrets += [value.rpartition(" ")[2] for value in self.headers.values()]

    def require_key(self, model: str, client: object = None) -> None:
        names = {name.lower() for name in (*self.headers, *getattr(client, "headers", ()))}
        has_key = self.key or names.intersection(_KEY_HEADERS) or getattr(client, "auth", None)
        if self._needs_key and not has_key:
            raise ModelError(f"no API key for {model}: {self.advice}")

    def sent_headers(self) -> dict[str, str]:
        bearer = {"authorization": f"Bearer {self.key}"} if self.key else {}
        return {"content-type": "application/json", **bearer, **self.headers}

    def account(self, client_headers: Mapping[str, str]) -> str:
        """A digest of the address and the credentials, by which providers count requests."""
        sent = {name.lower(): value for name, value in client_headers.items()} | self.headers
        return digest(self.base_url + self.path, self.key, *(sent.get(n, "") for n in _KEY_HEADERS))
