"""Names that operating systems, file servers and copying programs leave in a share."""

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


def is_litter(name: str) -> bool:
    """A file that nobody put there, though it may hold a valid thumbnail. It is never recorded."""
    name = name.lower()
    return name in _FILES or name.startswith(_FILE_STARTS) or name.endswith(_FILE_ENDS)


def is_litter_folder(name: str) -> bool:
    """A hidden folder, or one of thumbnails, old versions or deleted files."""
    return name.startswith(".") or name.lower() in _FOLDERS


def is_temporary(name: str) -> bool:
    """A name that a file usually has only until its copy is finished. rsync hides its copies."""
    return name.startswith((".", "~")) or name.lower().endswith(_TEMPORARY_ENDS)
