import os

import pytest
from running import PROVIDER_VARIABLES

from fourfold.models import remote


@pytest.fixture(autouse=True)
def _no_ambient_providers(monkeypatch, tmp_path):
    for name in list(os.environ):
        if name.startswith(PROVIDER_VARIABLES) or name.lower().endswith("_proxy"):
            monkeypatch.delenv(name)
    monkeypatch.setenv("XDG_CONFIG_HOME", str(tmp_path))


@pytest.fixture
def no_waiting(monkeypatch):
    """Retries happen at once. The fixture's value lists the delays that they were due."""
    delays, due = [], remote._delay

    def at_once(error, attempt):
        delay = due(error, attempt)
        delays.append(delay)
        return None if delay is None else 0

    monkeypatch.setattr(remote, "_delay", at_once)
    return delays


@pytest.fixture(params=["anthropic", "chat", "responses"])
def dialect(request):
    return request.param
