"""Records as CSV or JSON, written as they are read."""

import csv
import json
from collections.abc import Iterable, Sequence
from dataclasses import fields
from typing import TextIO

from sqlalchemy import Connection

from funduswatch.measures.values import Measurements
from funduswatch.spreadsheet import as_text
from funduswatch.store.filters import RunFilter, matching_ids
from funduswatch.store.records import Record

MEASUREMENT_COLUMNS = tuple(field.name for field in fields(Measurements))


def write_csv(runs: Iterable[Record], columns: Sequence[str], out: TextIO) -> None:
    """One row for each run: `columns`, then the measurements."""
    writer = csv.writer(out)
    writer.writerow([*columns, *MEASUREMENT_COLUMNS])
    for run in runs:
        cells = [as_text(run[column]) for column in columns]
        writer.writerow([*cells, *map(run["measurements"].get, MEASUREMENT_COLUMNS)])


def write_json(runs: Iterable[Record], out: TextIO) -> None:
    """An array with one object on each line."""
    encode = json.JSONEncoder(ensure_ascii=False).encode
    out.write("[")
    for number, run in enumerate(runs):
        out.write(f"{',' if number else ''}\n{encode(run)}")
    out.write("\n]\n")


def describe_export(connection: Connection, wanted: RunFilter, limit: int | None) -> str:
    """For the history: how many runs, and which filters. Their values can name a patient."""
    count = sum(1 for _ in matching_ids(connection, wanted, limit or -1))
    used = ", ".join(key for key, value in vars(wanted).items() if value)
    return f"{count} runs, by {used}" if used else f"{count} runs"
