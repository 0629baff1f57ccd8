"""Where a model is served, with the credentials kept apart from what may be shown."""

from __future__ import annotations

import base64
from collections.abc import Mapping
from urllib.parse import parse_qsl, unquote, urlsplit

from fourfold.errors import ConfigurationError
from fourfold.support.values import digest

_KEY_HEADERS = ("authorization", "x-api-key", "api-key")


class Endpoint:
    def __init__(self, base_url: str, path: str, key: str, headers: Mapping[str, str]) -> None:
        try:
            url = urlsplit(base_url.strip())
            valid = url.scheme in ("http", "https") and url.hostname and url.port != 0
        except ValueError:
            valid = False
        if not (valid and base_url.strip().isprintable()):
            raise ConfigurationError("base_url must be an address such as https://host/path")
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

    def account(self, client_headers: Mapping[str, str]) -> str:
        """A digest of the address and the credentials, by which providers count requests."""
        sent = {name.lower(): value for name, value in client_headers.items()} | self.headers
        return digest(self.base_url + self.path, self.key, *(sent.get(n, "") for n in _KEY_HEADERS))
