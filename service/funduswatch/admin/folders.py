"""Checks of where a site's folders lie and who owns them, made before anything is written.

A share that hangs holds none of them up for long.
"""

import grp
import itertools
import os
import pwd
from contextlib import suppress
from pathlib import Path

from funduswatch.core.mounts import (
    FolderAwayError,
    Mount,
    answer_within,
    changing_mounts,
    follow_links,
    network_type,
)
from funduswatch.core.settings import Settings, SettingsError
from funduswatch.store.layout import Layout

_RESOLVE_SECONDS = 2.0
# Long enough for a share that is mounted on demand.
_ANSWER_SECONDS = 10.0


def check_layout(settings: Settings) -> None:
    """Raise SettingsError if one folder lies inside another, or the state is on a share."""
    named = {
        name: _resolved(path)
        for name in ("incoming", "outbox", "state", "processed")
        if (path := getattr(settings, name))
    }
    for (inner, inner_path), (outer, outer_path) in itertools.permutations(named.items(), 2):
        if inner_path.is_relative_to(outer_path):
            raise SettingsError(
                f"The {inner} folder ({inner_path}) lies inside the {outer} folder ({outer_path}). "
                "Give each a folder of its own, side by side."
            )
    mount = _mount_of(settings.state)
    if kind := mount.network_type if mount else network_type(settings.state):
        raise SettingsError(
            f"The state folder ({settings.state}) is on a network or FUSE file system "
            f"({kind}), where SQLite can corrupt its database. "
            "Set `state` to a folder on a local disk."
        )


def check_backup_folder(settings: Settings, folder: Path | None = None) -> None:
    """Raise SettingsError if backups would lie where staff or intake see them, or in the state."""
    folder = _resolved(folder or settings.backup_folder)
    for name in ("incoming", "outbox", "state"):
        if folder.is_relative_to(outer := _resolved(getattr(settings, name))):
            raise SettingsError(
                f"The backup folder ({folder}) cannot lie inside the {name} folder ({outer}). "
                "Choose another, best on another disk."
            )


def check_present(folder: Path) -> None:
    """Raise FolderAwayError if the folder `is_away`."""
    if is_away(folder):
        raise FolderAwayError(f"{folder} cannot be reached: is its share or disk mounted?")


def is_away(folder: Path) -> bool:
    """Whether the folder's share or removable disk is unmounted, broken or silent."""

    def answers() -> bool:
        with suppress(FileNotFoundError, PermissionError):
            os.statvfs(folder)
        # Only now, since that call mounts a share that is mounted on demand.
        mount = _mount_of(folder)
        return mount is None or mount.is_mounted

    return _mount_of(folder) is not None and not answer_within(_ANSWER_SECONDS, answers)


def _mount_of(folder: Path) -> Mount | None:
    mounts = changing_mounts()
    real, _ = follow_links(folder.absolute(), {p for p, mount in mounts.items() if mount.is_share})
    return next((mounts[point] for point in (real, *real.parents) if point in mounts), None)


def _resolved(path: Path) -> Path:
    """With links followed or, if its share hangs, as written: the service must still start."""
    return answer_within(_RESOLVE_SECONDS, path.resolve) or path


def check_folders(settings: Settings) -> None:
    """Raise SettingsError if this process must not run the service on these folders."""
    check_layout(settings)
    if owner := other_owner(settings.state):
        raise SettingsError(
            f"{settings.state} belongs to {owner}, who could not read what root writes there. "
            f"Run this as that user: sudo -u {owner} funduswatch ..."
        )


def other_owner(state: Path) -> str | None:
    """The name of the user that `Layout.other_owner_id` gives."""
    if not state.exists() or (user_id := Layout(state).other_owner_id) is None:
        return None
    try:
        return pwd.getpwuid(user_id).pw_name
    except KeyError:
        return f"#{user_id}"


def staff_group_id(settings: Settings) -> int | None:
    """The id of `staff_group`, or None if it is unset. Raises SettingsError if it is unusable."""
    if settings.staff_group is None:
        return None
    try:
        group_id = grp.getgrnam(settings.staff_group).gr_gid
    except KeyError:
        raise SettingsError(f"staff_group: there is no group {settings.staff_group!r}.") from None
    if os.geteuid() != 0 and group_id not in (os.getegid(), *os.getgroups()):
        raise SettingsError(
            f"staff_group: this user is not in {settings.staff_group!r}, so it cannot give results "
            "to that group. Add it to the group, or run `funduswatch install` again."
        )
    return group_id
