"""Writes the records as CSV or JSON."""

import csv
import json
from typing import TextIO

from funduswatch.core.spreadsheet import as_text
from funduswatch.measures.catalogue import KEYS
from funduswatch.store.records import Export

# Later columns follow the measurements, so a spreadsheet's references keep their meaning.
_LAST_BEFORE_MEASUREMENTS = "finished_at"


def write_csv(export: Export, out: TextIO) -> None:
    """Write a heading and a row for each run, with a column for each measurement."""
    split = export.columns.index(_LAST_BEFORE_MEASUREMENTS) + 1
    # Numbers stay text: reading and printing them again would give the same digits, slowly.
    decode = json.JSONDecoder(parse_float=str).decode
    writer = csv.writer(out)
    writer.writerow([*export.columns[:split], *KEYS, *export.columns[split:]])
    for *values, measurements in export.rows:
        cells = list(map(as_text, values))
        cells[split:split] = map(decode(measurements).get, KEYS)
        writer.writerow(cells)


def write_json(export: Export, out: TextIO) -> None:
    """Write the runs as a JSON array, with one object on each line."""
    encode = json.JSONEncoder(ensure_ascii=False).encode
    out.write("[")
    for number, (*values, measurements) in enumerate(export.rows):
        run = encode(dict(zip(export.columns, values, strict=True))).removesuffix("}")
        out.write(f'{"," if number else ""}\n{run}, "measurements": {measurements}}}')
    out.write("\n]\n")
