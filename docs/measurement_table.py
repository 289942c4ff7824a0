"""Writes the catalogue's table into measurements.md. With --check, exits 1 if it is out of date."""

import re
import sys
from pathlib import Path

from funduswatch.measures.catalogue import CATALOGUE

HEADING = "| Name | Definition |\n|---|---|\n"

rows = ""
for each in CATALOGUE:
    name = f"{each.name}_*" if len(each.keys) > 1 else next(iter(each.keys))
    rows += f"| `{name}` | {each.explanation} |\n"
page = Path(__file__).with_name("measurements.md")
text = re.sub(
    re.escape(HEADING) + r"(\|.*\n)+", lambda _: HEADING + rows, page.read_text(), count=1
)
if "--check" in sys.argv:
    sys.exit(text != page.read_text())
page.write_text(text)
