"""Matches what was moved, copied or left in the outbox with the runs that the records know."""

from collections import defaultdict
from pathlib import Path

from funduswatch.outbox.survey import Stray, find_strays
from funduswatch.store import holdings
from funduswatch.store.database import Database
from funduswatch.store.schema import UNFINISHED


class Strays:
    """One walk of the outbox.

    `of_run` has the results and notices of known runs by run id. `unknown` has the rest, among
    them any of a run that has been forgotten.
    """

    def __init__(self, outbox: Path, database: Database, unfinished_too: bool = False) -> None:
        """With `unfinished_too`, a result counts as unknown until its run is recorded as done."""
        with database.read() as connection:
            # Hashes take a fraction of the paths' memory.
            recorded = set(map(hash, holdings.outbox_paths(connection, not unfinished_too)))
        found = list(find_strays(outbox, lambda path: hash(path) in recorded))
        # Read after the walk, since the service may have published more meanwhile.
        with database.read() as connection:
            run_ids = [stray.run_id for stray in found if stray.run_id]
            runs = {run.run_id: run for run in holdings.read_holdings(connection, run_ids)}
        self.of_run: dict[int, list[Stray]] = defaultdict(list)
        self.unknown: list[Stray] = []
        for stray in found:
            run = runs.get(stray.run_id or 0)
            is_unfinished = unfinished_too and run is not None and run.status in UNFINISHED
            if run is None or is_unfinished or not _is_of(stray, run):
                self.unknown.append(stray)
            elif stray.path not in (run.result_dir, run.notice_path):
                self.of_run[run.run_id].append(stray)

    def moved_result(self, run_id: int) -> Stray | None:
        """A result folder of this run that is not at its recorded path."""
        return next((stray for stray in self.of_run.get(run_id, ()) if stray.document), None)


def _is_of(stray: Stray, run: holdings.Holding) -> bool:
    """The id alone is not enough: the stray may be another site's, or the run forgotten."""
    if stray.document and stray.document["source"]["sha256"] != run.source_sha256:
        return False
    return stray.source_path == run.source_path
