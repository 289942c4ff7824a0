"""Telling a folder from the empty mount point left in its place, and local disks from shares."""

import os
import re
from dataclasses import dataclass
from pathlib import Path

from funduswatch.errors import PassingError

# A folder with an entry of this name is the real one, wherever it now lies.
MARKER = ".funduswatch"

_NETWORK_TYPES = re.compile(
    r"nfs.*|cifs|smb.*|9p|afs|ceph|coda|glusterfs|lustre|ncpfs|ocfs2|gfs2|vboxsf|davfs|fuse(\..*)?"
)


class FolderAwayError(PassingError):
    """A folder is missing, unmounted, full or read-only."""


@dataclass(frozen=True)
class Place:
    """Where a folder was last seen."""

    # How many names lead to the top of its file system. The service's sandbox bind-mounts its
    # folders and device numbers change with each mount, so neither can say that it is mounted.
    volume_depth: int
    inode: int


def locate(folder: Path, remembered: Place | None) -> Place:
    """Where the folder is now. Raises FolderAwayError if it is not the one remembered."""
    try:
        real = folder.resolve(strict=True)
        status = real.stat()
        top = real
        while top != top.parent and top.parent.stat().st_dev == status.st_dev:
            top = top.parent
        place = Place(len(top.parts), status.st_ino)
        with os.scandir(real) as entries:
            if remembered in (None, place) or (real / MARKER).exists():
                return place
            is_empty = next(entries, None) is None
    except OSError as error:
        raise FolderAwayError(f"{folder} cannot be reached: {error.strerror}.") from error
    assert remembered is not None
    shift = place.volume_depth - remembered.volume_depth
    if shift < 0 or (shift == 0 and is_empty and top != real):
        raise FolderAwayError(
            f"{folder} is not the folder that was here before: is its share mounted? "
            f"If it was replaced on purpose, create a folder named {MARKER} in it."
        )
    return place


def network_type(folder: Path) -> str | None:
    """The kind of network or FUSE file system that holds the folder, or None for a local disk."""
    kinds, real = _mount_table(), folder.resolve()
    kind = next((kinds[str(point)] for point in (real, *real.parents) if str(point) in kinds), "")
    return kind if _NETWORK_TYPES.fullmatch(kind) else None


def mounts_below(folder: Path) -> list[str]:
    """The mount points inside a folder, relative to it. None of them is touched."""
    prefix = f"{os.path.realpath(folder)}/"
    return [point.removeprefix(prefix) for point in _mount_table() if point.startswith(prefix)]


def _mount_table() -> dict[str, str]:
    table = Path("/proc/self/mountinfo")
    kinds = {}
    for line in os.fsdecode(table.read_bytes()).split("\n")[:-1] if table.exists() else ():
        point = re.sub(r"\\([0-7]{3})", lambda code: chr(int(code[1], 8)), line.split(" ")[4])
        kinds[point] = line.split(" - ")[1].split(" ")[0]
    return kinds
