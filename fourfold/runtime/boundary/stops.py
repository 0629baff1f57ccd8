"""The ways in which a request ends without a reply. None of them is an error."""

from __future__ import annotations

from fourfold.messages import Observation, Reason, Status


class Halt(Exception):
    is_error = False


class Stop(Halt):
    """Ends the run, unless a strategy catches it and tries something else."""

    def __init__(
        self,
        reason: Reason,
        detail: str,
        *,
        output: str = "",
        status: Status = "stopped",
        scope: str = "",
    ) -> None:
        """`scope` is the path of the sub-agent whose own limit was reached."""
        super().__init__(detail)
        self.reason = reason
        self.detail = detail
        self.output = output
        self.status = status
        self.scope = scope

    @property
    def spent(self) -> bool:
        """A budget is used up."""
        return self.reason.endswith("_limit")

    @property
    def final(self) -> bool:
        """A spent budget or a refusal: another attempt is pointless, or would go around a no."""
        return self.spent or self.reason in ("refusal", "refused")


class Waiting(Halt):
    """A person is needed. The run unwinds, and replay brings it back here."""


class HandedOff(Halt):
    """Another agent has the conversation now, so this one's strategy unwinds."""

    def __init__(self, observation: Observation) -> None:
        super().__init__(observation.handed_to)
        self.observation = observation


class Abandoned(Halt):
    """The run may make no live request: it is pausing, or is replayed only to close or test it."""


class Refused(Halt):
    """Raise this in an interceptor. A refused action becomes an observation with this message;
    any other refused request fails the run."""
