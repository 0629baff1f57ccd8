"""However a program ends, it ends quietly and takes its server along."""

import signal
import socket
import subprocess
import sys
import time
from urllib.parse import urlsplit

import pytest

PROGRAM = """
import asyncio, sys
from fourfold import Agent
from fourfold.models.local import LocalModel

async def main():
    async with LocalModel(sys.argv[1], threads=1) as model:
        print(model.server.url, flush=True)
        await Agent(model).run("Say hello. " * int(sys.argv[2]))

try:
    asyncio.run(main())
except KeyboardInterrupt:
    sys.exit(130)
"""


@pytest.mark.parametrize(
    ("sent", "status"), [(None, 0), (signal.SIGINT, 130), (signal.SIGKILL, -signal.SIGKILL)]
)
def test_exit(smol, sent, status):
    command = [sys.executable, "-W", "error", "-c", PROGRAM, smol, "1500" if sent else "1"]
    with subprocess.Popen(command, stdout=subprocess.PIPE, stderr=subprocess.PIPE) as program:
        url = urlsplit(program.stdout.readline().decode().strip())
        if sent:
            time.sleep(0.3)  # Into the long prompt.
            program.send_signal(sent)
        assert program.communicate(timeout=20 if sent else 60) == (b"", b"")
    assert program.returncode == status
    deadline = time.monotonic() + 5
    with pytest.raises(ConnectionError):
        while time.monotonic() < deadline:
            socket.create_connection((url.hostname, url.port)).close()
            time.sleep(0.05)
