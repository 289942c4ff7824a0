"""Gets sign-ins and looks into the history, without making a reader wait for the write lock."""

import threading
import time
from collections import OrderedDict
from collections.abc import Callable
from datetime import datetime, timedelta

from funduswatch.core.errors import FunduswatchError
from funduswatch.core.logs import get_logger
from funduswatch.store.database import Database
from funduswatch.store.page_state import PageState

log = get_logger()

# Requests for one run belong to one visit until there is a pause this long.
VISIT_GAP = timedelta(minutes=10)
_LOCK_WAIT_SECONDS = 0.1
_RETRY_SECONDS = 0.5


class Recorder:
    """Each event is on the disk when its call returns, or the call raises StoreUnavailableError.

    It is in the history by then too, unless the records cannot be written. Then a thread tries
    until they can, and what is left at a stop goes in at the next start.
    """

    def __init__(self, database: Database, state: PageState, now: Callable[[], datetime]) -> None:
        self._database, self._state, self._now = database, state, now
        self._lock = threading.RLock()
        self._is_retrying = False
        self._last_seen: OrderedDict[tuple[str, int], datetime] = OrderedDict()
        self._flush()

    def record(self, kind: str, actor: str, run_id: int | None = None) -> None:
        with self._lock:
            self._state.add_event(kind, actor, run_id)
            self._flush()

    def look(self, actor: str, visitor: str, run_id: int) -> None:
        """Record a look at a run, unless it continues a visit. `visitor` tells sign-ins apart."""
        with self._lock:
            now, seen = self._now(), self._last_seen
            while seen and abs(now - next(iter(seen.values()))) > VISIT_GAP:
                seen.popitem(last=False)
            if (visitor, run_id) not in seen:
                self.record("viewed", actor, run_id)
            seen[visitor, run_id] = now
            seen.move_to_end((visitor, run_id))

    def _flush(self) -> None:
        if not self._is_retrying and (error := self._move()):
            log.warning("events wait for the history", why=str(error))
            self._is_retrying = True
            threading.Thread(target=self._retry, daemon=True).start()

    def _retry(self) -> None:
        while True:
            time.sleep(_RETRY_SECONDS)
            with self._lock:
                if not self._move():
                    self._is_retrying = False
                    log.info("the waiting events are in the history")
                    return

    def _move(self) -> FunduswatchError | None:
        try:
            self._state.move_events(self._database, _LOCK_WAIT_SECONDS)
        except FunduswatchError as error:
            return error
        return None
