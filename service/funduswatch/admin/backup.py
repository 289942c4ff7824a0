"""Copies of the whole state. Each is a complete state folder; unchanged files are hard links."""

import hashlib
import os
import re
import shutil
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager, suppress
from dataclasses import dataclass, replace
from datetime import UTC, datetime
from pathlib import Path

from funduswatch.admin.adoption import adopt_newer_results
from funduswatch.admin.files import fault_of
from funduswatch.admin.folders import check_backup_folder, check_present
from funduswatch.core.durable import opened, sync_folder, write_synced
from funduswatch.core.errors import FunduswatchError, RefusedError, TransientError
from funduswatch.core.logs import name_exception
from funduswatch.core.settings import Settings
from funduswatch.store import stored_files, transitions
from funduswatch.store.accounts import key_files
from funduswatch.store.database import Database, DatabaseLostError
from funduswatch.store.history import operator, record_changes, record_event, site_event
from funduswatch.store.integrity import find_damage, find_tampering
from funduswatch.store.known_folders import forget_places
from funduswatch.store.layout import Layout, maintenance, sole_instance
from funduswatch.store.originals import read_verified
from funduswatch.store.upgrade import copy_database

_PARTIAL = ".partial"


@dataclass(frozen=True)
class CopyReport:
    """What a backup or a restore has made."""

    folder: Path
    files: int
    lost: list[Path]
    """Files that the records know, but that were missing or altered and so are not in the copy."""
    tampering: list[str]
    """Signs that the records were altered. They do not keep a copy from being used."""
    adopted: int | None = 0
    """For a restore: newer results that were recorded. None if the outbox did not answer."""


def back_up(settings: Settings, folder: Path, keep: int | None) -> CopyReport:
    """Add a backup to `folder`. Once it is known to restore, remove all but the latest `keep`."""
    check_backup_folder(settings, folder)
    with Database(settings.state) as live, maintenance(live.layout):
        try:
            with live.write() as connection:
                record_changes(connection, settings, operator(), ["backup_folder", "backups_kept"])
                last_good = site_event(connection, "backup")
            check_present(folder)
            copy = _add_backup(live, folder)
        except (FunduswatchError, OSError) as error:
            # The database may be too damaged, or its disk too full, to say even this.
            with suppress(FunduswatchError):
                _record(live, "backup_failed", name_exception(error))
            raise
        if copy.tampering:
            _record(live, "backup_failed", f"{copy.folder.name} holds altered records")
        else:
            without = f", without {len(copy.lost)} lost files" if copy.lost else ""
            _record(live, "backup", copy.folder.name + without)
        # No earlier backup has a lost file, or this one would have it too. But only the last
        # good one has the records as they were before they were altered.
        spared = last_good.detail.split(",")[0] if copy.tampering and last_good else None
        earlier = [each for each in _backups_in(folder, live.site_tag) if each != copy.folder]
        for old in earlier[: max(0, len(earlier) + 1 - keep)] if keep else ():
            if old.name != spared:
                shutil.rmtree(old.rename(old.with_name(old.name + _PARTIAL)))
    return copy


def restore(settings: Settings, backup: Path) -> CopyReport:
    """Fill a state folder that has no database. The database comes last, so a rerun is safe."""
    source, target = Layout(backup), Layout(settings.state)
    if not source.database.exists() or backup.name.endswith(_PARTIAL):
        raise RefusedError(f"{backup} is not a backup. Name one of the funduswatch-* folders.")
    if target.has_database:
        raise RefusedError(f"{target.state} already has a database. Move that folder away first.")
    with sole_instance(target):
        # A copy, since the backup may be read-only or from an earlier release.
        work = Layout(target.backups / "under-way")
        shutil.rmtree(work.state, ignore_errors=True)
        target.make_folder(work.state)
        shutil.copyfile(source.database, work.database)
        damaged = "The backup's database is damaged ({}). Use another."
        with _checked(work, damaged) as (records, tampering):
            files, lost = 0, []
            for path, sha256 in _recorded_files(records):
                if _copy_file(backup / path, sha256, target, path):
                    files += 1
                else:
                    lost.append(backup / path)
            adopted = adopt_newer_results(settings, records, target)
            with records.write() as connection:
                forget_places(connection)
                record_event(connection, "restored", actor=operator(), detail=backup.name)
        # A log left by the lost database would be replayed into this one.
        for stale in target.state.glob(f"{target.database.name}-*"):
            stale.unlink()
        copy_database(work.database, target.database, target, 0o640)
        shutil.rmtree(work.state)
        Database(target.state).close()  # Leaves the files that an auditor needs beside it.
    return CopyReport(target.state, files, lost, tampering, adopted)


@contextmanager
def _checked(copy: Layout, damaged: str) -> Iterator[tuple[Database, list[str]]]:
    """Open a copy of the database after the one check that `backup` and `restore` share.

    Yields it with any signs of tampering. `damaged` is the refusal, with {} for the fault.
    """
    with ExitStack() as opened_copy:
        try:
            records = opened_copy.enter_context(Database(copy.state))
            with records.read() as connection:
                fault = next(find_damage(connection), None)
                tampering = [] if fault else list(find_tampering(connection))
        except DatabaseLostError:
            fault = "it cannot be read"
        if fault:
            raise DatabaseLostError(damaged.format(" ".join(fault.split())))
        yield records, tampering


def _record(live: Database, kind: str, detail: str) -> None:
    with live.write() as connection:
        record_event(connection, kind, actor=operator(), detail=detail)


def _add_backup(live: Database, folder: Path) -> CopyReport:
    # Sites that share a backup folder must not remove each other's backups.
    site = live.site_tag
    folder.mkdir(0o700, parents=True, exist_ok=True)
    for abandoned in folder.glob(f"funduswatch-*-{site}{_PARTIAL}"):
        shutil.rmtree(abandoned)
    earlier = _backups_in(folder, site)
    name = f"funduswatch-{datetime.now(UTC):%Y%m%dT%H%M%S.%f}Z-{site}"
    target = Layout(folder / f"{name}{_PARTIAL}")
    target.state.mkdir(0o700)
    live.layout.hand_over(target.state)
    try:
        copy = _copy_state(live, target, earlier[::-1])
    except BaseException:
        shutil.rmtree(target.state, ignore_errors=True)
        raise
    target.state.rename(folder / name)
    sync_folder(folder)
    return replace(copy, folder=folder / name)


def _backups_in(folder: Path, site: str) -> list[Path]:
    ours = re.compile(rf"funduswatch-\d{{8}}T[\d.]+Z-{site}")
    return sorted(path for path in folder.iterdir() if ours.fullmatch(path.name))


def _copy_state(live: Database, target: Layout, earlier: list[Path]) -> CopyReport:
    """`earlier` are the site's other backups, newest first. Any of them can supply a lost file."""
    # SQLite works on the copy beside the live database: the backup folder may be a network share.
    work = Layout(live.layout.backups / "under-way")
    shutil.rmtree(work.state, ignore_errors=True)
    damaged = (
        "The database is damaged ({}), so no backup was made and none was removed. "
        "Stop the service, and restore the latest backup."
    )
    try:
        copy_database(live.layout.database, work.database, live.layout)
        files, lost = 0, []
        with _checked(work, damaged) as (records, tampering):
            for path, sha256 in _recorded_files(records):
                source = live.layout.state / path
                if (earlier and _link(earlier[0] / path, sha256, target, path)) or any(
                    _copy_file(folder / path, sha256, target, path)
                    for folder in (live.layout.state, *earlier)
                ):
                    files += 1
                elif source != live.layout.original(sha256) or not _catch_up(live, records, sha256):
                    lost.append(source)
        with work.database.open("rb") as file:
            sha256 = hashlib.file_digest(file, "sha256").hexdigest()
        shutil.move(work.database, target.database)
        target.hand_over(target.database)
        with opened(target.database, os.O_RDONLY) as descriptor:
            os.fsync(descriptor)
        _read_back(target.database, sha256)
    finally:
        shutil.rmtree(work.state, ignore_errors=True)
    for folder, _, _ in os.walk(target.state):
        sync_folder(Path(folder))
    return CopyReport(target.state, files, lost, tampering)


def _catch_up(live: Database, copy: Database, sha256: str) -> bool:
    """Give the copy the outcome of runs whose original the service has rightly dropped since.

    That happens when a queued file turns out to be no image. False if the original is truly lost.
    """
    with live.read() as connection:
        now = stored_files.runs_with_original(connection, sha256)
    if any(run.original_kept for run in now):
        return False
    with copy.write() as connection:
        for run in now:
            transitions.catch_up(connection, run)
    return True


def _recorded_files(records: Database) -> Iterator[tuple[Path, str]]:
    """Each file that belongs in the state folder, relative to it, with its SHA-256."""
    relative = Layout(Path())
    with records.read() as connection:
        for sha256 in stored_files.stored_models(connection):
            yield relative.model(sha256), sha256
        yield from key_files(connection)
        for sha256 in stored_files.kept_originals(connection):
            yield relative.original(sha256), sha256
        for run in stored_files.private_results(connection):
            for name, sha256 in run.outputs.items():
                yield relative.unpublished_result(run.run_id) / name, sha256


def _link(earlier: Path, sha256: str, target: Layout, path: Path) -> bool:
    """Checked first, or one damaged copy would spoil every later backup."""
    if fault_of(earlier, sha256) is None:
        target.make_folder((target.state / path).parent)
        # Some file systems have no hard links.
        with suppress(OSError):
            os.link(earlier, target.state / path)
            return True
    return False


def _copy_file(source: Path, sha256: str, target: Layout, path: Path) -> bool:
    if (data := read_verified(source, sha256)) is None:
        return False
    copy = target.state / path
    target.make_folder(copy.parent)
    copy.unlink(missing_ok=True)
    write_synced(copy, data)
    target.hand_over(copy)
    _read_back(copy, sha256)
    return True


def _read_back(copy: Path, sha256: str) -> None:
    if fault := fault_of(copy, sha256):
        raise TransientError(f"{copy} is {fault} just after it was written. Check that disk.")
