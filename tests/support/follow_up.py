"""A clinic in which patient P1 has come three times, with the usual mishaps."""

from funduswatch.imaging.decode import decode_image
from funduswatch.imaging.encode import encode_jpeg
from tests.support.service import Site
from tests.support.shots import PATTERNS, shot

FIRST, SECOND, THIRD = (f"P1_{year}0301_1_OS.jpg" for year in (2024, 2025, 2026))
MISFILED, RIGHT, UNDATED = "P1_20260301_2_OS.jpg", "P1_20260301_1_OD.jpg", "P1_1_OS.jpg"
TWINS, DARK = ("P2_1_OS.jpg", "P3_1_OS.jpg"), "dark.jpg"
DATE_PATTERNS = [r"_(?P<year>\d{4})(?P<month>\d\d)(?P<day>\d\d)_"]


def make_follow_up(root):
    """The visits arrive out of order, and the misfiled photograph last."""
    clinic = Site(root, patient_id_patterns=PATTERNS, taken_at_patterns=DATE_PATTERNS)
    rgb = decode_image(shot("a", 8)).rgb
    files = {THIRD: shot("a", 12), FIRST: shot("a", 6), SECOND: shot("a", 9)}
    files |= {f"again/{THIRD}": files[THIRD], UNDATED: shot("a", 7)}
    files |= {RIGHT: encode_jpeg(rgb[:, ::-1]), DARK: encode_jpeg(rgb // 12)}
    files |= dict.fromkeys(TWINS, shot("a", 10)) | {MISFILED: shot("b", 9)}
    with clinic.serving():
        for name, data in files.items():
            clinic.drop(name, data)
            clinic.expect(name, "done")
        clinic.until(lambda: not clinic.query("SELECT * FROM comparison_queue"))
    return clinic


def run_id(clinic, name):
    return clinic.rows(name)[0]["run_id"]


def run_url(clinic, name, other=None):
    """The page of one file, or of two together."""
    return f"/runs/{run_id(clinic, name)}" + (f"/compare/{run_id(clinic, other)}" if other else "")
