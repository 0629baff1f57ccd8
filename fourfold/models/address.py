"""Where a provider's requests go, and which key may go with them. No I/O but the environment."""

from __future__ import annotations

import os
import re
from collections.abc import Mapping
from urllib.parse import SplitResult

from fourfold.errors import ConfigurationError
from fourfold.models.endpoint import Endpoint, split_url
from fourfold.models.providers import COMPATIBLE, OPENAI, PROVIDERS, Provider


class Address:
    """A key from the environment goes only to its vendor, or to the address in the variable that
    belongs to it. Any other server gets the `api_key` that it was given, or none."""

    def __init__(self, named: Provider, base_url: str | None = None, api_key: str | None = None):
        self.named = named
        self.region = _region(named)
        given = base_url or variable(named.url_variable)
        self.is_default = not given
        self._parts = _split(given or self._usual(named), named)
        host = self._parts.hostname or ""
        known = next((provider for provider in PROVIDERS.values() if provider.owns(host)), None)
        self.provider = known or (COMPATIBLE if named is OPENAI else named)
        """Whose rules hold there."""
        self.is_trusted = self._is_of(named)
        """Whether credentials that the environment holds for `named` may go there."""
        self.takes_credentials = self.is_trusted and api_key is None
        self._needs_key = bool(known) or not self.provider.is_open
        owners = [provider for provider in (named, known) if provider and self._is_of(provider)]
        self._variables = [name for owner in owners for name in owner.key_variables]
        self.key = variable(*self._variables) if api_key is None else api_key
        self._is_withheld = api_key is None and not owners

    @classmethod
    def of(cls, named: Provider, base_url: str | Address | None, api_key: str | None) -> Address:
        return base_url if isinstance(base_url, Address) else cls(named, base_url, api_key)

    def endpoint(self, path: str, headers: Mapping[str, str] | None) -> Endpoint:
        url, advice = self._parts.geturl(), self._advice()
        return Endpoint(
            url,
            path,
            self.key,
            headers or {},
            advice,
            needs_key=self._needs_key,
            is_withheld=self._is_withheld,
        )

    def _advice(self) -> str:
        if self.named.cloud and self.is_trusted:
            return f"set {self.named.cloud.credentials}"
        if self._variables:
            return f"set {self._variables[0]} or pass api_key="
        owner = self.provider if self.provider.url_variable else self.named
        wanted = owner.cloud.credentials if owner.cloud else owner.key_variables[0]
        return f"pass api_key=, or set {wanted} and put this address in {owner.url_variable}"

    def _usual(self, provider: Provider) -> str:
        if not provider.url:
            raise _unset(provider.url_variable, provider.key_variables[0])
        odd = provider.cloud.odd_regions if provider.cloud else {}
        return odd.get(self.region) or provider.url.format(region=self.region)

    def _is_of(self, provider: Provider) -> bool:
        url = self._parts
        if url.scheme == "https" and provider.owns(url.hostname or "") and not provider.has_tenants:
            return True
        if provider.cloud and _is_under(url, _split(self._usual(provider), provider)):
            return True
        listed = variable(provider.url_variable)
        return bool(listed) and _is_under(url, _split(listed, provider))


def variable(*names: str) -> str:
    """The value of the first that is set."""
    return next(filter(None, (os.environ.get(name, "").strip() for name in names)), "")


def _split(text: str, provider: Provider) -> SplitResult:
    try:
        url = split_url(text)
    except ConfigurationError as error:
        if text != variable(provider.url_variable):
            raise
        raise ConfigurationError(f"{provider.url_variable}: {error}") from None
    return url._replace(path=url.path.rstrip("/") or provider.path)


def _is_under(url: SplitResult, root: SplitResult) -> bool:
    """The path counts, because a gateway may serve each customer under a path of their own."""
    steps, first = url.path.split("/"), root.path.split("/")
    return _origin(url) == _origin(root) and steps[: len(first)] == first and ".." not in steps


def _origin(url: SplitResult) -> tuple[str, str | None, int]:
    return url.scheme, url.hostname, url.port or (443 if url.scheme == "https" else 80)


def _region(provider: Provider) -> str:
    if not (cloud := provider.cloud):
        return ""
    if not (region := variable(*cloud.region_variables)):
        raise _unset(cloud.region_variables[0], cloud.credentials)
    if not re.fullmatch("[a-z0-9-]+", region):
        raise ConfigurationError(f"{cloud.region_variables[0]} is not the name of a region")
    return region


def _unset(name: str, credentials: str) -> ConfigurationError:
    return ConfigurationError(f"{name} is not set. This provider needs it, and {credentials}.")
