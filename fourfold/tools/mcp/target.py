"""Where a server is, and which parts of that must stay out of errors."""

from __future__ import annotations

import re
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path

from yarl import URL

from fourfold.errors import ConfigurationError
from fourfold.tools.http import web_url

SHORTEST_SECRET = 4
"""Hiding a value such as "1" would garble every message."""
_HEADER = re.compile(r"[\w!#$%&'*+.^`|~-]+:[ -~]*", re.ASCII)


@dataclass(frozen=True, repr=False, kw_only=True)
class Target:
    command: str
    args: Sequence[str]
    env: Mapping[str, str]
    cwd: str | None
    url: str
    headers: Mapping[str, str]
    secrets: Sequence[str]

    def __post_init__(self) -> None:
        if bool(self.command) == bool(self.url):
            raise ConfigurationError("an MCP server has either a command or a url")
        if self.command and self.headers:
            raise ConfigurationError("headers go with a url; give a command its secrets in env")
        if self.url and (self.args or self.env or self.cwd):
            raise ConfigurationError("args, env and cwd go with a command, not with a url")
        for name, value in (*self.env.items(), *self.headers.items()):
            if not isinstance(value, str):
                raise ConfigurationError(f"{name} must be a string, not {type(value).__name__}")
        for name, value in self.headers.items():
            if not _HEADER.fullmatch(f"{name}:{value}") or value != value.strip():
                raise ConfigurationError(
                    f"the header {name.partition(':')[0]!r} must be one line of ASCII, "
                    "with no space at either end"
                )
        if self.url and not web_url(self.url):
            raise ConfigurationError("an MCP server's url is http(s)://host[:port]/path")
        if web_url(self.command):
            raise ConfigurationError("give an MCP server's address as url, not as the command")

    @property
    def label(self) -> str:
        """Neither the arguments nor the rest of the URL, which may hold a key."""
        return URL(self.url).host or Path(self.command).stem

    def redact(self, text: str) -> str:
        url = URL(self.url)
        values = [*self.env.values(), *self.headers.values(), *self.secrets]
        values += [*url.query.values(), url.password or ""]
        # A server may quote the token without its "Bearer", or one line of a key.
        values += [value.rpartition(" ")[2] for value in self.headers.values()]
        values += [line for value in values for line in value.splitlines()]
        for secret in sorted(values, key=len, reverse=True):
            if len(secret) >= SHORTEST_SECRET:
                text = text.replace(secret, "***")
        return text
