"""The names of results and notices, each starting with its source's, and a notice's text."""

import itertools
import re
from collections.abc import Iterator
from datetime import datetime
from pathlib import PurePosixPath

from funduswatch.core.reasons import Reason
from funduswatch.pipeline.document import Document, identity_of

# File systems allow 255 bytes, and the time, the run and the ending need the rest.
_NAME_BYTES = 200
# A deeper path could not be opened in one piece, so its last folders are left out.
_FOLDERS_BYTES = 2000
# A byte that is not UTF-8, which a source path spells \xNN, or a character that Windows forbids.
_FORBIDDEN = re.compile(r'\\x([89a-f][0-9a-f])|[\0-\x1f<>:"\\|?*\udc80-\udcff]')
# Windows takes these for devices, with any ending.
_DEVICE = re.compile(r"(CON|PRN|AUX|NUL|CONIN\$|CONOUT\$|(COM|LPT)[0-9¹²³])(?= *(\.|$))", re.I)


def outbox_paths(
    source_path: str, received_at: str, run_id: int, ending: str = ""
) -> Iterator[str]:
    """`folder/eye.jpg_20270102-141649_17`, in the site's time, then others in case it is taken.

    Every part is a valid name on Windows, from where staff open the outbox.
    """
    *folders, name = source_path.split("/")
    time = datetime.fromisoformat(received_at).astimezone()
    name = f"{_windows_name(name, _NAME_BYTES)}_{time:%Y%m%d-%H%M%S}_{run_id}"
    folders = [_windows_name(folder, 255) for folder in folders]
    while len("/".join(folders).encode()) > _FOLDERS_BYTES:
        folders.pop()
    return _numbered("/".join([*folders, name]), ending)


def result_paths(document: Document) -> Iterator[str]:
    """Where a result belongs. A corrected one leaves its source's path, which may mislead."""
    path, identity = document["source"]["path"], identity_of(document)
    if identity.corrections:
        issuer = f" ({identity.patient_issuer})" if identity.patient_issuer else ""
        patient = f"{identity.patient_id}{issuer}" if identity.patient_id else "no patient"
        eye = {"L": "OS", "R": "OD"}.get(identity.eye or "", "eye")
        path = f"corrected/{patient.replace('/', _escaped('/'))}/{eye}"
    return outbox_paths(path, document["received_at"], document["run_id"])


def processed_paths(source_path: str) -> Iterator[str]:
    """The source's own path, then `eye-2.jpg` and so on."""
    yield source_path
    path = PurePosixPath(source_path)
    stem = str(path.with_name(_cut(path.stem, _NAME_BYTES)))
    yield from itertools.islice(_numbered(stem, _cut(path.suffix, 40)), 1, None)


def _windows_name(name: str, limit_bytes: int) -> str:
    """What Windows does not allow becomes %NN, so that different names stay different."""
    name = _FORBIDDEN.sub(lambda found: _escaped(found[1] or found[0]), name)
    name = _cut(_DEVICE.sub(r"\1_", name, count=1) if _DEVICE.match(name) else name, limit_bytes)
    if name.endswith((".", " ")):
        return _cut(name[:-1], limit_bytes - 3) + _escaped(name[-1])
    return name


def _escaped(byte: str) -> str:
    """`byte` is one character, or two hexadecimal digits."""
    return f"%{byte.upper()}" if len(byte) == 2 else f"%{ord(byte) & 0xFF:02X}"


def stem_paths(stem: str) -> Iterator[str]:
    """For `segment`: the stem itself, then `eye-2` and so on."""
    return _numbered(_cut(stem, 240), "")


def _numbered(start: str, ending: str) -> Iterator[str]:
    yield start + ending
    yield from (f"{start}-{number}{ending}" for number in itertools.count(2))


def _cut(name: str, limit_bytes: int) -> str:
    while len(name.encode(errors="surrogateescape")) > limit_bytes:
        name = name[:-1]
    return name


def notice_text(
    source_path: str, received_at: str, run_id: int, reason: Reason, detail: str
) -> bytes:
    """The bytes of the notice that tells staff why a file has no result, and what to do."""
    time = datetime.fromisoformat(received_at).astimezone()
    lines = [
        f"There is no result for {source_path}",
        "",
        f"Why: {reason.summary}",
        *([f"Details: {detail}"] if detail else []),
        f"What to do: {reason.remedy}",
        "",
        f"The file arrived on {time:%Y-%m-%d at %H:%M}.",
        f"For your administrator: run {run_id}, {reason.status}, reason {reason.value}.",
    ]
    # With the mark and these line ends, every version of Windows' Notepad shows it properly.
    return "".join(f"{line}\r\n" for line in lines).encode("utf-8-sig")


def read_notice(data: bytes) -> tuple[int, str]:
    """The run id and source path in a notice. Raises ValueError for any other text."""
    layout = r"There is no result for (.*)\r\n\r\nWhy: .*For your administrator: run (\d{1,15}),"
    if not (match := re.match(layout, data[:100_000].decode("utf-8-sig"), re.DOTALL)):
        raise ValueError("not a notice")
    return int(match[2]), match[1]
