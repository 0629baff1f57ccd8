"""The app on uvicorn, with what uvicorn lacks: client certificates, and draining before it stops
listening."""

from __future__ import annotations

import asyncio
import re
import socket
import ssl
from pathlib import Path
from typing import Any

import uvicorn
from starlette.types import Receive, Scope, Send
from uvicorn.protocols.http.h11_impl import H11Protocol

from fourfold.errors import ConfigurationError
from fourfold.service.app import Service
from fourfold.support.lifecycle import settle

_LAST_REPLIES_SECONDS = 3
_SHORT_NAMES = {
    "commonName": "CN",
    "countryName": "C",
    "domainComponent": "DC",
    "localityName": "L",
    "organizationName": "O",
    "organizationalUnitName": "OU",
    "stateOrProvinceName": "ST",
    "streetAddress": "STREET",
    "userId": "UID",
}
_SPECIAL = re.compile(r'[\\,+"<>;]|^[ #]| \Z')


def tls_context(certificate: Path, key: Path | None, client_ca: Path | None) -> ssl.SSLContext:
    """Clients need no certificate, but one that they show must come from `client_ca`."""
    context = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
    files = " and ".join(str(file) for file in (certificate, key) if file)
    try:
        context.load_cert_chain(certificate, key)
        if client_ca:
            files = str(client_ca)
            context.load_verify_locations(client_ca)
            context.verify_mode = ssl.CERT_OPTIONAL
    except OSError as error:
        raise ConfigurationError(f"cannot use {files} for TLS: {error.strerror}") from error
    return context


def listen(host: str, port: int) -> socket.socket:
    family = socket.AF_INET6 if ":" in host else socket.AF_INET
    try:
        listener = socket.create_server((host, port), family=family)
    except OSError as error:
        raise ConfigurationError(f"cannot listen on {host}:{port}: {error.strerror}") from error
    # Connections inherit it. asyncio sets it only on the sockets that it makes.
    listener.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
    return listener


class Server(uvicorn.Server):
    """Run it inside `app.lifespan()`, so that a failure to start is an ordinary exception."""

    def __init__(self, app: Service, tls: ssl.SSLContext | None = None) -> None:
        config = uvicorn.Config(
            app,
            http=_CertifyingProtocol,
            ws="none",
            lifespan="off",
            log_config=None,
            access_log=False,
            server_header=False,
            timeout_graceful_shutdown=_LAST_REPLIES_SECONDS + 1,
            ssl_context_factory=(lambda *_: tls) if tls else None,
        )
        super().__init__(config)
        self._hub = app.hub

    async def shutdown(self, sockets: list[socket.socket] | None = None) -> None:
        draining = asyncio.create_task(self._hub.drain())
        while not (draining.done() or self.force_exit):
            await asyncio.wait([draining], timeout=0.1)
        await settle([draining], grace=0)
        asyncio.get_running_loop().call_later(_LAST_REPLIES_SECONDS, self._hub.hang_up)
        await super().shutdown(sockets)


class _CertifyingProtocol(H11Protocol):
    """Passes a verified client certificate's subject on, as ASGI's TLS extension has it."""

    def connection_made(self, transport: asyncio.Transport) -> None:  # type: ignore[override]
        super().connection_made(transport)
        if not (certificate := transport.get_extra_info("peercert")):
            return
        app, subject = self.app, _subject(certificate)

        async def certified(scope: Scope, receive: Receive, send: Send) -> None:
            scope.setdefault("extensions", {})["tls"] = {"client_cert_name": subject}
            await app(scope, receive, send)

        self.app = certified


def _subject(certificate: dict[str, Any]) -> str:
    """In the form of RFC 4514, such as CN=kirk,OU=client,O=example."""
    return ",".join(
        "+".join(
            _SHORT_NAMES.get(name, name) + "=" + _SPECIAL.sub(r"\\\g<0>", value)
            for name, value in part
        )
        for part in reversed(certificate["subject"])
    )
