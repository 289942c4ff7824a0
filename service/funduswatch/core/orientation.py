"""How a camera's pictures lie against the usual view, which is that of somebody facing the eye."""

from enum import StrEnum


class Orientation(StrEnum):
    """Pixels are never turned for this. It only changes how the picture is read."""

    UPRIGHT = "upright"
    UPSIDE_DOWN = "upside_down"
    """Turned by 180°."""
    MIRRORED = "mirrored"
    """Left and right are swapped."""
    FLIPPED = "flipped"
    """Top and bottom are swapped."""

    @property
    def signs(self) -> tuple[int, int]:
        """For x and for y: 1 if it runs as in the usual view, and -1 if the other way."""
        return (
            -1 if self in (Orientation.UPSIDE_DOWN, Orientation.MIRRORED) else 1,
            -1 if self in (Orientation.UPSIDE_DOWN, Orientation.FLIPPED) else 1,
        )

    @property
    def is_mirror_image(self) -> bool:
        """Whether no turn makes it upright."""
        return self.signs[0] != self.signs[1]
