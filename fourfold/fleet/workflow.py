"""All that Temporal knows of a run: its ids, and that someone should work on it."""

from __future__ import annotations

from datetime import timedelta

from temporalio import workflow
from temporalio.common import RetryPolicy

WORKFLOW, ACTIVITY, SIGNAL = "fourfold.run", "fourfold.work", "wake"
HEARTBEAT_TIMEOUT = timedelta(seconds=10)
_RETRIES = RetryPolicy(maximum_interval=timedelta(seconds=30), maximum_attempts=200)
_MAX_PAUSE_SECONDS = 5
_DELIVERIES = 500


@workflow.defn(name=WORKFLOW, sandboxed=False)
class RunWorkflow:
    """It ends when the run waits for a person, and a decision starts it again."""

    def __init__(self) -> None:
        self._woken = False

    @workflow.signal(name=SIGNAL)
    def wake(self) -> None:
        self._woken = True

    @workflow.run
    async def run(self, key: list[str]) -> None:
        for delivery in range(_DELIVERIES):
            self._woken = False
            is_done = await workflow.execute_activity(
                ACTIVITY,
                key,
                result_type=bool,
                start_to_close_timeout=timedelta(days=30),
                heartbeat_timeout=HEARTBEAT_TIMEOUT,
                retry_policy=_RETRIES,
            )
            if not is_done:
                await workflow.sleep(min(0.1 * (delivery + 1), _MAX_PAUSE_SECONDS))
            elif not self._woken:
                return
        workflow.continue_as_new(key)  # Keeps the workflow's history short.
