"""Names that operating systems, file servers and copying programs leave in a share."""

import os
import re
from pathlib import Path

from funduswatch.pipeline.document import DICOM_FILES

_FILES = frozenset(
    {".ds_store", ".directory", ".localized", ".funduswatch", ".stfolder", ".stignore", "icon\r"}
    | {"thumbs.db", "ehthumbs.db", "desktop.ini", ".volumeicon.icns", ".apdisk", ".gitkeep"}
)
_FILE_STARTS = ("._", "~$", ".~lock.", ".nfs", ".fuse_hidden", ".smbdelete", ".__smb")
_FILE_ENDS = (":zone.identifier", ":encryptable", "@synoeastream", "@synoresource")
_FOLDERS = frozenset(
    {"@eadir", "@recycle", "@recently-snapshot", "@tmp", "#recycle", "#snapshot", "~snapshot"}
    | {"$recycle.bin", "recycler", "system volume information", "dfsrprivate", "lost+found"}
    | {"__macosx", "network trash folder", "temporary items"}
)
_TEMPORARY_ENDS = (".tmp", ".temp", ".part", ".partial", ".filepart", ".crdownload", ".download")
_RESULT_FILES = frozenset(
    {"mask.png", "probability.png", "fov.png", "overlay.jpg", "result.json"}
    | {"disc.png", "artery_vein.png", "segments.csv"}
    | set(DICOM_FILES)
)


def is_litter(name: str) -> bool:
    """Whether a system put the file there. It is never recorded, even if it holds a thumbnail."""
    name = name.lower()
    return name in _FILES or name.startswith(_FILE_STARTS) or name.endswith(_FILE_ENDS)


def is_litter_folder(name: str) -> bool:
    """Whether a folder is hidden, or holds thumbnails, old versions or deleted files."""
    return name.startswith(".") or name.lower() in _FOLDERS


def is_temporary(name: str) -> bool:
    """Whether a name is of the kind that a file has only while it is being copied."""
    return name.startswith((".", "~")) or name.lower().endswith(_TEMPORARY_ENDS)


def is_passed_by(path: str) -> bool:
    """Whether a file is litter, lies in a folder of litter, or has a temporary name."""
    *folders, name = path.split("/")
    return is_litter(name) or is_temporary(name) or any(map(is_litter_folder, folders))


def is_result_file(root: Path, path: str) -> bool:
    """Whether a file has an output's name, in a folder that is named like a result or holds one."""
    folder, _, name = path.rpartition("/")
    return name in _RESULT_FILES and bool(
        re.search(r"_\d{8}-\d{6}_\d+[^/]*$", folder)
        or all(os.path.lexists(root / folder / other) for other in ("result.json", "mask.png"))
    )
