"""A model on this machine, through llama.cpp. Its libraries load only in a child process."""

from fourfold.models.local.model import LocalModel
from fourfold.models.local.server import stop_servers

__all__ = ["LocalModel", "stop_servers"]
