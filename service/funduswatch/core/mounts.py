"""Shares and disks: which are mounted, which are remote, and calls to one that may hang."""

import os
import re
import threading
from collections.abc import Callable, Container, Iterator
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path
from typing import TypeVar

from funduswatch.core.errors import TransientError

# A folder with an entry of this name is the real one, wherever it now lies.
MARKER = ".funduswatch"

_NETWORK_TYPES = re.compile(
    r"nfs.*|cifs|smb.*|9p|afs|ceph|coda|glusterfs|lustre|ncpfs|ocfs2|gfs2|vboxsf|davfs|fuse(\..*)?"
)
# Disks that the machine cannot run without, whether or not fstab lists them.
_SYSTEM_DISKS = {"/", "/home", "/opt", "/run", "/srv", "/tmp", "/usr", "/var", "/var/tmp"}
_OPTIONAL = {"nofail", "noauto"}
_MOST_LINKS = 40
_Answer = TypeVar("_Answer")


class FolderAwayError(TransientError):
    """A folder is missing, unmounted, full or read-only."""


@dataclass(frozen=True)
class Place:
    """Where a folder was last seen."""

    # How many names lead to the top of its file system. The service's sandbox bind-mounts its
    # folders and device numbers change with each mount, so neither can say that it is mounted.
    volume_depth: int
    inode: int


@dataclass(frozen=True)
class Mount:
    """A file system that may come and go while the machine runs: a share, or a removable disk."""

    file_system: str
    is_share: bool
    """It is remote or mounted on demand, so any call that touches it may fail or hang."""
    is_mounted: bool

    @property
    def network_type(self) -> str | None:
        """The kind of network or FUSE file system that this is, or None for a local disk."""
        return self.file_system if _NETWORK_TYPES.fullmatch(self.file_system) else None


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
    if place.inode == remembered.inode and remembered.volume_depth == len(real.parts):
        # It only seemed to be a file system of its own, in a sandbox that hid its parent.
        return place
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


def changing_mounts() -> dict[Path, Mount]:
    """The shares and removable disks, by mount point. None of them is touched.

    Those that fstab or a mount unit names are included, whether they are mounted or not.
    """
    mounted = _mount_table()
    shares = {point: kind for point, kind in mounted.items() if _is_share(kind)}
    disks, fixed = dict(mounted), set(_SYSTEM_DISKS)
    for written, kind, options in _configured_mounts():
        point = str(follow_links(Path(written), set(map(Path, [*shares, written])))[0])
        if _is_share(kind) or options & {"_netdev", "x-systemd.automount"}:
            if shares.get(point, "autofs") == "autofs":
                shares[point] = kind
        elif options & _OPTIONAL:
            disks.setdefault(point, kind)
        else:
            fixed.add(point)
    return {
        Path(point): Mount(kind, point in shares, mounted.get(point, "autofs") != "autofs")
        for point, kind in (disks | shares).items()
        if point != "/" and (point in shares or point not in fixed)
    }


def follow_links(path: Path, shares: Container[Path]) -> tuple[Path, list[Path]]:
    """Resolve an absolute path as far as the first of `shares`, which is not touched.

    Returns the path, and the symbolic links that led to it.
    """
    real, names = Path("/"), list(path.parts[1:])
    links: list[Path] = []
    while names:
        name = names.pop(0)
        real = real.parent if name == ".." else real / name
        if real in shares:
            return real.joinpath(*names), links
        if len(links) < _MOST_LINKS:
            with suppress(OSError):
                target = real.parent / real.readlink()
                links.append(real)
                real, names = Path("/"), [*target.parts[1:], *names]
    return real, links


def _is_share(kind: str) -> bool:
    return kind == "autofs" or bool(_NETWORK_TYPES.fullmatch(kind))


def _mount_table() -> dict[str, str]:
    return {
        _unescape(line.split(" ")[4]): line.split(" - ")[1].split(" ")[0]
        for line in _read(Path("/proc/self/mountinfo")).split("\n")[:-1]
    }


def _configured_mounts() -> Iterator[tuple[str, str, set[str]]]:
    """The mount point, type and options of each line of fstab and each of the site's units."""
    for line in _read(Path("/etc/fstab")).splitlines():
        device, point, kind, options, *_ = *line.split(), "", "", "", ""
        if point.startswith("/") and not device.startswith("#"):
            yield _unescape(point), kind, set(options.split(","))
    for unit in Path("/etc/systemd/system").glob("*.mount"):
        keys = dict(re.findall(r"(?m)^\s*(\w+)\s*=[ \t]*(.*?)\s*$", _read(unit)))
        if keys.get("Where", "").startswith("/"):
            # Nothing in the unit itself says that the machine waits for it.
            yield (
                keys["Where"],
                keys.get("Type", ""),
                {"nofail", *keys.get("Options", "").split(",")},
            )


def _read(file: Path) -> str:
    try:
        return os.fsdecode(file.read_bytes())
    except OSError:
        return ""


def _unescape(field: str) -> str:
    return re.sub(r"\\([0-7]{3})", lambda code: chr(int(code[1], 8)), field)


def answer_within(seconds: float, call: Callable[[], _Answer]) -> _Answer | None:
    """What `call` returns, or None if it raises OSError or takes longer. It is not interrupted."""
    answers: list[_Answer] = []

    def run() -> None:
        with suppress(OSError):
            answers.append(call())

    thread = threading.Thread(target=run, daemon=True)
    thread.start()
    thread.join(seconds)
    return answers[0] if answers else None
