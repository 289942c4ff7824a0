"""Pictures of the review page for the manual.

All are made from the CC0 sample photograph. The patients and the scale are invented, and a visit
is simulated by turning the picture and changing its light. A right eye is the sample mirrored.

python -m benchmarks.screenshots docs/images [--all]
"""

import argparse
import io
import tempfile
from collections.abc import Iterable, Iterator
from datetime import datetime, timedelta
from pathlib import Path

import cv2
import numpy as np
import pydicom
import skimage.data
from numpy.typing import NDArray

from benchmarks.many_runs import grow
from funduswatch.imaging.sample import sample_dicom
from tests.support.browser import chromium, review_server
from tests.support.service import Site

PATIENTS = ("Sample^Ana", "Example^Ben", "Specimen^Cleo", "Model^Dev", "Trial^Eva")
FOLLOWED, DAYS_AGO = 3, (1130, 745, 350)
File = tuple[str, bytes]


def simulated(eye: str, degrees: float, light: float = 1) -> NDArray[np.uint8]:
    retina = skimage.data.retina()
    turn = cv2.getRotationMatrix2D((retina.shape[1] / 2, retina.shape[0] / 2), degrees, 1)
    rgb = cv2.warpAffine(retina, turn, retina.shape[1::-1], flags=cv2.INTER_CUBIC)
    return cv2.convertScaleAbs(rgb[:, ::-1] if eye == "R" else rgb, alpha=light)


def capture(rgb: NDArray[np.uint8], patient: int, eye: str, days_ago: int = 0) -> File:
    who = f"P10{patient}", PATIENTS[patient]
    image = pydicom.dcmread(io.BytesIO(sample_dicom(rgb, *who, f"Room {patient % 2 + 1}", eye)))
    image.StudyDate = f"{datetime.now().astimezone() - timedelta(days_ago):%Y%m%d}"
    file = io.BytesIO()
    image.save_as(file)
    return f"{who[0]}_{image.StudyDate}_{eye}.dcm", file.getvalue()


def todays_captures() -> Iterator[File]:
    for number in range(2 * len(PATIENTS)):
        patient, eye = number // 2, "LR"[number % 2]
        rgb = simulated(eye, 2 * patient - 6)
        spoilt = {2: rgb // 9, 5: np.ones_like(rgb), 8: cv2.GaussianBlur(rgb, (0, 0), 9)}
        yield capture(spoilt.get(number, rgb), patient, eye)


def earlier_visits() -> Iterator[File]:
    for number, days_ago in enumerate(DAYS_AGO):
        for eye, degrees in (("L", 5 - 4 * number), ("R", 3 * number - 4)):
            yield capture(simulated(eye, degrees, 0.8 + number / 15), FOLLOWED, eye, days_ago)


def take_in(clinic: Site, files: Iterable[File]) -> None:
    for name, data in files:
        clinic.drop(name, data)
        clinic.until(lambda name=name: clinic.statuses(name) in (["done"], ["rejected"]))
    clinic.until(lambda: not clinic.query("SELECT * FROM comparison_queue"))


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("folder", type=Path)
    parser.add_argument("--all", action="store_true", help="also the pages that the manual omits")
    given = parser.parse_args()
    with tempfile.TemporaryDirectory() as scratch, chromium() as browser:
        clinic = Site(Path(scratch), micrometres_per_pixel={"1411x1411": 8.5})
        with clinic.serving(), review_server(clinic) as (_, address, token):
            page = browser.new_page(base_url=address)

            def shoot(name: str, where: str = "", width: int = 1440, height: int = 900) -> None:
                page.set_viewport_size({"width": width, "height": height})
                if where:
                    page.goto(where)
                page.wait_for_load_state("networkidle")
                page.screenshot(path=given.folder / f"{name}.jpg", quality=88)

            take_in(clinic, todays_captures())
            shoot("review", f"/?token={token}", height=1130)
            page.goto("/runs/7")
            for layer in ("Zones", "CRAE and CRVE vessels"):
                page.get_by_label(layer).check()
            shoot("review-image")
            take_in(clinic, earlier_visits())
            shoot("review-patient", f"/patient?id=P10{FOLLOWED}", height=1310)
            if given.all:
                shoot("two-visits", "/runs/11/compare/7")
                shoot("flagged", "/runs/9")
                shoot("rejected", "/runs/6")
                shoot("search", "/search?search=s")
                shoot("phone", "/", width=390)
        if given.all:
            grow(clinic.settings.database, 6000, days=25)
            with review_server(clinic) as (_, address, token):
                shoot("cameras", f"{address}/cameras?token={token}")


if __name__ == "__main__":
    main()
