"""Copies of the whole state. Each is a complete state folder; unchanged files are hard links."""

import os
import re
import shutil
from collections.abc import Iterator
from contextlib import suppress
from dataclasses import dataclass
from datetime import UTC, datetime
from pathlib import Path

from funduswatch.durable import opened, sync_folder, write_synced
from funduswatch.errors import RefusedError
from funduswatch.operations.files import fault_of
from funduswatch.settings import Settings
from funduswatch.store import holdings
from funduswatch.store.arrivals import Sightings
from funduswatch.store.database import Database
from funduswatch.store.history import operator, record_event
from funduswatch.store.instance import sole_instance
from funduswatch.store.layout import Layout
from funduswatch.store.originals import read_verified
from funduswatch.store.snapshot import catch_up, copy_database, maintenance

_PARTIAL = ".partial"


@dataclass(frozen=True)
class Copy:
    folder: Path
    files: int
    lost: list[Path]
    """Files that the records know, but that were missing or altered and so are not in the copy."""


def back_up(settings: Settings, folder: Path, keep: int | None) -> Copy:
    """Add a backup to `folder`. If it is whole, remove all but this site's latest `keep`."""
    for inside in (settings.state, settings.incoming, settings.outbox):
        if folder.resolve().is_relative_to(os.path.normpath(inside)):
            raise RefusedError(f"A backup cannot lie inside {inside}. Choose another folder.")
    with Database(settings.state) as live, maintenance(live.layout):
        with live.read() as connection:
            # Sites that share a backup folder must not remove each other's backups.
            site = Sightings(connection).site_tag
        folder.mkdir(0o700, parents=True, exist_ok=True)
        for abandoned in folder.glob(f"funduswatch-*-{site}{_PARTIAL}"):
            shutil.rmtree(abandoned)
        earlier = _backups_in(folder, site)
        name = f"funduswatch-{datetime.now(UTC):%Y%m%dT%H%M%S.%f}Z-{site}"
        target = Layout(folder / f"{name}{_PARTIAL}")
        target.state.mkdir(0o700)
        live.layout.hand_over(target.state)
        try:
            files, lost = _copy_state(live, target, earlier[-1] if earlier else None)
        except BaseException:
            shutil.rmtree(target.state, ignore_errors=True)
            raise
        target.state.rename(folder / name)
        sync_folder(folder)
        with live.write() as connection:
            detail = f"{name}, without {len(lost)} lost files" if lost else name
            record_event(connection, "backup", actor=operator(), detail=detail)
        # An older backup may hold the only good copy of what is lost.
        for old in earlier[: max(0, len(earlier) + 1 - keep)] if keep and not lost else ():
            shutil.rmtree(old.rename(old.with_name(old.name + _PARTIAL)))
    return Copy(folder / name, files, lost)


def restore(settings: Settings, backup: Path) -> Copy:
    """Fill a state folder that has no database. The database comes last, so a rerun is safe."""
    source, target = Layout(backup), Layout(settings.state)
    if not source.database.exists() or backup.name.endswith(_PARTIAL):
        raise RefusedError(f"{backup} is not a backup. Name one of the funduswatch-* folders.")
    if target.database.exists():
        raise RefusedError(f"{target.state} already has a database. Move that folder away first.")
    with sole_instance(target):
        # A copy, since the backup may be read-only or from an earlier release.
        work = Layout(target.backups / "under-way")
        shutil.rmtree(work.state, ignore_errors=True)
        target.make_folder(work.state)
        shutil.copyfile(source.database, work.database)
        with Database(work.state) as records:
            with records.read() as connection:
                if fault := next(holdings.database_faults(connection), None):
                    raise RefusedError(f"The backup's database is damaged ({fault}). Use another.")
            files, lost = 0, []
            for path, sha256 in _recorded_files(records):
                if _copy_file(backup / path, sha256, target, path):
                    files += 1
                else:
                    lost.append(backup / path)
            with records.write() as connection:
                record_event(connection, "restored", actor=operator(), detail=backup.name)
        whole = target.state / "restored.db"
        # A log left by the lost database would be replayed into this one.
        for stale in (whole, *target.state.glob(f"{target.database.name}-*")):
            stale.unlink(missing_ok=True)
        copy_database(work.database, whole, 0o640)
        target.hand_over(whole)
        whole.rename(target.database)
        sync_folder(target.state)
        shutil.rmtree(work.state)
        Database(target.state).close()  # Leaves the files that an auditor needs beside it.
    return Copy(target.state, files, lost)


def _backups_in(folder: Path, site: str) -> list[Path]:
    ours = re.compile(rf"funduswatch-\d{{8}}T[\d.]+Z-{site}")
    return sorted(path for path in folder.iterdir() if ours.fullmatch(path.name))


def _copy_state(live: Database, target: Layout, previous: Path | None) -> tuple[int, list[Path]]:
    # SQLite works on the copy beside the live database: the backup folder may be a network share.
    work = Layout(live.layout.backups / "under-way")
    shutil.rmtree(work.state, ignore_errors=True)
    live.layout.make_folder(work.state)
    try:
        copy_database(live.layout.database, work.database)
        files, lost = 0, []
        with Database(work.state) as copy:
            for path, sha256 in _recorded_files(copy):
                source = live.layout.state / path
                if (previous and _link(previous / path, sha256, target, path)) or _copy_file(
                    source, sha256, target, path
                ):
                    files += 1
                elif source != live.layout.original(sha256) or not catch_up(live, copy, sha256):
                    lost.append(source)
        shutil.move(work.database, target.database)
        target.hand_over(target.database)
        with opened(target.database, os.O_RDONLY) as descriptor:
            os.fsync(descriptor)
    finally:
        shutil.rmtree(work.state, ignore_errors=True)
    for folder, _, _ in os.walk(target.state):
        sync_folder(Path(folder))
    return files, lost


def _recorded_files(records: Database) -> Iterator[tuple[Path, str]]:
    """Each file that belongs in the state folder, relative to it, with its SHA-256."""
    relative = Layout(Path())
    with records.read() as connection:
        for sha256 in holdings.stored_models(connection):
            yield relative.model(sha256), sha256
        for sha256 in holdings.kept_originals(connection):
            yield relative.original(sha256), sha256
        for run in holdings.private_results(connection):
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
    return True
