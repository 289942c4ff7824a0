"""The service's work on results that it has already published."""

from funduswatch.admin.amendments import amend_results
from funduswatch.admin.identities import date_old_runs
from funduswatch.context import Context
from funduswatch.core.errors import TransientError
from funduswatch.delivery.publisher import Publisher
from funduswatch.store import corrections
from funduswatch.store.layout import maintenance
from funduswatch.store.site import UNDATED_RUNS, read_value

_IDLE_SECONDS = 0.5
# Between two batches, so that captures get their turn at the database.
_PAUSE_SECONDS = 0.02
_AFTER_FAULT_SECONDS = 30.0
_BATCH_RUNS = 500


class Upkeep:
    """Rewrites the folders of corrected results, and dates an earlier release's photographs."""

    name = "upkeep"

    def __init__(self, context: Context, publisher: Publisher, group_id: int | None) -> None:
        self._context, self._publisher, self._group_id = context, publisher, group_id
        self._amend_at = 0.0

    def step(self) -> None:
        """Do a batch of each, or wait a moment."""
        context = self._context
        is_busy = date_old_runs(context.database, context.rules)
        if not self._is_outdated():
            context.health.clear("corrections")
        elif self._publisher.is_open and context.clock() >= self._amend_at:
            self._amend()
        context.stopping.wait(_PAUSE_SECONDS if is_busy or context.once else _IDLE_SECONDS)

    def is_finished(self) -> bool:
        """Whether nothing is left to do."""
        with self._context.database.read() as connection:
            undated = read_value(connection, UNDATED_RUNS)
        return not undated and not self._is_outdated()

    def _is_outdated(self) -> bool:
        with self._context.database.read() as connection:
            return bool(corrections.outdated_ids(connection, 1))

    def _amend(self) -> None:
        context = self._context
        try:
            with maintenance(context.database.layout):
                amend_results(context.settings, context.database, self._group_id, _BATCH_RUNS)
        except TransientError as error:
            context.health.report("corrections", error)
            self._amend_at = context.clock() + _AFTER_FAULT_SECONDS
