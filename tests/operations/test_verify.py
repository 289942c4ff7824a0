import hashlib
import os
import shutil

import pytest

from funduswatch.imaging.encode import encode_png
from funduswatch.imaging.masks import decode_mask

SCAN = "Lovelace Ada/scan.dcm"


def flip_a_bit(path):
    data = bytearray(path.read_bytes())
    data[len(data) // 2] ^= 1
    path.write_bytes(data)


def test_untouched_records_pass_and_recompute_to_the_same_masks(shared_clinic):
    report = shared_clinic.run("verify", "--recompute", "--sample", "3")
    assert "7 runs" in report
    assert "3 recomputed masks. All is as recorded." in report


def test_every_altered_file_is_named(clinic):
    files = [
        *clinic.output(SCAN, "").iterdir(),
        clinic.original(SCAN),
        *(clinic.root / "state/models").iterdir(),
    ]
    for path in files:
        flip_a_bit(path)
    lines = clinic.run("verify", "--recompute", code=1).splitlines()[:-1]
    assert all(line.startswith("ALTERED") for line in lines)
    assert sorted(line.split(": ", 1)[1] for line in lines) == sorted(map(str, files))


def test_missing_files_are_named_and_a_filter_narrows_the_check(clinic):
    clinic.original(SCAN).unlink()
    shutil.rmtree(clinic.output("=1+1.jpg", ""))
    report = clinic.run("verify", code=1)
    assert f"MISSING original of run {clinic.row(SCAN)['run_id']}" in report
    assert report.count("MISSING output") == 5
    clinic.run("verify", "--patient", "P1000")


def test_a_pipe_in_an_outputs_place_does_not_hang_the_check(clinic):
    clinic.output(SCAN, "mask.png").unlink()
    os.mkfifo(clinic.output(SCAN, "mask.png"))
    assert "ALTERED output" in clinic.run("verify", code=1)


@pytest.mark.parametrize(
    ("changes", "message"),
    [
        (["DROP TRIGGER events_no_update"], "no longer append-only"),
        (["DROP TRIGGER events_no_delete", "DELETE FROM events WHERE id = 3"], "missing from the"),
        (["DELETE FROM runs WHERE id = 2"], "records that are gone"),
        (["UPDATE runs SET mask_sha256 = 'x'"], "record of the mask"),
        (["DELETE FROM outputs"], "record of the mask"),
    ],
)
def test_edited_records_are_noticed(clinic, changes, message):
    for change in changes:
        clinic.sql(change)
    assert message in clinic.run("verify", code=1)


def test_a_damaged_page_of_the_database_is_noticed(clinic):
    ((page,),) = clinic.sql("SELECT rootpage FROM sqlite_master WHERE name = 'attempts'")
    with clinic.settings.database.open("r+b") as file:
        file.seek((page - 1) * 4096)
        file.write(bytes(4096))
    assert "damaged" in clinic.run("verify", code=1).lower()


@pytest.mark.parametrize(("changed_px", "code"), [(0, 0), (3, 1)])
def test_recompute_catches_a_mask_that_was_replaced_with_its_hash(clinic, changed_px, code):
    path = clinic.output(SCAN, "mask.png")
    mask = decode_mask(path.read_bytes()).copy()
    mask[200, :changed_px] ^= True
    path.write_bytes(encode_png(mask) + b"other bytes")
    forged = hashlib.sha256(path.read_bytes()).hexdigest(), clinic.row(SCAN)["run_id"]
    clinic.sql("UPDATE runs SET mask_sha256 = ? WHERE id = ?", *forged)
    clinic.sql("UPDATE outputs SET sha256 = ? WHERE run_id = ? AND name = 'mask.png'", *forged)
    clinic.run("verify")
    report = clinic.run("verify", "--recompute", "--name", "scan", code=code)
    assert ("3 of 160000 pixels change" in report) == bool(changed_px)
