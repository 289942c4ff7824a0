"""The part of the incoming folder that lies on one file system."""

from dataclasses import dataclass
from pathlib import Path


@dataclass(frozen=True)
class Area:
    """Paths are relative to the incoming folder, `root`, which itself is ""."""

    root: Path
    top: str = ""
    # Mount points inside it. Each is an area of its own, and must not even be asked for its times.
    holes: frozenset[str] = frozenset()

    @property
    def folder(self) -> Path:
        return self.root / self.top

    def holds(self, path: str) -> bool:
        return _is_within(path, self.top) and not any(_is_within(path, h) for h in self.holes)


def divide(root: Path, mount_points: set[str]) -> list[Area]:
    return [
        Area(root, top, frozenset(p for p in mount_points if p != top and _is_within(p, top)))
        for top in sorted({"", *mount_points})
    ]


def _is_within(path: str, folder: str) -> bool:
    return not folder or f"{path}/".startswith(f"{folder}/")
