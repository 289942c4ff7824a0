"""One row for each file that was analysed without the service, and `results.csv`."""

import csv
import io
from collections.abc import Iterable, Mapping
from pathlib import Path, PurePath
from typing import Any

from funduswatch.core.durable import write_synced
from funduswatch.core.errors import RefusedError
from funduswatch.core.spreadsheet import as_text
from funduswatch.measures.catalogue import KEYS
from funduswatch.pipeline.document import readable
from funduswatch.pipeline.identity import SOURCE_OF, Identity
from funduswatch.pipeline.metadata import Refusal

TABLE_FILE = "results.csv"
_ABOUT = ("file_name", "source_path", "status", "reason", "result_dir", "patient_id", "eye")
COLUMNS = (*_ABOUT, "taken_at", "patient_issuer", "flags", "model", *KEYS)

FileRow = dict[str, Any]
"""A value for each of `COLUMNS`, None where there is none."""


def result_row(
    path: str, identity: Identity, flags: Iterable[str], model: str, measured: Mapping[str, Any]
) -> FileRow:
    """The row of a file with a result. `model` is the vessel model's name@version."""
    found = {"status": "done", "flags": ",".join(flags) or None, "model": model}
    return _row(path, identity) | found | {key: measured.get(key) for key in KEYS}


def refusal_row(path: str, identity: Identity, refusal: Refusal) -> FileRow:
    """The row of a file without a result."""
    return _row(path, identity) | {"status": refusal.reason.status, "reason": refusal.reason.value}


def check_table(folder: Path) -> None:
    """Raise RefusedError if the folder has a `results.csv` that holds somebody's own columns."""
    if (table := folder / TABLE_FILE).exists():
        with table.open(encoding="utf-8-sig", errors="replace") as file:
            heading = file.readline(1 << 16).strip().split(",")
        if tuple(heading[: len(_ABOUT)]) != _ABOUT or not set(heading) <= set(COLUMNS):
            raise RefusedError(
                f"{table} was not written by funduswatch, or has been edited, and would be "
                "replaced. Move it away, or choose another folder."
            )


def write_table(folder: Path, rows: Iterable[FileRow]) -> None:
    """Replace the folder's `results.csv` in one step. It has the mark that Excel needs."""
    writer = csv.writer(text := io.StringIO())
    writer.writerows([COLUMNS, *([as_text(row[column]) for column in COLUMNS] for row in rows)])
    partial = folder / f".{TABLE_FILE}.partial"
    partial.unlink(missing_ok=True)
    write_synced(partial, text.getvalue().encode("utf-8-sig"), 0o640)
    partial.replace(folder / TABLE_FILE)


def _row(path: str, identity: Identity) -> FileRow:
    names = {"file_name": readable(PurePath(path).name), "source_path": readable(path)}
    about = {key: readable(getattr(identity, key)) for key in SOURCE_OF}
    return dict.fromkeys(COLUMNS) | names | about
