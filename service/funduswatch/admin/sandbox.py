"""Which paths a unit's sandbox names, so that shares can come, go and hang while it runs.

systemd looks up each path that a unit names, and bind-mounts it as it is at the start. For a path
on a share that has two effects: the unit cannot start while the share is dead, and it keeps the old
mount after the share has been mounted again. Later mounts do reach the sandbox if the folder that
holds their mount point is visible in it. So the sandbox names that folder, and nothing on a share.
"""

import pwd
from collections.abc import Collection, Iterable, Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path

from funduswatch.core.mounts import Mount, follow_links

_ROOT, _HOME = Path("/"), Path("/home")
# Each of these settings replaces its folders with empty ones, here with the options of that tmpfs.
_HIDING = {
    "ProtectHome": ((_HOME, Path("/root"), Path("/run/user")), "ro"),
    "PrivateTmp": ((Path("/tmp"), Path("/var/tmp")), "mode=1777"),
}
_HIDDEN = [folder for folders, _ in _HIDING.values() for folder in folders]
# Anything below these is taken to be on a share, even if none is mounted or configured yet.
_MOUNT_FOLDERS = (Path("/mnt"), Path("/media"))
# What ProtectSystem=strict makes read-only on a usual machine, and ProtectSystem=full does not.
_DATA_FOLDERS = (*_MOUNT_FOLDERS, *map(Path, ["/opt", "/run", "/srv", "/var"]))


@dataclass(frozen=True)
class Access:
    """What one unit needs of the file system."""

    writes: Sequence[Path]
    reads: Sequence[Path]
    files: Sequence[Path]
    """What is there before the unit starts, and stays: the program, the state and keys."""
    spares: Sequence[Path]
    """Folders that it has no need to see, and that must stay read-only beside those it writes."""


@dataclass(frozen=True)
class _Route:
    """How the sandbox gives access to one path."""

    real: Path
    named: Path
    """The nearest folder, at or above the path, that a unit may name."""
    visible: Path
    """The folder that must be visible for later mounts to arrive."""


def path_rules(access: Access, mounts: Mapping[Path, Mount]) -> dict[str, Sequence[Path | str]]:
    """The unit's settings that give it this access, each as a list of paths or of plain words.

    `mounts` holds the machine's shares and removable disks. A setting that is absent from the
    result keeps its value in the packaged unit.
    """
    shares = {point for point, mount in mounts.items() if mount.is_share}
    homes = {Path(user.pw_dir) for user in pwd.getpwall() if Path(user.pw_dir).parent == _HOME}

    def route(path: Path) -> _Route:
        is_fixed = any(map(path.is_relative_to, access.files))
        return _route(follow_links(path, shares)[0], is_fixed, mounts, homes)

    needed = [*access.writes, *access.reads, *access.files]
    routes = [route(path) for path in needed]
    links = [link for path in needed for link in follow_links(path, shares)[1]]
    routes += [_Route(link, link.parent, link.parent) for link in links]
    writable = {route(path).named for path in access.writes}
    rules: dict[str, Sequence[Path | str]] = {}

    # A hidden folder stays so unless a mount may arrive directly in it, or on it.
    shown = {
        hidden
        for hidden in _HIDDEN
        for each in routes
        if each.real.is_relative_to(hidden) and hidden.is_relative_to(each.visible)
    }
    emptied: list[str] = []
    for key, (folders, options) in _HIDING.items():
        if shown.intersection(folders):
            rules[key] = ["no"]
            emptied += [f"{folder}:{options}" for folder in folders if folder not in shown]
    rules["TemporaryFileSystem"] = emptied
    if _HOME in shown:
        unused = (home for home in homes if not any(r.real.is_relative_to(home) for r in routes))
        rules["InaccessiblePaths"] = sorted(home for home in unused if not _within(home, shares))
    bound = _outermost({r.visible for r in routes if _within(r.visible, set(_HIDDEN) - shown)})
    rules["BindPaths"] = sorted(bound & writable)
    rules["BindReadOnlyPaths"] = sorted(bound - writable)

    others = {route(path).named for path in [*needed, *access.spares]}
    read_only = shown | {path for path in others if _within(path, writable)}
    # ProtectSystem=strict allows no exception for the root folder, and it looks up /home.
    if _ROOT in writable or shown & shares:
        rules["ProtectSystem"] = ["full"]
        read_only |= {*_DATA_FOLDERS, *others}
    rules["ReadOnlyPaths"] = sorted(read_only - writable - shares - {_ROOT})
    rules["ReadWritePaths"] = sorted(writable - {_ROOT})
    return rules


def _route(
    real: Path, is_fixed: bool, mounts: Mapping[Path, Mount], homes: Collection[Path]
) -> _Route:
    points = [path for path in (*reversed(real.parents), real) if path in mounts]
    if is_fixed and not any(mounts[point].is_share for point in points):
        return _Route(real, real, real)
    if points:
        # A disk's own mount point is safe to name: it answers, and systemd does not bind it.
        top = points[0]
        return _Route(real, top.parent if mounts[top].is_share else top, top.parent)
    if folder := _within(real, _MOUNT_FOLDERS):
        return _Route(real, folder, folder)
    if (hidden := _within(real, _HIDDEN)) and real != hidden:
        # A share may yet be mounted anywhere on the way, except on somebody's home.
        first = hidden / real.relative_to(hidden).parts[0]
        return _Route(real, real, _HOME if hidden == _HOME and first not in homes else first)
    return _Route(real, real, real)


def _within(path: Path, folders: Iterable[Path]) -> Path | None:
    return next((folder for folder in folders if path.is_relative_to(folder)), None)


def _outermost(folders: set[Path]) -> set[Path]:
    return {folder for folder in folders if not folders.intersection(folder.parents)}
