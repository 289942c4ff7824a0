"""Where things lie in the state folder."""

import os
from dataclasses import dataclass
from pathlib import Path

from funduswatch.durable import sync_folder


@dataclass(frozen=True)
class Layout:
    state: Path

    @property
    def database(self) -> Path:
        return self.state / "funduswatch.db"

    @property
    def has_database(self) -> bool:
        return self.database.exists() and self.database.stat().st_size > 0

    @property
    def has_been_used(self) -> bool:
        """Whether files are here that only a site with a database stores."""
        return (self.state / "models").exists() or (self.state / "originals").exists()

    @property
    def lock(self) -> Path:
        return self.state / "serve.lock"

    @property
    def backups(self) -> Path:
        """Copies of the database, each taken before a migration."""
        return self.state / "backups"

    @property
    def scratch(self) -> Path:
        """Originals on their way in or out. The service empties it when it starts."""
        return self.state / "scratch"

    @property
    def captures(self) -> Path:
        """Copies of files that have just been written, until the database has them."""
        return self.state / "captures"

    @property
    def results(self) -> Path:
        """Results of `reprocess` that were not published."""
        return self.state / "results"

    def original(self, sha256: str) -> Path:
        return self.state / "originals" / sha256[:2] / sha256

    def model(self, sha256: str) -> Path:
        return self.state / "models" / f"{sha256}.fwm"

    def unpublished_result(self, run_id: int) -> Path:
        return self.results / f"{run_id // 1000:04d}" / str(run_id)

    def make_folder(self, folder: Path) -> None:
        """Create a private folder inside the state folder, with its parents."""
        if not folder.is_dir():
            if folder.parent != self.state:
                self.make_folder(folder.parent)
            folder.mkdir(0o700, exist_ok=True)
            self.hand_over(folder)
            sync_folder(folder.parent)

    def hand_over(self, path: Path) -> None:
        """Give the service what a command run as root has made, or it could not read it."""
        if os.geteuid() == 0 and (owner := self.state.stat()).st_uid != 0:
            os.chown(path, owner.st_uid, owner.st_gid, follow_symlinks=False)
