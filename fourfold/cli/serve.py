"""`fourfold serve`."""

import asyncio
import ipaddress
import logging
import signal
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any

from typer import Option

from fourfold import ConfigurationError
from fourfold.cli.home import default_store
from fourfold.cli.options import OutputOptions, ServedAgents, StoreUrl, Verbose
from fourfold.cli.terminal import notice, reporting
from fourfold.cli.tracing import exporting_spans
from fourfold.errors import require

if TYPE_CHECKING:
    import socket
    import ssl

    from fourfold.service.app import Service


def _file(help: str) -> Any:
    return Option(metavar="FILE", help=help)


def serve(
    port: Annotated[int, Option(metavar="P", min=0, max=65535, help="0 picks a free one.")] = 8000,
    host: Annotated[str, Option(metavar="H", help="The address to listen on.")] = "127.0.0.1",
    store: StoreUrl = None,
    config: Annotated[Path | None, _file("Models, users and limits, as JSON or YAML.")] = None,
    agent: ServedAgents = None,
    temporal: Annotated[
        str | None, Option(metavar="HOST:PORT", help="Hand runs to the workers of this Temporal.")
    ] = None,
    tls_cert: Annotated[Path | None, _file("Serve HTTPS with this PEM certificate.")] = None,
    tls_key: Annotated[Path | None, _file("Its key, unless the same file holds it.")] = None,
    tls_client_ca: Annotated[Path | None, _file("Verify client certificates with it.")] = None,
    verbose: Verbose = False,
) -> None:
    """Serve agents over HTTP. FOURFOLD_TOKEN is an admin's bearer token, and
    FOURFOLD_SUPERADMIN_TOKEN a super-admin's. Without any credentials, one is made and printed."""
    with reporting(OutputOptions(verbose=verbose)):
        serving = require("fourfold.service.serving", extra="server")
        from fourfold.service.app import create_app
        from fourfold.service.config import Config, load_config

        if (tls_key or tls_client_ca) and not tls_cert:
            raise ConfigurationError("--tls-key and --tls-client-ca need --tls-cert")
        tls = serving.tls_context(tls_cert, tls_key, tls_client_ca) if tls_cert else None
        settings = load_config(config) if config else Config()
        if settings.superadmin_subjects and not tls_client_ca:
            notice("warning: superadmin_subjects has no effect without --tls-client-ca")
        settings = settings.model_copy(
            update={
                "agents": [*settings.agents, *(agent or ())],
                "temporal": temporal or settings.temporal,
            }
        )
        app = create_app(settings, store=store or settings.store or default_store())
        logging.basicConfig(format="%(asctime)s %(levelname)s %(message)s")
        with serving.listen(host, port) as listener, exporting_spans():
            asyncio.run(_until_stopped(app, listener, tls))


async def _until_stopped(
    app: "Service", listener: "socket.socket", tls: "ssl.SSLContext | None"
) -> None:
    from fourfold.service.serving import Server

    server = Server(app, tls)
    async with app.lifespan():
        # uvicorn raises the signal again when it is done, which would cut the closing short.
        for number in (signal.SIGINT, signal.SIGTERM):
            signal.signal(number, server.handle_exit)
        host, port = listener.getsockname()[:2]
        if not (tls or ipaddress.ip_address(host).is_loopback):
            notice("warning: without --tls-cert, tokens cross the network in the clear")
        host = f"[{host}]" if ":" in host else host
        notice(f"Serving on {'https' if tls else 'http'}://{host}:{port}")
        await server.serve([listener])
