"""The whole product, with default settings and every output on.

python -m benchmarks.product DATA_FOLDER [--only PART...] [--scale 0.1]

It needs the `benchmarks` extra, root and bindfs for the mount that raises no events, and 25 GB in
the temporary folder.
"""

import argparse
from pathlib import Path

from benchmarks import interfaces, large_share, throughput


def main() -> None:
    parts = ("interfaces", "dicom", "drain", "latency", "backlog", "handled", "burst")
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("data", type=Path)
    parser.add_argument("--only", nargs="+", choices=parts, default=parts)
    parser.add_argument("--scale", type=float, default=1, help="Multiplies every count and wait.")
    given = parser.parse_args()

    def scaled(full: int) -> int:
        return max(3, round(full * given.scale))

    paths = sorted((given.data / "hrf" / "images").iterdir())
    photographs = [path.read_bytes() for path in paths]
    if "interfaces" in given.only:
        interfaces.measure(paths[0], scaled(12))
    if "dicom" in given.only:
        interfaces.measure_small_dicom(paths, scaled(30))
    if "drain" in given.only:
        throughput.measure_draining(paths, scaled(200))
    if "latency" in given.only:
        throughput.measure_latency(photographs, scaled(20))
    if "backlog" in given.only:
        throughput.measure_backlog(photographs, scaled(5000), scaled(20))
    if "handled" in given.only:
        for total in (10_000, 100_000):
            large_share.measure_handled(photographs, scaled(total), scaled(3), scaled(12))
    if "burst" in given.only:
        for total in (1000, 10_000):
            large_share.measure_burst(scaled(total))


if __name__ == "__main__":
    main()
