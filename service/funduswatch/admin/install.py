"""Sets a machine up to run the service: accounts, folders, settings and units."""

import grp
import os
import pwd
import shlex
import shutil
import stat
import subprocess
import sys
import sysconfig
from collections.abc import Container, Iterator, Mapping
from importlib.util import find_spec
from pathlib import Path

from funduswatch.admin.folders import check_backup_folder, check_layout, is_away
from funduswatch.admin.units import (
    CLUSTER_DROP_IN,
    Program,
    cluster_files,
    render_config,
    render_units,
)
from funduswatch.core.build import packaged_folder
from funduswatch.core.errors import RefusedError
from funduswatch.core.mounts import changing_mounts
from funduswatch.core.settings import SYSTEM_CONFIG, Settings, load_settings
from funduswatch.store.layout import Layout

UNIT_FOLDER = Path("/etc/systemd/system")
_SHARE_TIMEOUT_S = 30


def site_settings(flags: Mapping[str, object]) -> tuple[Settings, str]:
    """The installed settings with the flags applied, and the file that says the same.

    Raises RefusedError for settings that the service or its timers would refuse later.
    """
    base = (
        SYSTEM_CONFIG if SYSTEM_CONFIG.exists() else packaged_folder("config") / SYSTEM_CONFIG.name
    )
    settings = load_settings(base, None, **flags)
    if settings.staff_group is None:
        raise RefusedError("Say which group may read the results: --staff-group GROUP.")
    check_layout(settings)
    check_backup_folder(settings)
    _check_cluster(settings)
    chosen = {key: getattr(settings, key) for key in flags}
    return settings, render_config(base.read_text(encoding="utf-8-sig"), chosen)


def write_files(settings: Settings, config_text: str, units: Path, config: Path) -> Iterator[str]:
    """Write the units into the folder `units`, and the settings to `config`."""
    rendered = render_units(settings, _this_program(), changing_mounts())
    files = {config: config_text} | {units / name: text for name, text in rendered.items()}
    (units / CLUSTER_DROP_IN).unlink(missing_ok=True)
    for path, text in files.items():
        _make_folders(path.parent)
        is_new = not path.exists()
        path.write_text(text, encoding="utf-8")
        if is_new:
            path.chmod(0o644)
    yield f"Wrote {config}"
    yield f"Wrote {len(rendered)} unit files in {units}"


def install(settings: Settings, config_text: str) -> Iterator[str]:
    """Do the whole set-up, and tell each step. Running it again changes only what differs."""
    if os.geteuid() != 0:
        raise RefusedError("Run this as root, or use --write-to DIR to see the files only.")
    staff = str(settings.staff_group)
    if not _group_exists(staff):
        raise RefusedError(f"There is no group {staff!r}. Create it with: groupadd {staff}")
    if is_away(settings.state):
        raise RefusedError(f"The disk that holds {settings.state} is not mounted. Mount it first.")
    yield from _create_accounts(settings)
    # A camera that is switched off must not hold up an upgrade.
    folders = {folder for folder, _, _ in _needs(settings, staff)}
    away = sorted(filter(is_away, folders))
    for folder in away:
        yield f"Left {folder} unchecked: its share or disk is not mounted, or does not answer"
    yield from _create_folders(settings, staff, away)
    if problems := list(_access_problems(settings, staff, away)):
        raise RefusedError(
            "\n".join([*problems, "No unit was written. Mend this and run it again."])
        )
    yield f"Checked that {settings.service_user} can run the program and reach the folders"
    yield from write_files(settings, config_text, UNIT_FOLDER, SYSTEM_CONFIG)


def _check_cluster(settings: Settings) -> None:
    if settings.cluster_scheduler and len(cluster_files(settings)) < 3:
        raise RefusedError(
            "A cluster needs cluster_ca_file, cluster_cert_file and cluster_key_file."
        )
    if settings.cluster_scheduler and not find_spec("distributed"):
        raise RefusedError('A cluster needs the extra `cluster`: pip install ".[cluster]"')


def _this_program() -> Program:
    package = Path(__file__).parents[1]
    folders = {Path(sys.prefix), Path(sys.base_prefix), packaged_folder("config").parent, package}
    outermost = {path for path in folders if not folders.intersection(path.parents)}
    return Program(Path(sysconfig.get_path("scripts"), "funduswatch"), tuple(sorted(outermost)))


def _group_exists(name: str) -> bool:
    try:
        grp.getgrnam(name)
    except KeyError:
        return False
    return True


def _create_accounts(settings: Settings) -> Iterator[str]:
    user = settings.service_user
    if not _group_exists(settings.auditor_group):
        _run("groupadd", "--system", settings.auditor_group)
        yield f"Created the group {settings.auditor_group}, whose members may read the records"
    try:
        pwd.getpwnam(user)
    except KeyError:
        group = f"--gid={user}" if _group_exists(user) else "--user-group"
        _run("useradd", "--system", group, "--home-dir=/nonexistent", "--shell=/bin/false", user)
        yield f"Created the user {user}"


def _run(*command: str) -> None:
    # After a plain `su`, the search path lacks the administrator's programs.
    environment = {**os.environ, "PATH": f"{os.environ.get('PATH', os.defpath)}:/usr/sbin:/sbin"}
    done = subprocess.run(command, env=environment, capture_output=True, text=True, check=False)
    if done.returncode:
        raise RefusedError(f"{' '.join(command)} failed: {done.stderr.strip()}")


def _create_folders(settings: Settings, staff: str, away: Container[Path]) -> Iterator[str]:
    user, auditors = settings.service_user, settings.auditor_group
    state = settings.state
    if state.is_dir() and any(state.iterdir()) and not _is_state_folder(settings):
        raise RefusedError(f"{state} holds other files. Give --state a folder of its own.")
    # Auditors may pass through the state folder to the database, but not list it. Its setgid bit
    # gives their group to the files that SQLite keeps beside the database.
    ours = {state: (auditors, 0o2710), settings.review_token_file.parent: (auditors, 0o700)}
    sites = {
        settings.incoming: (staff, 0o2770),
        settings.outbox: (staff, 0o2750),
        settings.backup_folder: (staff, 0o700),
    }
    if settings.processed:
        sites[settings.processed] = (staff, 0o2750)
    for folder, (group, mode) in (ours | sites).items():
        is_new = folder not in away and not folder.exists()
        if is_new:
            _make_folders(folder)
            yield f"Created {folder}"
        if is_new or folder in ours:
            shutil.chown(folder, user, group)
            folder.chmod(mode)
    for path in state.glob(f"{settings.database.name}*"):
        shutil.chown(path, user, auditors)
        path.chmod(0o640)


def _is_state_folder(settings: Settings) -> bool:
    ours = {settings.review_token_file.parent.name, "lost+found"}
    # The lock outlives a database that has been lost.
    was_used = settings.database.exists() or Layout(settings.state).lock.exists()
    return was_used or {path.name for path in settings.state.iterdir()} <= ours


def _make_folders(folder: Path) -> None:
    """Create the folder and its parents so that anyone can pass, whatever root's umask is."""
    for path in [*reversed(folder.parents), folder]:
        if not path.exists():
            path.mkdir()
            path.chmod(0o755)


def _access_problems(settings: Settings, staff: str, away: Container[Path]) -> Iterator[str]:
    """Try each access as the service's user, since mounts and ACLs overrule the mode bits."""
    user = settings.service_user
    gid = grp.getgrnam(staff).gr_gid

    def succeeds(*command: str | Path) -> bool:
        try:
            done = subprocess.run(
                command,
                user=user,
                group=gid,
                extra_groups=os.getgrouplist(user, gid),
                cwd="/",
                capture_output=True,
                timeout=_SHARE_TIMEOUT_S,
                check=False,
            )
        except (OSError, subprocess.TimeoutExpired):
            return False
        return done.returncode == 0

    program = _this_program()
    if not succeeds(program.command, "--version"):
        yield (
            f"{user} cannot run {program.command}. Install funduswatch where every user can read "
            f"it, such as /opt/funduswatch, with the system's Python (this is {sys.base_prefix})."
        )
    for path in cluster_files(settings):
        if not succeeds("test", "-r", path):
            yield f"{user} cannot read {path}. Try: chown {user} {shlex.quote(str(path))}"
    for folder, verb, remedy in _needs(settings, staff):
        if folder in away:
            continue
        closed = [path for path in reversed(folder.parents) if not succeeds("test", "-x", path)]
        test = "-r" if verb == "read" else "-w"
        if closed:
            yield f"{user} cannot reach {folder}, because it may not enter {closed[0]}."
        elif not succeeds("test", "-d", folder, "-a", "-x", folder, "-a", test, folder):
            yield f"{user} cannot {verb} {folder}. {_advice(remedy, folder)}"
    if settings.outbox not in away and settings.outbox.stat().st_mode & stat.S_IROTH:
        advice = _advice("chmod o-rwx {0}", settings.outbox)
        yield f"Anybody can list {settings.outbox}, and so read patients' names. {advice}"


def _needs(settings: Settings, staff: str) -> Iterator[tuple[Path, str, str]]:
    """Each folder, what the service must be able to do there, and commands that would allow it."""
    share, own = f"chgrp {staff} {{0}}; chmod g+", f"chown {settings.service_user}:{staff} {{0}}"
    if settings.processed:
        yield settings.incoming, "write to", f"{share}rwx {{0}}"
        yield settings.processed, "write to", own
    yield settings.incoming, "read", f"{share}rx {{0}}"
    for folder in (settings.outbox, settings.state, settings.backup_folder):
        yield folder, "write to", own
    if settings.metrics_file:
        yield (
            settings.metrics_file.parent,
            "write to",
            f"setfacl -m u:{settings.service_user}:rwx {{0}}",
        )


def _advice(commands: str, folder: Path) -> str:
    return f"Try `{commands.format(shlex.quote(str(folder)))}` or, on a share, its mount options."
