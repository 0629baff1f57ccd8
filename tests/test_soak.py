import subprocess
import sys
from pathlib import Path

import pytest


@pytest.mark.skipif(sys.platform != "linux", reason="it reads /proc")
@pytest.mark.parametrize("dialect", ["anthropic", "chat", "responses"])
def test_a_short_soak_returns_to_its_baseline(dialect):
    command = [sys.executable, Path(__file__).with_name("soak.py"), "1000", dialect]
    done = subprocess.run(command, capture_output=True, text=True)
    assert (done.returncode, done.stderr) == (0, ""), done.stdout
    assert all(status in done.stdout for status in ("completed", "cancelled", "error"))
