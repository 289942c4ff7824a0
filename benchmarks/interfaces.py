"""The same pictures through the library, `segment` and the service. Part of `product`."""

import io
import statistics
import subprocess
import sys
import time
import uuid
from datetime import datetime
from pathlib import Path

import cv2
from PIL import Image

import funduswatch
from benchmarks.bench_site import say, scratch_site, wait_for
from funduswatch.imaging.sample import sample_dicom

_SIZES = {"0.3 MP": (700, 467), "24 MP": (6000, 4000)}


def _forms(rgb, number: int) -> dict[str, bytes]:
    rgb = rgb.copy()
    rgb[len(rgb) // 2, : number + 1] = 40
    jpeg, ppm = io.BytesIO(), io.BytesIO()
    Image.fromarray(rgb).save(jpeg, "JPEG", quality=92, comment=str(number))
    Image.fromarray(rgb).save(ppm, "PPM")
    # A patient of its own, so that the service has no earlier photograph to compare it with.
    dicom = sample_dicom(rgb, uuid.uuid4().hex, "A^B")
    return {"jpg": jpeg.getvalue(), "ppm": ppm.getvalue(), "dcm": dicom}


def _seconds(work, *arguments) -> float:
    start = time.perf_counter()
    work(*arguments)
    return time.perf_counter() - start


def _segment(source: Path, out: Path) -> None:
    command = [sys.executable, "-m", "funduswatch", "segment", source, "--out", out]
    subprocess.run(command, check=True, capture_output=True)


def _served_seconds(site, folder: Path, done_before: int, files: int) -> float:
    """From the first file's being read to the last one's result."""
    folder.rename(site.incoming / folder.name)
    wait_for(site, "done", done_before + files)
    query = "SELECT at FROM history WHERE run_id > ? ORDER BY event_id"
    first, *_, last = (datetime.fromisoformat(row["at"]) for row in site.query(query, done_before))
    return (last - first).total_seconds()


def measure(photograph: Path, files: int) -> None:
    rgb = cv2.imread(str(photograph), cv2.IMREAD_COLOR_RGB)
    say("Wall seconds an image", "library  segment FILE  segment FOLDER  service")
    with scratch_site() as site, site.serving():
        done = 0
        for label, size in _SIZES.items():
            method = cv2.INTER_AREA if size[0] < rgb.shape[1] else cv2.INTER_CUBIC
            resized = cv2.resize(rgb, size, interpolation=method)
            for number in range(files):
                for suffix, data in _forms(resized, number).items():
                    site.drop(f"{label} {suffix}/{number}.{suffix}", data, site.root)
            for suffix in ("jpg", "ppm", "dcm"):
                folder = site.root / f"{label} {suffix}"
                paths = sorted(folder.iterdir())
                library = [_seconds(lambda p: funduswatch.segment(p).mask, p) for p in paths[:4]]
                figures = (
                    statistics.median(library[1:]),
                    _seconds(_segment, paths[0], site.root / f"one {folder.name}"),
                    _seconds(_segment, folder, site.root / f"all {folder.name}") / files,
                    _served_seconds(site, folder, done, files) / files,
                )
                done += files
                say(f"  {folder.name}", "{:7.3f} {:13.2f} {:15.3f} {:8.3f}".format(*figures))


def measure_small_dicom(photographs: list[Path], files: int) -> None:
    """Folders of small JPEGs and of the same pictures as DICOM take turns in one service."""
    pictures = [
        cv2.resize(
            cv2.imread(path, cv2.IMREAD_COLOR_RGB), _SIZES["0.3 MP"], interpolation=cv2.INTER_AREA
        )
        for path in photographs[:files]
    ]
    seconds, done = {"jpg": [], "dcm": []}, 0
    with scratch_site() as site, site.serving():
        for turn in range(4):
            forms = [_forms(rgb, turn) for rgb in pictures]
            for suffix, series in seconds.items():
                folder = site.root / f"{suffix} {turn}"
                for number, form in enumerate(forms):
                    site.drop(f"{number}.{suffix}", form[suffix], folder)
                series.append(_served_seconds(site, folder, done, len(forms)) / len(forms))
                done += len(forms)
    jpeg, dicom = (statistics.median(series[1:]) for series in seconds.values())
    say(
        "A 0.3 MP DICOM against a JPEG (target 1.5 times)",
        f"{dicom / jpeg:.2f} times: {dicom:.3f} s and {jpeg:.3f} s an image",
    )
    first = seconds["dcm"][0] / seconds["jpg"][0]
    say(
        f"  The first {len(pictures)}, with the loading of pydicom",
        f"{first:.2f} times",
    )
