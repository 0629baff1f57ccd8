"""Running agents on a fleet of workers, which Temporal schedules (extra `temporal`)."""

from fourfold.errors import require

require("temporalio", extra="temporal")

from fourfold.fleet.remote import Fleet, FleetAgent, FleetError, Handle  # noqa: E402
from fourfold.fleet.worker import Worker  # noqa: E402

__all__ = ["Fleet", "FleetAgent", "FleetError", "Handle", "Worker"]
