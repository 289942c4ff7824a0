"""The commands that queue runs again: `retry` and `reprocess`."""

import json
import time
from collections import Counter
from collections.abc import Iterator, Sequence
from dataclasses import asdict
from typing import TYPE_CHECKING, Annotated

import typer

from funduswatch.cli.filters import with_filters
from funduswatch.cli.options import ConfigOption, RootOption, open_database, settings_from
from funduswatch.cli.printing import counted, print_table
from funduswatch.cli.progress import counting_bar
from funduswatch.core.errors import RefusedError, TransientError

if TYPE_CHECKING:
    from sqlalchemy import Connection

    from funduswatch.admin.comparison import Comparison
    from funduswatch.core.settings import Settings
    from funduswatch.store.database import Database
    from funduswatch.store.filters import RunFilter
    from funduswatch.store.registry import StoredModel

_CHUNK = 200
_POLL_SECONDS = 0.5
if TYPE_CHECKING:
    from funduswatch.store.filters import RunFilter


@with_filters(model_option="--from-model")
def reprocess(
    wanted: "RunFilter",
    model: Annotated[
        str, typer.Option(metavar="MODEL", help="The model to try: a name, name@version or a file.")
    ],
    publish: Annotated[
        bool, typer.Option("--publish", help="Put the results in the outbox, beside the old ones.")
    ] = False,
    limit: Annotated[
        int | None, typer.Option(min=1, metavar="N", help="Only the newest N matching images.")
    ] = None,
    wait: Annotated[bool, typer.Option(help="Wait for the results, and compare them.")] = True,
    cancel: Annotated[
        bool, typer.Option("--cancel", help="Take what has not started out of the queue.")
    ] = False,
    as_json: Annotated[bool, typer.Option("--json", help="Print the comparison as JSON.")] = False,
    config: ConfigOption = None,
    root: RootOption = None,
) -> None:
    """Run stored originals through another model, and compare. Run it again to resume."""
    from funduswatch.admin.site_models import find_or_add
    from funduswatch.store import reprocessing
    from funduswatch.store.history import operator

    settings, actor = settings_from(config, root), operator()
    with open_database(settings.state) as database:
        stored = find_or_add(database, model, actor)
        with database.read() as connection:
            arrivals = reprocessing.select_arrivals(connection, wanted, limit)
        each = _in_transactions(database, arrivals)
        if cancel:
            count = sum(reprocessing.cancel(db, key, stored.id, actor) for db, key in each)
            typer.echo(f"Took {counted(count, 'run')} out of the queue.")
            return
        plans = Counter(reprocessing.enqueue(db, key, stored, publish, actor) for db, key in each)
        typer.echo(
            f"Of {counted(len(arrivals), 'matching image')}: {plans['queued']:,} queued for "
            f"{stored.label}, {plans['already']:,} queued or done with it before, "
            f"{plans['no_original']:,} without a stored original.",
            err=as_json,
        )
        if wait:
            _work_or_wait(settings, database, stored)
            _report(database, arrivals, stored, as_json)


def _in_transactions(
    database: "Database", keys: Sequence[int]
) -> Iterator[tuple["Connection", int]]:
    """Short transactions with pauses between, so that the service can commit its captures."""
    for start in range(0, len(keys), _CHUNK):
        time.sleep(0.03 if start else 0)
        with database.write() as connection:
            yield from ((connection, key) for key in keys[start : start + _CHUNK])


def _work_or_wait(settings: "Settings", database: "Database", model: "StoredModel") -> None:
    """A running service does the work between its captures. Without one, this process does."""
    from funduswatch.core.logs import configure_logging
    from funduswatch.daemon import supervisor
    from funduswatch.store.layout import is_serving
    from funduswatch.store.reprocessing import count_unfinished

    progress = counting_bar()
    task = progress.add_task(model.label, total=None)
    left = total = 0
    counted_at = float("-inf")

    def count(at_once: bool = False) -> int:
        nonlocal left, total, counted_at
        if at_once or time.monotonic() - counted_at >= _POLL_SECONDS:
            with database.read() as connection:
                left = count_unfinished(connection, model.id)
            total, counted_at = max(total, left), time.monotonic()
            progress.update(task, total=total, completed=total - left)
        return left

    configure_logging("error", settings.log_format)
    try:
        with progress:
            while count(at_once=True):
                if is_serving(database.layout):
                    time.sleep(_POLL_SECONDS)
                elif not supervisor.serve(settings, once=True, on_tick=count):
                    raise KeyboardInterrupt
    except KeyboardInterrupt:
        raise TransientError(
            "Stopped waiting. The rest stays queued, and a running service carries on. "
            "Run the same command to resume, or add --cancel."
        ) from None


def _report(database: "Database", arrivals: list[int], model: "StoredModel", as_json: bool) -> None:
    from funduswatch.admin.comparison import compare
    from funduswatch.store import reprocessing

    statuses: Counter[str] = Counter()
    with database.read() as connection:
        by_label = compare(reprocessing.pairs(connection, arrivals, model, statuses))
    if as_json:
        against = {label: asdict(comparison) for label, comparison in by_label.items()}
        typer.echo(
            json.dumps({"model": model.label, "runs": statuses, "against": against}, indent=2)
        )
    else:
        for label, comparison in by_label.items():
            _print_comparison(database, model.label, label, comparison)
    if lacking := statuses["failed"] + statuses["rejected"]:
        raise TransientError(
            f"{counted(lacking, 'image')} got no result. "
            f"See `funduswatch audit --model {model.label} --status failed,rejected`."
        )


def _print_comparison(database: "Database", new: str, old: str, found: "Comparison") -> None:
    from funduswatch.store.stored_files import read_run_files

    typer.secho(f"\n{new} against {old}, on {counted(found.images, 'image')}", bold=True)
    if found.dice:
        figures = ", ".join(f"{name} {value:.3f}" for name, value in found.dice.items())
        typer.echo(f"Dice between the masks: {figures}")
    if count := found.images_with_other_version:
        typer.echo(
            f"Another version of the measurements: {counted(count, 'image')}, "
            "left out wherever the definition has changed"
        )
    typer.echo(f"Other quality flags: {counted(found.images_with_other_flags, 'image')}\n")
    print_table(
        [
            (
                name,
                f"{shift.before:.4g}",
                f"{shift.after:.4g}",
                f"{shift.change_percent:+.1f}%",
                f"{shift.change_percent_p5:+.1f}% to {shift.change_percent_p95:+.1f}%",
            )
            for name, shift in found.shifts.items()
        ],
        ["Median of", old, new, "Change", "In 90% of images"],
    )
    typer.echo()
    with database.read() as connection:
        files = {run.run_id: run for run in read_run_files(connection, [*dict(found.least_alike)])}
    private = database.layout.unpublished_result
    rows = [
        (key, f"{dice:.3f}", files[key].result_dir or private(key))
        for key, dice in found.least_alike
    ]
    print_table(rows, ["Least alike: run", "Dice", "New result"])


@with_filters()
def retry(
    wanted: "RunFilter",
    run_ids: Annotated[
        list[int] | None, typer.Argument(metavar="[RUN]...", help="Only the runs with these ids.")
    ] = None,
    config: ConfigOption = None,
    root: RootOption = None,
) -> None:
    """Take up failed images again. With --status or ids, rejected and skipped files too."""
    from dataclasses import replace

    from funduswatch.store import queue, transitions
    from funduswatch.store.filters import matching_ids
    from funduswatch.store.history import operator
    from funduswatch.store.layout import is_serving

    if not set(wanted.status) <= set(transitions.RETRIABLE):
        raise RefusedError("Only failed, rejected and skipped runs can be retried.")
    statuses = wanted.status or (transitions.RETRIABLE if run_ids else ("failed",))
    wanted = replace(wanted, status=statuses, run_ids=tuple(run_ids) if run_ids else None)
    with open_database(settings_from(config, root).state) as database:
        with database.read() as connection:
            found = list(matching_ids(connection, wanted))
        if unfit := sorted(set(run_ids or ()) - set(found)):
            raise RefusedError(f"There is no failed, rejected or skipped run {unfit[0]} to retry.")
        lost = []
        for run_id in found:
            with database.write() as connection:
                if not queue.retry(connection, database.layout, run_id, operator()):
                    lost.append(run_id)
        taken = len(found) - len(lost)
        typer.echo(f"Took up {counted(taken, 'run')} again." if found else "Nothing to retry.")
        if taken and not is_serving(database.layout):
            typer.echo("The service is not running. It will handle them when it starts.")
    if lost:
        raise RefusedError(
            f"{counted(len(lost), 'run')} cannot be retried, having no stored original and no "
            f"file in the incoming folder: {', '.join(map(str, lost[:20]))}."
        )
