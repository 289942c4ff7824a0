"""Pictures of the review page for the manual, from the CC0 sample under invented names.

python -m benchmarks.screenshots docs/images [--all]
"""

import argparse
import tempfile
from collections.abc import Iterator
from pathlib import Path

import cv2
import numpy as np
import skimage.data

from benchmarks.many_runs import grow
from funduswatch.imaging.sample import sample_dicom
from tests.support.browser import chromium, review_server
from tests.support.clinic import make_clinic
from tests.support.service import until

PATIENTS = ("Sample^Ana", "Example^Ben", "Specimen^Cleo", "Model^Dev", "Trial^Eva")


def captures() -> Iterator[tuple[str, bytes]]:
    retina = skimage.data.retina()
    centre = (retina.shape[1] / 2, retina.shape[0] / 2)
    for number in range(2 * len(PATIENTS)):
        patient, eye = number // 2, "LR"[number % 2]
        turn = cv2.getRotationMatrix2D(centre, 2 * patient - 6, 1)
        rgb = cv2.warpAffine(retina, turn, retina.shape[1::-1], flags=cv2.INTER_CUBIC)
        rgb = np.ascontiguousarray(rgb[:, ::-1] if eye == "R" else rgb)
        spoilt = {2: rgb // 9, 8: cv2.GaussianBlur(rgb, (0, 0), 9)}.get(number, rgb)
        if number == 5:
            spoilt = np.full_like(rgb, 1)
        data = sample_dicom(
            spoilt, f"P10{patient}", PATIENTS[patient], f"Room {patient % 2 + 1}", eye
        )
        yield f"P10{patient}_{eye}.dcm", data


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("folder", type=Path)
    parser.add_argument("--all", action="store_true", help="also the pages that the manual omits")
    given = parser.parse_args()
    with tempfile.TemporaryDirectory() as scratch, chromium() as browser:
        clinic = make_clinic(Path(scratch), {})
        with clinic.serving(), review_server(clinic) as (_, address, token):
            for number, (name, data) in enumerate(captures(), start=1):
                clinic.drop(name, data)
                until(lambda n=number: len(clinic.audit("--status", "done,rejected")) == n)
            page = browser.new_page(viewport={"width": 1440, "height": 820}, base_url=address)

            def shoot(name: str, where: str | None = None) -> None:
                if where:
                    page.goto(where)
                page.wait_for_load_state("networkidle")
                page.screenshot(path=given.folder / f"{name}.jpg", quality=88)

            shoot("review", f"/?token={token}")
            page.goto("/runs/7")
            page.locator("#stage").dblclick(position={"x": 330, "y": 280})
            shoot("review-image")
            if given.all:
                shoot("flagged", "/runs/9")
                shoot("rejected", "/runs/6")
                shoot("search", "/search?search=s")
                page.set_viewport_size({"width": 390, "height": 820})
                shoot("phone", "/")
                page.set_viewport_size({"width": 1440, "height": 820})
        if given.all:
            grow(clinic.settings.database, 6000, days=25)
            with review_server(clinic) as (_, address, token):
                shoot("cameras", f"{address}/cameras?token={token}")


if __name__ == "__main__":
    main()
