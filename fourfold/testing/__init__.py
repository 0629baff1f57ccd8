"""Stand-ins for a model, to test agents with no key and no network."""

from fourfold.testing.model import ScriptedModel
from fourfold.testing.server import Raw, ScriptedServer, Streamed
from fourfold.testing.turns import call

__all__ = ["Raw", "ScriptedModel", "ScriptedServer", "Streamed", "call"]
