"""Temporal's development server, on loopback."""

import os
import socket
import subprocess
import time

from support import unavailable

SETTINGS = (
    "frontend.enableServerVersionCheck=false",
    "history.transferProcessorMaxPollRPS=1000",
)


class TemporalServer:
    def __init__(self, folder):
        self._program = os.environ.get("FOURFOLD_TEST_TEMPORAL")
        if not self._program:
            unavailable("FOURFOLD_TEST_TEMPORAL names no program; .ci/with-temporal installs one")
        self._folder = folder
        with socket.create_server(("127.0.0.1", 0)) as free:
            self.port = free.getsockname()[1]
        self.address = f"127.0.0.1:{self.port}"

    def __enter__(self):
        command = [self._program, "server", "start-dev", "--headless", "--ip", "127.0.0.1"]
        command += ["--port", str(self.port), "--db-filename", f"{self._folder}/temporal.db"]
        command += [part for setting in SETTINGS for part in ("--dynamic-config-value", setting)]
        env = os.environ | {"TEMPORAL_VERSION_CHECK_DISABLED": "1"}
        quiet = {"stdout": subprocess.DEVNULL, "stderr": subprocess.DEVNULL}
        self._process = subprocess.Popen(command, env=env, **quiet)
        check = [self._program, "workflow", "count", "--address", self.address]
        while subprocess.run(check, env=env, **quiet).returncode:
            assert self._process.poll() is None, "Temporal did not start"
            time.sleep(0.2)
        return self

    def __exit__(self, *_):
        self._process.kill()
        self._process.wait()

    def restart(self):
        self.__exit__()
        self.__enter__()
