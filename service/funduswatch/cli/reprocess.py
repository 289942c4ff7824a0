"""`funduswatch reprocess`."""

import json
import time
from collections import Counter
from collections.abc import Iterator, Sequence
from dataclasses import asdict
from typing import TYPE_CHECKING, Annotated

import typer

from funduswatch.cli.filters import with_filters
from funduswatch.cli.options import ConfigOption, RootOption
from funduswatch.cli.printing import counted, print_table
from funduswatch.errors import PassingError

if TYPE_CHECKING:
    from sqlalchemy import Connection

    from funduswatch.daemon.comparison import Comparison
    from funduswatch.settings import Settings
    from funduswatch.store.database import Database
    from funduswatch.store.filters import RunFilter
    from funduswatch.store.registry import StoredModel

_CHUNK = 200
_POLL_SECONDS = 0.5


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
    from funduswatch.daemon.site_models import find_or_add
    from funduswatch.settings import load_settings
    from funduswatch.store import reprocessing
    from funduswatch.store.database import Database
    from funduswatch.store.history import operator

    settings, actor = load_settings(config, root), operator()
    with Database(settings.state) as database:
        stored = find_or_add(database, model, actor)
        with database.read() as connection:
            arrivals = reprocessing.select_arrivals(connection, wanted, limit)
        each = _in_transactions(database, arrivals)
        if cancel:
            count = sum(reprocessing.cancel(db, key, stored.id, actor) for db, key in each)
            typer.echo(f"Took {counted(count, 'run')} out of the queue.")
            return
        plans = Counter(
            reprocessing.enqueue(db, key, stored.id, publish, actor) for db, key in each
        )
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
    from rich.console import Console
    from rich.progress import MofNCompleteColumn, Progress

    from funduswatch.daemon import supervisor
    from funduswatch.logs import configure_logging
    from funduswatch.store.instance import is_serving
    from funduswatch.store.reprocessing import count_unfinished

    console = Console(stderr=True)
    columns = (*Progress.get_default_columns(), MofNCompleteColumn())
    progress = Progress(*columns, console=console, transient=True, disable=not console.is_terminal)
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
        raise PassingError(
            "Stopped waiting. The rest stays queued, and a running service carries on. "
            "Run the same command to resume, or add --cancel."
        ) from None


def _report(database: "Database", arrivals: list[int], model: "StoredModel", as_json: bool) -> None:
    from funduswatch.daemon.comparison import compare
    from funduswatch.store import registry, reprocessing

    statuses: Counter[str] = Counter()
    with database.read() as connection:
        compared = compare(reprocessing.pairs(connection, arrivals, model.id, statuses))
        by_label = {registry.get_model(connection, key).label: c for key, c in compared.items()}
    if as_json:
        against = {label: asdict(comparison) for label, comparison in by_label.items()}
        typer.echo(
            json.dumps({"model": model.label, "runs": statuses, "against": against}, indent=2)
        )
    else:
        for label, comparison in by_label.items():
            _print_comparison(database, model.label, label, comparison)
    if lacking := statuses["failed"] + statuses["rejected"]:
        raise PassingError(
            f"{counted(lacking, 'image')} got no result. "
            f"See `funduswatch audit --model {model.label} --status failed,rejected`."
        )


def _print_comparison(database: "Database", new: str, old: str, found: "Comparison") -> None:
    from funduswatch.store.reprocessing import published_folder

    typer.secho(f"\n{new} against {old}, on {counted(found.images, 'image')}", bold=True)
    if found.dice:
        figures = ", ".join(f"{name} {value:.3f}" for name, value in found.dice.items())
        typer.echo(f"Dice between the masks: {figures}")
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
        rows = [
            (
                run_id,
                f"{dice:.3f}",
                published_folder(connection, run_id) or database.layout.unpublished_result(run_id),
            )
            for run_id, dice in found.least_alike
        ]
    print_table(rows, ["Least alike: run", "Dice", "New result"])
