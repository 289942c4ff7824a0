"""Remembers where each folder of the settings was last seen, to notice an unmounted share."""

import os
from dataclasses import asdict
from pathlib import Path

from sqlalchemy import Connection, delete

from funduswatch.core.mounts import MARKER, FolderAwayError, Place, locate
from funduswatch.store.database import Database
from funduswatch.store.schema import site
from funduswatch.store.site import read_value, write_value

_KEY_START = "place of "


class KnownFolder:
    """A folder from the settings, and the memory of where it was last seen."""

    def __init__(self, database: Database, path: Path) -> None:
        self.path = path
        self._database = database
        self._key = _KEY_START + os.fsencode(path).decode(errors="backslashreplace")
        with database.read() as connection:
            value = read_value(connection, self._key)
        self._place = Place(**value) if value else None

    def find(self) -> Place:
        """Raises FolderAwayError. Only a folder that has never been seen is created."""
        if self._place is None:
            try:
                self.path.mkdir(0o750, exist_ok=True)
            except OSError as error:
                raise FolderAwayError(f"{self.path} cannot be made: {error.strerror}.") from error
        place = locate(self.path, self._place)
        if place != self._place:
            with self._database.write() as connection:
                write_value(connection, self._key, asdict(place))
            self._place = place
        return place

    def accept_replacement(self) -> None:
        """Like `find`, but a folder that was emptied or deleted will do, unless it is unmounted."""
        here = locate(self.path if self.path.exists() else self.path.parent, None)
        if self._place and here.volume_depth >= self._place.volume_depth:
            self.path.mkdir(0o750, exist_ok=True)
            (self.path / MARKER).mkdir(0o700, exist_ok=True)
        self.find()


def forget_places(connection: Connection) -> None:
    """For records that are restored, perhaps on a machine whose mounts are different."""
    connection.execute(delete(site).where(site.c.key.startswith(_KEY_START)))
