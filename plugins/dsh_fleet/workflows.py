"""What Temporal runs. It carries ids alone, and its history grows with prompts, never with steps.

Running workflows are replayed on this code. To change what one does, give it a new name and keep the old.
"""

from datetime import timedelta

from temporalio import workflow
from temporalio.common import RetryPolicy

from .temporal import DELIVERY_WORKFLOW, SESSION_WORKFLOW

DRIVE = "dsh.drive"
DELIVER = "dsh.deliver"
HEARTBEAT_TIMEOUT = timedelta(seconds=8)
"""How long a worker may be silent before its turns go to another."""
_FOR_EVER = RetryPolicy(initial_interval=timedelta(seconds=0.25), maximum_interval=timedelta(seconds=3))


@workflow.defn(name=SESSION_WORKFLOW)
class SessionWorkflow:
    """Keeps one activity on a session for as long as it has work. The next `wake` starts it afresh."""

    def __init__(self) -> None:
        self._woken = False

    @workflow.signal
    def wake(self) -> None:
        self._woken = True

    @workflow.run
    async def run(self, session_id: str) -> None:
        while True:
            self._woken = False
            outcome = await workflow.execute_activity(
                DRIVE,
                session_id,
                result_type=str,
                start_to_close_timeout=timedelta(days=365),
                heartbeat_timeout=HEARTBEAT_TIMEOUT,
                retry_policy=_FOR_EVER,
            )
            if outcome == "waiting":
                await workflow.wait_condition(lambda: self._woken)
            elif outcome == "idle" and not self._woken:
                return
            if workflow.info().get_current_history_length() > 200:
                workflow.continue_as_new(session_id)


@workflow.defn(name=DELIVERY_WORKFLOW)
class DeliveryWorkflow:
    """One run of a schedule."""

    @workflow.run
    async def run(self, session_id: str, schedule_id: str) -> None:
        await workflow.execute_activity(
            DELIVER,
            args=[session_id, schedule_id],
            start_to_close_timeout=timedelta(seconds=30),
            retry_policy=_FOR_EVER,
        )
