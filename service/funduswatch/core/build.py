"""The installed program: its exact code and libraries, and the folders that come with it."""

import functools
import hashlib
from pathlib import Path
from typing import Literal

VERSION = "0.2.0"

_PACKAGE = Path(__file__).resolve().parents[1]
_LIBRARIES = (
    "imagecodecs",
    "isal",
    "numba",
    "numpy",
    "opencv-python-headless",
    "pillow",
    "pydicom",
    "simplejpeg",
    "tifffile",
)


def hash_sources(package: Path) -> str:
    """Twelve hex digits for the Python files of a package, equal in a checkout and its wheel."""
    digest = hashlib.sha256()
    for path in sorted(package.rglob("*.py")):
        if not (name := path.relative_to(package).as_posix()).startswith("_packaged/"):
            digest.update(name.encode() + hashlib.sha256(path.read_bytes()).digest())
    return digest.hexdigest()[:12]


# Computed as the code is loaded, because the files can be replaced while a service runs.
BUILD = f"{VERSION}+{hash_sources(_PACKAGE)}"


@functools.cache
def software_versions() -> dict[str, str]:
    """The version of everything that can change a result's bytes, by name."""
    import importlib.metadata
    import platform

    versions = {"funduswatch": BUILD, "python": platform.python_version()}
    return versions | {name: importlib.metadata.version(name) for name in _LIBRARIES}


def packaged_folder(name: Literal["config", "migrations", "systemd"]) -> Path:
    """The folder in an installed wheel or, for an editable install, in the checkout."""
    in_wheel = _PACKAGE / "_packaged"
    return (in_wheel if in_wheel.is_dir() else _PACKAGE.parents[1]) / name
