"""Writes the catalogue's table into measurements.md. With --check, exits 1 if it is out of date.

The figures beside each definition stay as they are. `benchmarks.measurements` prints new ones.
"""

import re
import sys
from collections.abc import Iterator
from pathlib import Path

from funduswatch.measures.catalogue import CATALOGUE, KINDS, REGIONAL, ZONES, regional_name

FIGURES = ("Shot to shot", "Quarter size", "Blurred", "30° crop")
HEADING = f"| Name | Definition | {' | '.join(FIGURES)} |\n|{'---|' * (2 + len(FIGURES))}\n"


def rows() -> Iterator[tuple[str, str, list[str]]]:
    """Each row's name and definition, and a key for each measurement that it stands for."""
    left = {each.name: each for each in CATALOGUE}
    regional = [
        (zone, [left.pop(regional_name(kind, each.name, zone)) for kind in KINDS])
        for each in REGIONAL
        for zone in ("", *ZONES)
    ]
    for zone, group in [*(("", [each]) for each in left.values()), *regional]:
        each, keys = group[0], [next(iter(one.keys)) for one in group]
        name = f"{each.name}_*" if len(each.keys) > 1 else keys[0]
        name = name.replace(KINDS[0], "KIND") if len(group) > 1 else name
        yield (
            f"`{name}`",
            f"The same in zone {zone[-1].upper()}" if zone else each.explanation,
            keys,
        )


def table(figures: dict[str, list[str]]) -> str:
    """The table, with the cells of `FIGURES` by the row's name."""
    lines = ([name, text, *figures.get(name, [""] * len(FIGURES))] for name, text, _ in rows())
    return HEADING + "".join(f"| {' | '.join(cells)} |\n" for cells in lines)


def rewritten(old: re.Match[str]) -> str:
    lines = (line[2:-2].split(" | ") for line in old[1].splitlines())
    return table({cells[0]: cells[2:] for cells in lines})


if __name__ == "__main__":
    page = Path(__file__).with_name("measurements.md")
    text, count = re.subn(re.escape(HEADING) + r"((?:\|.*\n)*)", rewritten, page.read_text())
    if "--check" in sys.argv:
        sys.exit(count != 1 or text != page.read_text())
    page.write_text(text)
