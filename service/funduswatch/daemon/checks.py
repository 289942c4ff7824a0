"""Set-ups that would lose or leak data, which are refused before anything is written."""

import grp
import itertools
import os
import pwd
import threading
from pathlib import Path

from funduswatch.mounts import network_type
from funduswatch.settings import Settings, SettingsError

_RESOLVE_SECONDS = 2.0


def check_folders(settings: Settings) -> None:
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
    if kind := network_type(settings.state):
        raise SettingsError(
            f"The state folder ({settings.state}) is on a network or FUSE file system ({kind}), "
            "where SQLite can corrupt its database. Set `state` to a folder on a local disk."
        )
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


def _resolved(path: Path) -> Path:
    """With links followed or, if its share hangs, as written: the service must still start."""
    answers = [path]
    thread = threading.Thread(target=lambda: answers.append(path.resolve()), daemon=True)
    thread.start()
    thread.join(_RESOLVE_SECONDS)
    return answers[-1]
