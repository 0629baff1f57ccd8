"""The child process: reads `Settings` on stdin, serves, and answers with one line on stdout."""

from __future__ import annotations

import json
import os
import secrets
import signal
import sys
import tempfile
import threading
import time
from http.client import HTTPConnection
from typing import IO, Any

import xllamacpp  # type: ignore[import-untyped]

from fourfold.errors import ConfigurationError
from fourfold.models.local import weights
from fourfold.models.local.server import GRACE_SECONDS, Server, Settings

_IDLE_SECONDS = 300


def main() -> None:
    settings = Settings.model_validate_json(sys.stdin.readline())
    threading.Thread(target=_exit_with_parent, daemon=True).start()
    with os.fdopen(os.dup(1), "w") as parent, tempfile.TemporaryFile() as log:
        os.dup2(log.fileno(), 1)
        try:
            # Unwinding removes half-written files. After that there is nothing to clean up.
            signal.signal(signal.SIGTERM, lambda *_: sys.exit())
            found = weights.find(settings.source)
            signal.signal(signal.SIGTERM, signal.SIG_DFL)
            os.dup2(log.fileno(), 2)  # The progress bars are done; the rest is llama.cpp's.
            key = secrets.token_urlsafe()
            server = _serve(found, settings, key, log)
            print(_describe(found, server.listening_address, key).model_dump_json(), file=parent)
        except ConfigurationError as error:
            print(json.dumps({"error": str(error)}), file=parent)
    threading.Event().wait()


def _exit_with_parent() -> None:
    # The pipe closes however the parent ends, even when it is killed.
    os.read(0, 1)
    os.kill(os.getpid(), signal.SIGTERM)
    time.sleep(GRACE_SECONDS)
    os._exit(0)


def _serve(found: weights.Weights, settings: Settings, key: str, log: IO[bytes]) -> Any:
    params = xllamacpp.CommonParams()
    params.model.path = str(found.path)
    params.chat_template = settings.chat_template or ""
    params.n_ctx = settings.context_window
    params.cpuparams.n_threads = params.cpuparams_batch.n_threads = settings.threads
    params.hostnames, params.port, params.api_keys = ["127.0.0.1"], 0, [key]
    params.offline, params.ui, params.endpoint_slots = True, False, False
    params.enable_reasoning = 0  # On a CPU, thinking takes minutes a step.
    # Flash attention makes a CPU write more slowly.
    params.flash_attn_type = xllamacpp.llama_flash_attn_type.LLAMA_FLASH_ATTN_TYPE_DISABLED
    # An agent mostly repeats words from its prompt, and checking a guess is cheaper than writing.
    params.speculative.types = [
        xllamacpp.common_speculative_type.COMMON_SPECULATIVE_TYPE_NGRAM_SIMPLE
    ]
    params.speculative.ngram_simple.size_n, params.speculative.ngram_simple.size_m = 3, 3
    params.cache_ram_mib = 1024
    params.sleep_idle_seconds = _IDLE_SECONDS
    params.verbosity = 1  # Errors only.
    try:
        return xllamacpp.Server(params)
    except RuntimeError as error:
        log.seek(0)
        reason = log.readline().decode(errors="replace").strip() or error
        raise ConfigurationError(f"llama.cpp cannot load {found.path}: {reason}") from error


def _describe(found: weights.Weights, url: str, key: str) -> Server:
    def get(path: str) -> Any:
        connection = HTTPConnection(url.removeprefix("http://"))
        connection.request("GET", path, headers={"Authorization": f"Bearer {key}"})
        return json.load(connection.getresponse())

    properties = get("/props")
    return Server(
        url=url,
        key=key,
        name=found.name,
        note=found.note,
        parameters=get("/v1/models")["data"][0]["meta"]["n_params"],
        context_window=properties["default_generation_settings"]["n_ctx"],
        native_tools=properties["chat_template_caps"]["supports_tools"],
    )


if __name__ == "__main__":
    main()
