"""`funduswatch forget`."""

from datetime import datetime
from typing import TYPE_CHECKING, Annotated

import typer

from funduswatch.cli.options import ConfigOption, RootOption
from funduswatch.cli.printing import counted, print_table, printable
from funduswatch.errors import RefusedError

if TYPE_CHECKING:
    from funduswatch.operations.forget import Plan
    from funduswatch.settings import Settings


def forget(
    patient: Annotated[
        str | None, typer.Option(metavar="ID", help="Every file with exactly this patient id.")
    ] = None,
    file: Annotated[
        str | None,
        typer.Option(metavar="PATH", help="Every arrival at this path below the incoming folder."),
    ] = None,
    run: Annotated[
        int | None, typer.Option(min=1, metavar="ID", help="The arrival of this run.")
    ] = None,
    expired: Annotated[
        bool, typer.Option("--expired", help="Whatever has outlived the retention periods.")
    ] = False,
    yes: Annotated[bool, typer.Option("--yes", help="Do not ask.")] = False,
    config: ConfigOption = None,
    root: RootOption = None,
) -> None:
    """Erase a patient's or a file's images, results and names for good. Shows them first."""
    from funduswatch.operations import forget as erasing
    from funduswatch.operations.questions import source_filter
    from funduswatch.settings import load_settings
    from funduswatch.store.database import Database
    from funduswatch.store.filters import RunFilter, matching_ids

    if sum([patient is not None, file is not None, run is not None, expired]) != 1:
        raise typer.BadParameter("give one of --patient, --file, --run and --expired")
    settings = load_settings(config, root)
    if expired:
        _expire(settings, yes)
        return
    if file is not None:
        wanted = source_filter(file, settings.incoming)
    else:
        wanted = RunFilter(patient=patient) if run is None else RunFilter(run_ids=(run,))
    with Database(settings.state) as database:
        with database.read() as connection:
            run_ids = list(matching_ids(connection, wanted))
        plan = erasing.plan_forgetting(database, run_ids)
        _show(plan, by_patient=patient is not None)
        if plan.runs and not yes:
            typer.confirm("Erase these for good?", abort=True)
        # Even with nothing to erase: an earlier run may have stopped short of its last step.
        erasing.forget(settings, database, plan)
    if not plan.runs:
        raise RefusedError("Nothing matches exactly. Look for it with `funduswatch audit`.")
    typer.echo(f"Erased {counted(len(plan.runs), 'run')}.")
    _show_what_remains(settings, plan)


def _show(plan: "Plan", by_patient: bool) -> None:
    if plan.runs:
        rows = [
            (run.run_id, run.status, run.source_path, run.result_dir or run.notice_path)
            for run in plan.runs
        ]
        print_table(rows, ("Run", "Status", "File", "In the outbox"))
        originals = len({run.source_sha256 for run in plan.runs if run.original_kept})
        typer.echo(
            f"To erase: {counted(max(0, originals - plan.shared_originals), 'original')}, "
            f"{counted(sum(run.has_result for run in plan.runs), 'result')}, "
            f"and the names and measurements of {counted(len(plan.runs), 'run')}."
        )
    if plan.shared_originals:
        typer.echo(f"Kept for other arrivals: {counted(plan.shared_originals, 'original')}.")
    hint = " Look for this patient's with `funduswatch audit --name`." if by_patient else ""
    count = plan.files_without_patient
    typer.echo(f"Files with no known patient: {count:,}.{hint if count else ''}")


def _show_what_remains(settings: "Settings", plan: "Plan") -> None:
    typer.echo("funduswatch does not delete these. Remove any that still exist yourself:")
    folders = filter(None, (settings.incoming, settings.processed))
    sources = sorted({run.source_path for run in plan.runs if run.source_path})
    for folder in folders:
        for source in sources:
            typer.echo(printable(f"  {folder / source}"))
    typer.echo(f"  backups taken before now, in {settings.backup_folder} or elsewhere")


def _expire(settings: "Settings", yes: bool) -> None:
    from funduswatch.operations import forget as erasing
    from funduswatch.store.database import Database

    before = erasing.cut_offs(settings, datetime.now().astimezone())
    if not before:
        typer.echo("No retention period is set, so nothing expires.")
        return
    with Database(settings.state) as database:
        counts = erasing.count_expired(database, before)
        for part, count in counts.items():
            typer.echo(
                f"Expired {part}: {counted(count, 'run')} from before {before[part]:%Y-%m-%d}"
            )
        if any(counts.values()) and not yes:
            typer.confirm("Erase these for good?", abort=True)
        erasing.expire(settings, database, before)
    typer.echo("Erased." if any(counts.values()) else "Nothing to erase.")
