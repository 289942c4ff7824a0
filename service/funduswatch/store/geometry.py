"""Where a result's landmarks lie. The records keep this even when the result's folder is gone."""

import json
from dataclasses import dataclass

from sqlalchemy import Connection


@dataclass(frozen=True)
class Geometry:
    """In the pixels of the photograph as displayed."""

    width_px: int
    height_px: int
    has_landmarks: bool
    """False if the result was made without looking for the disc and the fovea."""
    disc: dict[str, float] | None
    """`x_px`, `y_px` and `diameter_px`, if it is in view."""
    fovea: dict[str, float] | None
    """`x_px` and `y_px`, if it is in view."""

    @property
    def view_box(self) -> str:
        """For an SVG over the photograph, whose first pixel has its centre at (0, 0)."""
        return f"-0.5 -0.5 {self.width_px} {self.height_px}"


def read_geometry(connection: Connection, run_id: int) -> Geometry | None:
    """The size and landmarks of a run's photograph, or None if the run has no result."""
    query = "SELECT json_extract(metadata, '$.image', '$.anatomy') FROM results WHERE run_id = ?"
    stored = connection.exec_driver_sql(query, (run_id,)).scalar()
    image, anatomy = json.loads(stored or "[null, null]")
    if not image:
        return None
    disc, fovea = (anatomy and anatomy[name] for name in ("disc", "fovea"))
    return Geometry(image["width_px"], image["height_px"], bool(anatomy), disc, fovea)
