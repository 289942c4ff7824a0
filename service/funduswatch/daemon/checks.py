"""Set-ups that would lose or leak data, which are refused before anything is written."""

import grp
import os
import pwd
from pathlib import Path

from funduswatch.operations.folders import check_layout
from funduswatch.settings import Settings, SettingsError


def check_folders(settings: Settings) -> None:
    """Raise SettingsError if this process must not run the service on these folders."""
    check_layout(settings)
    if owner := other_owner(settings.state):
        raise SettingsError(
            f"{settings.state} belongs to {owner}, who could not read what root writes there. "
            f"Run this as that user: sudo -u {owner} funduswatch ..."
        )


def other_owner(state: Path) -> str | None:
    """The service's user, if this process is root and the state folder is not root's."""
    if os.geteuid() != 0 or not state.exists() or (user_id := state.stat().st_uid) == 0:
        return None
    try:
        return pwd.getpwuid(user_id).pw_name
    except KeyError:
        return f"#{user_id}"


def staff_group_id(settings: Settings) -> int | None:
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
