"""The commands that change whose photograph it is: `correct` and `reidentify`."""

from typing import TYPE_CHECKING, Annotated

import typer

from funduswatch.cli.filters import with_filters
from funduswatch.cli.options import ConfigOption, RootOption, open_database, settings_from
from funduswatch.cli.printing import counted, print_table
from funduswatch.core.errors import RefusedError, TransientError

if TYPE_CHECKING:
    from funduswatch.core.settings import Settings
    from funduswatch.pipeline.identity import Identity
    from funduswatch.store.database import Database
    from funduswatch.store.filters import RunFilter

_LISTED = 40
_NOUNS = {"patient_id": "patient", "patient_issuer": "issuer", "eye": "eye", "taken_at": "date"}


def correct(
    run_ids: Annotated[
        list[int], typer.Argument(metavar="RUN...", help="A run of each photograph to correct.")
    ],
    reason: Annotated[str, typer.Option(metavar="TEXT", help="Why, for the history.")],
    patient: Annotated[str | None, typer.Option(metavar="ID", help="The right patient.")] = None,
    issuer: Annotated[
        str | None, typer.Option(metavar="NAME", help="Who gave out the patient's id.")
    ] = None,
    eye: Annotated[str | None, typer.Option(metavar="L|R", help="The right side.")] = None,
    taken_at: Annotated[
        str | None, typer.Option(metavar="DATE", help="Such as 2026-03-31 or 2026-03-31T14:05.")
    ] = None,
    config: ConfigOption = None,
    root: RootOption = None,
) -> None:
    """Correct a photograph's patient, eye or date. An empty value makes it unknown."""
    from funduswatch.pipeline.identity import parse_changes
    from funduswatch.store import corrections, results
    from funduswatch.store.history import operator

    if not (changes := parse_changes(patient, issuer, eye, taken_at)):
        raise typer.BadParameter("give --patient, --issuer, --eye or --taken-at")
    settings, rows = settings_from(config, root), []
    with open_database(settings.state) as database:
        with database.write() as connection:
            arrivals = {corrections.arrival_of(connection, run_id): run_id for run_id in run_ids}
            for arrival_id, run_id in arrivals.items():
                before = results.read_identity(connection, run_id)
                try:
                    corrections.correct(connection, arrival_id, changes, operator(), reason)
                except RefusedError as error:
                    raise RefusedError(f"Run {run_id}: {error} No run was corrected.") from None
                rows.append((run_id, _change(before, results.read_identity(connection, run_id))))
        print_table(rows, ["Run", "Corrected"])
        _amend(settings, database)


@with_filters()
def reidentify(
    wanted: "RunFilter",
    yes: Annotated[bool, typer.Option("--yes", help="Do not ask.")] = False,
    config: ConfigOption = None,
    root: RootOption = None,
) -> None:
    """Read patients, eyes and dates from the paths again, after a pattern has been mended."""
    from funduswatch.admin.identities import find_changes, reread
    from funduswatch.pipeline.naming import PathRules
    from funduswatch.store import corrections
    from funduswatch.store.history import operator

    settings = settings_from(config, root)
    rules, left_out = PathRules.from_settings(settings), []
    with open_database(settings.state) as database:
        if not (found := list(find_changes(database, rules, wanted))):
            typer.echo("The settings give every matching photograph the identity that it has.")
            return
        rows = [
            (f.arrival_id, f.source_path, _change(f.recorded, f.found)) for f in found[:_LISTED]
        ]
        print_table(rows, ["Run", "File", "Would change"])
        if len(found) > _LISTED:
            typer.echo(f"... and {len(found) - _LISTED:,} more.")
        if not yes:
            typer.confirm(f"Change {counted(len(found), 'photograph')}?", abort=True)
        why = "Read again from the path, with new settings."
        for each in found:
            try:
                with database.write() as connection:
                    if now := reread(connection, rules, each.arrival_id):
                        corrections.restate(connection, now.arrival_id, now.found, operator(), why)
            except RefusedError as error:
                left_out.append(f"Run {each.arrival_id}: {error}")
        typer.echo(f"Changed {counted(len(found) - len(left_out), 'photograph')}.")
        _amend(settings, database)
    if left_out:
        raise RefusedError("\n".join([f"{len(left_out):,} left out.", *left_out[:_LISTED]]))


def _change(before: "Identity", after: "Identity") -> str:
    changed = (
        f"{_NOUNS[key]} {getattr(before, key) or 'unknown'} to {getattr(after, key) or 'unknown'}"
        for key in before.differences(after)
    )
    return ", ".join(changed) or f"eye {after.eye} confirmed"


def _amend(settings: "Settings", database: "Database") -> None:
    from funduswatch.admin.amendments import amend_results
    from funduswatch.admin.folders import staff_group_id
    from funduswatch.store.layout import maintenance

    try:
        with maintenance(database.layout):
            gone = amend_results(settings, database, staff_group_id(settings))
    except TransientError as error:
        raise TransientError(
            f"The records are corrected, but the outbox is not yet. {error} "
            "The service does the rest as soon as it can."
        ) from None
    if gone:
        typer.echo(
            f"No longer in the outbox, so correct it where it went: run "
            f"{', '.join(map(str, gone[:_LISTED]))}{' and more' if len(gone) > _LISTED else ''}."
        )
    typer.echo("The outbox agrees with the records. Copies that were taken from it do not.")
