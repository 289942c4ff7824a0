"""Compares each photograph with its patient's others, and keeps the flag `not_same_eye` true.

A photograph's turn reads its patient's records, compares with no transaction open, and then writes
its pairs, the flags and its leaving the queue in one. So a crash costs one turn and no more.
"""

import threading
from collections.abc import Callable
from dataclasses import dataclass, field
from typing import Any

from sqlalchemy import Connection

from funduswatch.admin.site_models import SiteModels
from funduswatch.context import Context
from funduswatch.core.errors import ModelError, TransientError
from funduswatch.core.logs import describe_exception, get_logger, name_exception
from funduswatch.daemon import misfiling
from funduswatch.measures.flags import Flag
from funduswatch.pipeline.metadata import Options, Result
from funduswatch.store import comparisons, originals, photographs, results
from funduswatch.store.comparisons import Pair, Photograph, Verdicts
from funduswatch.store.history import record_event
from funduswatch.workers.comparing import MapComparer
from funduswatch.workers.protocol import JobFailedError, Workers

log = get_logger()

MOST_PHOTOGRAPHS = 1000
"""An id with more is a placeholder rather than a patient, and its photographs are not compared."""

NO_MAP = "One of the photographs has no vessel map, and none could be made from its original."
UNREADABLE = "The vessel map of one of the photographs cannot be read."
FAILED = "The comparison failed. See the service's log."

_IDLE_SECONDS = 0.5
# While results are being made, what nobody waits for gets this part of the time.
_BACKLOG_SHARE = 0.05
_FAILED_TURNS_TO_REPORT = 3
_FAILING = "comparisons"


@dataclass(repr=False)
class _Turn:
    """A patient's records as they were when a photograph's turn began, and what it has added."""

    arrival_id: int
    photographs: dict[int, Photograph]
    stored: Verdicts
    details: dict[Pair, dict[str, Any]] = field(default_factory=dict)
    maps: dict[int, bytes | None] = field(default_factory=dict)
    made_maps: dict[int, bytes] = field(default_factory=dict)
    faults: list[str] = field(default_factory=list)

    @property
    def verdicts(self) -> Verdicts:
        return self.stored | {pair: detail["same_eye"] for pair, detail in self.details.items()}


class Comparer:
    """Works the queue for comparisons. `is_busy` says whether results are being made."""

    name = "comparing"

    def __init__(
        self, context: Context, workers: Workers, models: SiteModels, is_busy: Callable[[], bool]
    ) -> None:
        self._context = context
        self._database = context.database
        self._workers = workers
        self._models = models
        self._is_busy = is_busy
        self._maps = MapComparer(context.settings.worker_memory_mb)
        self._woken = threading.Event()
        self._backlog_at = 0.0
        self._failed_turns = 0

    def wake(self) -> None:
        """Have it look at the queue at once."""
        self._woken.set()

    def close(self) -> None:
        """Cut the present turn short. It is taken again at the next start."""
        self._maps.close()
        self.wake()

    def is_finished(self) -> bool:
        """Whether the queue is empty."""
        with self._database.read() as connection:
            return comparisons.next_queued(connection) is None

    def step(self) -> None:
        """Give the next photograph its turn, or wait to be woken."""
        clock = self._context.clock
        self._woken.clear()
        with self._database.read() as connection:
            arrival_id, is_urgent = comparisons.next_queued(connection) or (None, False)
        if arrival_id is None or (not is_urgent and self._is_busy() and clock() < self._backlog_at):
            self._woken.wait(_IDLE_SECONDS)
            return
        if not self._context.once:
            # Even with nothing to compare, so that the next shot need not wait for the process.
            self._maps.warm()
        started = clock()
        self._take_turn(arrival_id)
        if not is_urgent:
            self._backlog_at = started + (clock() - started) / _BACKLOG_SHARE

    def _take_turn(self, arrival_id: int) -> None:
        """A fault that is not the photograph's own is raised, and leaves it in the queue."""
        try:
            with self._database.read() as connection:
                turn = _begin_turn(connection, arrival_id)
            self._compare_all(turn)
            misfiled = misfiling.misfiled(turn.photographs, turn.verdicts)
            with self._database.write() as connection:
                _end_turn(connection, turn, misfiled)
        except (TransientError, ModelError):
            raise
        except Exception as error:
            log.error("comparison failed", run_id=arrival_id, trace=describe_exception(error))
            with self._database.write() as connection:
                _leave_queue(connection, arrival_id, [name_exception(error)])
            self._note_outcome(has_failed=True)
        else:
            if turn.details:
                self._note_outcome(all(d["reason"] == FAILED for d in turn.details.values()))

    def _note_outcome(self, has_failed: bool) -> None:
        self._failed_turns = self._failed_turns + 1 if has_failed else 0
        if self._failed_turns >= _FAILED_TURNS_TO_REPORT:
            problem = "Comparisons keep failing, so misfiled photographs go unflagged. See the log."
            self._context.health.report(_FAILING, problem)
        else:
            self._context.health.clear(_FAILING)

    def _compare_all(self, turn: _Turn) -> None:
        if (subject := turn.photographs.get(turn.arrival_id)) is None:
            for fault in turn.faults:
                log.warning("not compared", run_id=turn.arrival_id, reason=fault)
            return
        for pair in misfiling.neighbours(subject, turn.photographs):
            if pair not in turn.stored:
                turn.details[pair] = self._compare(turn, pair)
        while len(turn.details) < misfiling.MOST_PAIRS and (
            question := misfiling.open_question(turn.photographs, turn.verdicts)
        ):
            turn.details[question] = self._compare(turn, question)

    def _compare(self, turn: _Turn, pair: Pair) -> dict[str, Any]:
        """The pair's detail. Whatever goes wrong with it makes it "cannot tell"."""
        first = self._map(turn, pair[0])
        second = first and self._map(turn, pair[1])
        if not (first and second):
            return _cannot_tell(NO_MAP)
        for _ in range(2):
            try:
                if detail := self._maps.compare(first, second):
                    return detail
            except JobFailedError as error:
                log.warning("comparison failed", runs=pair, detail=error.detail, trace=error.trace)
                fault = error.reason.value
            else:
                log.warning("vessel map cannot be read", runs=pair)
                turn.faults.append("unreadable_map")
                return _cannot_tell(UNREADABLE)
        turn.faults.append(fault)
        return _cannot_tell(FAILED)

    def _map(self, turn: _Turn, arrival_id: int) -> bytes | None:
        """The kept map or, if it is missing or altered, a new one."""
        if arrival_id not in turn.maps:
            photograph = turn.photographs[arrival_id]
            with self._database.read() as connection:
                kept = photographs.read_map(connection, arrival_id)
            if not kept and photograph.map_sha256:
                log.warning("vessel map is missing or altered", run_id=arrival_id)
                turn.faults.append("altered_map")
            if not kept and photograph.has_original and (made := self._make_map(photograph)):
                turn.made_maps[arrival_id] = made
            turn.maps[arrival_id] = kept or turn.made_maps.get(arrival_id)
        return turn.maps[arrival_id]

    def _make_map(self, photograph: Photograph) -> bytes | None:
        """Analyse an original with today's models, and keep nothing of that but the map.

        It takes its result's own settings, so that the map lies on that result's pictures.
        """
        sha256, outcome = photograph.source_sha256, None
        with self._database.read() as connection:
            document = results.read_document(connection, photograph.run_id)
        try:
            data = originals.read_verified(self._database.layout.original(sha256), sha256)
            if data and document:
                options = Options(**document["settings"])
                outcome = self._workers.submit(data, self._models.choose(), options).result()
        except (JobFailedError, OSError) as error:
            log.warning("analysis failed", run_id=photograph.run_id, error=name_exception(error))
        if isinstance(outcome, Result):
            return outcome.vessel_map
        log.warning("no vessel map could be made", run_id=photograph.arrival_id)
        return None


def _cannot_tell(reason: str) -> dict[str, Any]:
    return {"same_eye": None, "reason": reason}


def _begin_turn(connection: Connection, arrival_id: int) -> _Turn:
    found = comparisons.patients_photographs(connection, arrival_id, MOST_PHOTOGRAPHS + 1)
    if len(found) > MOST_PHOTOGRAPHS:
        return _Turn(arrival_id, {}, {}, faults=["too_many_photographs"])
    return _Turn(arrival_id, found, comparisons.read_verdicts(connection, found))


def _end_turn(connection: Connection, turn: _Turn, misfiled: set[int]) -> None:
    """Write nothing if a photograph was corrected, reprocessed or forgotten meanwhile."""
    now = _begin_turn(connection, turn.arrival_id)
    is_same_patient = (turn.arrival_id in now.photographs) == (turn.arrival_id in turn.photographs)
    if not (
        is_same_patient
        and turn.photographs.items() <= now.photographs.items()
        and turn.stored == now.stored
    ):
        return
    _leave_queue(connection, turn.arrival_id, turn.faults)
    for arrival_id, data in turn.made_maps.items():
        photographs.keep_map(connection, arrival_id, data)
    comparisons.add_comparisons(connection, turn.details)
    for arrival_id, photograph in now.photographs.items():
        # One that is still queued may lack pairs. Its own turn will come.
        is_judged = arrival_id == turn.arrival_id or not photograph.is_queued
        if is_judged and photograph.is_flagged != (arrival_id in misfiled):
            photographs.set_flag(connection, arrival_id, Flag.NOT_SAME_EYE, arrival_id in misfiled)


def _leave_queue(connection: Connection, arrival_id: int, faults: list[str]) -> None:
    comparisons.dequeue(connection, arrival_id)
    for fault in dict.fromkeys(faults):
        record_event(connection, "comparison_failed", run_id=arrival_id, detail=fault)
