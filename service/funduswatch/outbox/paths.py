"""The names of results and notices. Each starts with its source's folder and file name."""

import itertools
from collections.abc import Iterator
from datetime import datetime
from pathlib import PurePosixPath

# File systems allow 255 bytes, and the time, the run and the ending need the rest.
_NAME_BYTES = 200


def outbox_paths(
    source_path: str, received_at: str, run_id: int, ending: str = ""
) -> Iterator[str]:
    """`folder/eye.jpg_20270102-141649_17`, in the site's time, then others in case it is taken."""
    *folders, name = source_path.split("/")
    time = datetime.fromisoformat(received_at).astimezone()
    name = f"{_cut(name, _NAME_BYTES)}_{time:%Y%m%d-%H%M%S}_{run_id}"
    return _numbered("/".join([*(_cut(folder, 255) for folder in folders), name]), ending)


def processed_paths(source_path: str) -> Iterator[str]:
    """The source's own path, then `eye-2.jpg` and so on."""
    yield source_path
    path = PurePosixPath(source_path)
    stem = str(path.with_name(_cut(path.stem, _NAME_BYTES)))
    yield from itertools.islice(_numbered(stem, _cut(path.suffix, 40)), 1, None)


def _numbered(start: str, ending: str) -> Iterator[str]:
    yield start + ending
    yield from (f"{start}-{number}{ending}" for number in itertools.count(2))


def _cut(name: str, limit_bytes: int) -> str:
    while len(name.encode(errors="surrogateescape")) > limit_bytes:
        name = name[:-1]
    return name
