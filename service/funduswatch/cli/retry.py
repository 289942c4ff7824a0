"""`funduswatch retry`."""

from typing import TYPE_CHECKING, Annotated

import typer

from funduswatch.cli.filters import with_filters
from funduswatch.cli.options import ConfigOption, RootOption
from funduswatch.cli.printing import counted
from funduswatch.errors import RefusedError

if TYPE_CHECKING:
    from funduswatch.store.filters import RunFilter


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

    from funduswatch.settings import load_settings
    from funduswatch.store import retrying
    from funduswatch.store.database import Database
    from funduswatch.store.filters import matching_ids
    from funduswatch.store.history import operator
    from funduswatch.store.instance import is_serving

    if not set(wanted.status) <= set(retrying.RETRIABLE):
        raise RefusedError("Only failed, rejected and skipped runs can be retried.")
    statuses = wanted.status or (retrying.RETRIABLE if run_ids else ("failed",))
    wanted = replace(wanted, status=statuses, run_ids=tuple(run_ids) if run_ids else None)
    with Database(load_settings(config, root).state) as database:
        with database.read() as connection:
            found = list(matching_ids(connection, wanted))
        if unfit := sorted(set(run_ids or ()) - set(found)):
            raise RefusedError(f"There is no failed, rejected or skipped run {unfit[0]} to retry.")
        lost = []
        for run_id in found:
            with database.write() as connection:
                if not retrying.retry(connection, database.layout, run_id, operator()):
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
