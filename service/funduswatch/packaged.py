"""Finds the folders that lie at the top of the repository and travel inside the wheel."""

from pathlib import Path
from typing import Literal

_PACKAGE = Path(__file__).resolve().parent


def packaged_folder(name: Literal["config", "migrations", "systemd"]) -> Path:
    """The folder in an installed wheel or, for an editable install, in the checkout."""
    in_wheel = _PACKAGE / "_packaged"
    return (in_wheel if in_wheel.is_dir() else _PACKAGE.parents[1]) / name
