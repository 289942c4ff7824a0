"""`funduswatch forget`."""

import re
import shlex
from datetime import datetime
from typing import TYPE_CHECKING, Annotated

import typer

from funduswatch.cli.options import ConfigOption, RootOption, open_database, settings_from
from funduswatch.cli.printing import counted, print_table, printable
from funduswatch.core.errors import RefusedError, TransientError

if TYPE_CHECKING:
    from funduswatch.admin.forget import Plan
    from funduswatch.core.settings import Settings
    from funduswatch.store.misfiled import Misfiled
    from funduswatch.store.stored_files import RunFiles


def forget(
    patient: Annotated[
        str | None, typer.Option(metavar="ID", help="Every file with exactly this patient id.")
    ] = None,
    issuer: Annotated[
        str | None,
        typer.Option(metavar="NAME", help="Whose id it is, if several have it. '' for no issuer."),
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
    ticket: Annotated[
        str | None, typer.Option(metavar="NUMBER", help="The request's number, for the history.")
    ] = None,
    confirm_gone: Annotated[
        bool, typer.Option("--confirm-gone", help="The results that cannot be found are deleted.")
    ] = False,
    trust_clock: Annotated[
        bool, typer.Option("--trust-clock", help="With --expired: count the clock's jumps too.")
    ] = False,
    yes: Annotated[bool, typer.Option("--yes", help="Do not ask.")] = False,
    config: ConfigOption = None,
    root: RootOption = None,
) -> None:
    """Erase a patient's or a file's images, results and names for good. Shows them first."""
    from funduswatch.admin import forget as erasing
    from funduswatch.admin.filters import source_filter
    from funduswatch.store.filters import RunFilter

    if sum([patient is not None, file is not None, run is not None, expired]) != 1:
        raise typer.BadParameter("give one of --patient, --file, --run and --expired")
    if (ticket is not None or confirm_gone) if expired else trust_clock:
        raise typer.BadParameter("--trust-clock is for --expired, and the others for a request")
    if issuer is not None and patient is None:
        raise typer.BadParameter("--issuer goes with --patient")
    settings = settings_from(config, root)
    if expired:
        _expire(settings, yes, trust_clock)
        return
    if file is not None:
        wanted = source_filter(file, settings.incoming)
    elif run is not None:
        wanted = RunFilter(run_ids=(run,))
    else:
        wanted = RunFilter(patient=patient, issuer=issuer)
    with open_database(settings.state) as database:
        try:
            plan = erasing.plan_forgetting(settings, database, wanted)
        except erasing.SeveralPatientsError as error:
            raise RefusedError(f"{error} Add one of these:\n{_choices(error.issuers)}") from None
        if ticket is not None:
            _check_ticket(ticket, plan)
        _show(plan, issuer)
        if not (plan.is_empty or yes):
            typer.confirm("Erase these for good?", abort=True)
        # Even with nothing to erase: an earlier run may have stopped short of its last step.
        erased, outcome = erasing.forget(settings, database, plan, ticket, confirm_gone)
    if plan.is_empty:
        raise RefusedError("Nothing matches exactly. Look for it with `funduswatch audit`.")
    if erased or plan.unrecorded:
        others = f" and {len(plan.unrecorded):,} that no record knew" if plan.unrecorded else ""
        typer.echo(f"Erased {counted(len(erased), 'run')}{others}.")
    if cleared := [each for each in plan.misfiled if each[0].arrival_id not in outcome.refused]:
        typer.echo(f"Took the patient out of {counted(len(cleared), 'corrected photograph')}.")
    if erased or plan.unrecorded or cleared:
        _show_what_remains(settings, plan, erased)
    _show_what_stays(settings, cleared, outcome.gone)
    problems = [
        printable(f"Run {run_id} still names the patient, so run this command again. {why}")
        for run_id, why in outcome.refused.items()
    ]
    if plan.not_found and not confirm_gone:
        paths = "".join(
            printable(f"  run {r.run_id}: {r.result_dir}") + "\n" for r in plan.not_found
        )
        problems.append(
            f"{counted(len(plan.not_found), 'result')} cannot be found in the outbox, so the "
            f"erasure is not complete:\n{paths}Their records are kept until you put them back, or "
            "make sure that they are deleted and add --confirm-gone."
        )
    if problems:
        raise RefusedError("\n".join(problems))


def _check_ticket(ticket: str, plan: "Plan") -> None:
    """The history keeps it for good, so it must be a reference and not a note."""
    if not re.fullmatch(r"(?=.*\d)[\w#./:-]{1,40}", ticket):
        raise typer.BadParameter("a ticket number has a digit, no spaces, and up to 40 characters")
    for patient_id in filter(None, {plan.patient_id, *(run.patient_id for run in plan.runs)}):
        if re.search(rf"(?i)(?<![^\W_]){re.escape(patient_id)}(?![^\W_])", ticket):
            raise typer.BadParameter(
                "the ticket number stays on record: leave the patient's id out"
            )


def _choices(issuers: set[str]) -> str:
    return "\n".join(
        printable(f"  --issuer {shlex.quote(issuer)}{'' if issuer else '  (no issuer)'}")
        for issuer in sorted(issuers)
    )


def _show(plan: "Plan", issuer: str | None) -> None:
    not_found = {run.run_id for run in plan.not_found}
    rows: list[tuple[object, ...]] = []
    for run in plan.runs:
        places = [stray.path for stray in plan.moved.get(run.run_id, ())]
        own = "NOT FOUND" if run.run_id in not_found else run.result_dir or run.notice_path
        rows.append((run.run_id, run.status, run.patient_id, run.source_path, own))
        rows += [("", "", "", "moved or copied to", place) for place in places]
    rows += [("", "no record", "", stray.source_path, stray.path) for stray in plan.unrecorded]
    if rows:
        print_table(rows, ("Run", "Status", "Patient", "File", "In the outbox"))
        originals = len({run.source_sha256 for run in plan.runs if run.original_kept})
        typer.echo(
            f"To erase: {counted(max(0, originals - plan.shared_originals), 'original')}, "
            f"{counted(sum(run.has_result for run in plan.runs), 'result')}, "
            f"and the names and measurements of {counted(len(plan.runs), 'run')}."
        )
    if plan.misfiled:
        typer.echo("Corrected to another patient. These stay, less what names this one:")
        firsts = [(each.arrival_id, run) for each, runs in plan.misfiled for run in runs[:1]]
        rows = [(run_id, run.patient_id, run.source_path) for run_id, run in firsts]
        print_table(rows, ("Run", "Patient now", "File"))
    if plan.shared_originals:
        typer.echo(f"Kept for other arrivals: {counted(plan.shared_originals, 'original')}.")
    if issuer is None and any(plan.issuers):
        typer.echo(printable(f"The id's issuer: {min(plan.issuers)}"))
    elif issuer is not None and (others := plan.issuers - {issuer}):
        typer.echo(f"Other patients with this id stay:\n{_choices(others)}")
    hint = " Look for this patient's with `funduswatch audit --name`." if plan.patient_id else ""
    count = plan.files_without_patient
    typer.echo(f"Files with no known patient: {count:,}.{hint if count else ''}")


def _show_what_remains(settings: "Settings", plan: "Plan", erased: list["RunFiles"]) -> None:
    from funduswatch.admin.forget import SourceFile, find_leftovers

    sources = SourceFile.of_runs(erased)
    sources += [SourceFile.of(stray.document) for stray in plan.unrecorded if stray.document]
    typer.echo("funduswatch does not delete these. Remove them yourself:")
    for path, is_proved in find_leftovers(settings, sources):
        doubt = "" if is_proved else "  (could not be read: check whose it is first)"
        typer.echo(printable(f"  {path}{doubt}"))
    typer.echo(f"  backups taken before now, in {settings.backup_folder} or elsewhere")


def _show_what_stays(
    settings: "Settings", cleared: list[tuple["Misfiled", list["RunFiles"]]], gone: list[int]
) -> None:
    """Another patient's photograph is not ours to delete, whoever its file names."""
    from funduswatch.admin.forget import SourceFile, find_leftovers
    from funduswatch.store.layout import Layout

    lines = []
    for photograph, runs in cleared:
        places = []
        if photograph.is_in_source:
            files = find_leftovers(settings, SourceFile.of_runs(runs))
            places += [f"the camera's file, {path}" for path, _ in files]
        if photograph.is_in_header and any(run.original_kept for run in runs):
            original = Layout(settings.state).original(str(runs[0].source_sha256))
            places.append(f"the DICOM header of the stored original, {original}")
        if any(run.run_id in gone for run in runs):
            places.append("its result, which is no longer in the outbox")
        lines += [printable(f"  run {photograph.arrival_id}: {place}") for place in places]
    if lines:
        typer.echo("These are another patient's, so they stay, and can still name this one:")
        typer.echo("\n".join(lines))
        typer.echo("To be rid of one, `forget --run` it and export it again for the right patient.")


def _expire(settings: "Settings", yes: bool, trust_clock: bool) -> None:
    from funduswatch.admin import retention
    from funduswatch.store import erasure
    from funduswatch.store.layout import Layout, maintenance

    before = retention.cut_offs(settings, datetime.now().astimezone())
    if not before:
        typer.echo("No retention period is set, so nothing expires.")
        if Layout(settings.state).has_database:
            # The review page leaves the last step of erasing a note to this nightly run.
            with open_database(settings.state) as database, maintenance(database.layout):
                erasure.scrub(database)
        return
    with open_database(settings.state) as database:
        expiry = retention.plan_expiry(settings, database, before, trust_clock)
        for part, run_ids in expiry.due.items():
            runs = counted(len(run_ids), "run")
            typer.echo(f"Expired {part}: {runs} from before {before[part]:%Y-%m-%d}")
        if any(expiry.due.values()) and not yes:
            typer.confirm("Erase these for good?", abort=True)
        stuck = retention.expire(settings, database, expiry)
    problems = []
    if stuck:
        # This goes to the system's log each night, so it gives run ids and no path.
        problems.append(
            f"The results of {counted(len(stuck), 'run')} could not be removed, and the rest were: "
            f"{', '.join(map(str, stuck[:20]))}. `funduswatch audit RUN` gives the folder. "
            "A link in the outbox is never followed: put the folder back, or check its permissions."
        )
    else:
        typer.echo("Erased." if any(expiry.due.values()) else "Nothing to erase.")
    if jump := expiry.jump:
        held = (
            f"Held back {counted(expiry.held_back, 'run')}: the clock went from "
            f"{jump.before:%Y-%m-%d} to {jump.after:%Y-%m-%d} with nothing recorded between, and "
            "that time is not counted. Check the clock. If it has really passed, add --trust-clock."
        )
        problems.append(held) if expiry.is_new_jump else typer.echo(held)
    if problems:
        raise TransientError("\n".join(problems))
