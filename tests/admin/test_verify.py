import hashlib
import os
import re
import shutil
from types import SimpleNamespace

import pytest

from funduswatch.admin import verify
from funduswatch.imaging.encode import encode_png
from funduswatch.imaging.masks import decode_mask
from funduswatch.store.history import chain_hash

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
    assert report.count("MISSING output") == 8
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
    clinic.zero_a_page("attempts")
    assert "damaged" in clinic.run("verify", code=1).lower()


@pytest.mark.parametrize(("changed_px", "code"), [(0, 0), (3, 1)])
def test_recompute_compares_masks_by_their_pixels(clinic, monkeypatch, changed_px, code):
    mask = decode_mask(clinic.output(SCAN, "mask.png").read_bytes()).copy()
    mask[200, :changed_px] ^= True
    again = SimpleNamespace(files={"mask.png": encode_png(mask) + b"other bytes"})
    monkeypatch.setattr(verify, "recompute", lambda *_: again)
    report = clinic.run("verify", "--recompute", "--name", "scan", code=code)
    assert ("3 of 160000 pixels change" in report) == bool(changed_px)


@pytest.mark.parametrize("has_file", [True, False], ids=["with the file", "after retention"])
@pytest.mark.parametrize(
    ("change", "part"),
    [
        ("identifiers SET patient_id = 'P101'", "patient_id"),
        ("identifiers SET patient_name = 'King^Ada'", "patient_name"),
        ("identifiers SET source_path = 'other.dcm'", "source"),
        ("identifiers SET dicom = json_set(dicom, '$.accession_number', 'A1')", "dicom"),
        ("runs SET eye = 'R'", "eye"),
        ("runs SET flags = 'too_dark'", "flags"),
        ("runs SET camera = 'Cam B'", "camera"),
        ("runs SET model_id = (SELECT max(id) FROM models)", "model"),
        ("runs SET received_at = '2020-01-01T00:00:00.000Z'", "received_at"),
        ("runs SET finished_at = '2020-01-01T00:00:00.000Z'", "finished_at"),
        ("runs SET status = 'skipped'", "status"),
        (
            "results SET measurements = json_set(measurements, '$.tortuosity_ratio', 2)",
            "measurements",
        ),
        ("results SET metadata = json_set(metadata, '$.vessel_px', 1)", "vessel_px"),
        ("results SET metadata = '{}'", "the result"),
    ],
)
def test_a_record_that_disagrees_with_its_result_is_named(clinic, change, part, has_file):
    clinic.run("models", "add", "icf")
    run_id = clinic.row(SCAN)["run_id"]
    if not has_file:
        shutil.rmtree(clinic.output(SCAN, ""))
        clinic.sql("INSERT INTO expired_results VALUES (?)", run_id)
    clinic.sql(f"UPDATE {change} WHERE rowid = ?", run_id)
    report = clinic.run("verify", code=1)
    assert f"record of {part} of run {run_id}:" in report or not has_file
    assert f" of run {run_id}:" in report


def test_a_result_that_was_forged_together_with_its_record_contradicts_the_history(clinic):
    file, run_id = (
        clinic.output("P1000_OS.jpg", "result.json"),
        clinic.row("P1000_OS.jpg")["run_id"],
    )
    file.write_text(file.read_text().replace('"eye": "L"', '"eye": "R"', 1))
    clinic.sql("UPDATE runs SET eye = 'R' WHERE id = ?", run_id)
    forged = hashlib.sha256(file.read_bytes()).hexdigest()
    clinic.sql(
        "UPDATE outputs SET sha256 = ? WHERE run_id = ? AND name = ?", forged, run_id, file.name
    )
    report = clinic.run("verify", code=1)
    assert "the hash of result.json" in report
    assert "Found 1 fault." in report


def test_a_moved_result_is_checked_where_it_is_and_one_without_a_record_is_reported(clinic):
    outbox = clinic.root / "outbox"
    folder = clinic.output(SCAN, "").rename(outbox / "seen by the doctor")
    clinic.run("verify")
    flip_a_bit(folder / "mask.png")
    assert f"{folder}/mask.png" in clinic.run("verify", code=1)
    flip_a_bit(folder / "mask.png")
    shutil.copytree(folder, clinic.root / "kept")
    clinic.run("forget", "--patient", "P100", "--yes")
    shutil.copytree(clinic.root / "kept", outbox / "back again")
    assert f"UNKNOWN result, which no record has: {outbox}/back again" in clinic.run(
        "verify", code=1
    )
    clinic.run("forget", "--patient", "P100", "--yes")
    clinic.run("verify")


@pytest.mark.parametrize("cover", ["none", "new hashes", "cut off"])
def test_a_rewritten_history_fails_against_itself_or_against_a_noted_head(clinic, cover):
    head = re.search(r"Head of the history: (\S+)", clinic.run("verify"))[1]
    clinic.run("forget", "--patient", "P1000", "--yes")
    clinic.run("verify", "--head", head)
    triggers = clinic.sql("SELECT name, sql FROM sqlite_master WHERE name LIKE 'events_no_%'")
    for name, _ in triggers:
        clinic.sql(f"DROP TRIGGER {name}")
    if cover == "cut off":
        clinic.sql("DELETE FROM events WHERE id >= ?", int(head.split("-")[0]))
    else:
        clinic.sql("UPDATE events SET actor = 'somebody else' WHERE id = 2")
    previous = ""
    for *values, _ in clinic.sql("SELECT * FROM events") if cover == "new hashes" else ():
        previous = chain_hash(previous, values)
        clinic.sql("UPDATE events SET hash = ? WHERE id = ?", previous, values[0])
    for _, sql in triggers:
        clinic.sql(sql)
    assert "history" in clinic.run("verify", "--head", head, code=1)
    if cover != "cut off":
        clinic.run("verify", code=int(cover == "none"))


def test_exports_and_verifications_are_recorded_without_a_name(clinic):
    clinic.run("audit", "--patient", "P100", "--out", clinic.root / "export.csv")
    clinic.run("verify", "--patient", "P100")
    clinic.run("verify")
    events = clinic.sql("SELECT kind, detail FROM history ORDER BY event_id")[-3:]
    assert [kind for kind, _ in events] == ["exported", "partly_verified", "verified"]
    assert events[0][1] == "3 runs, by patient"
    assert "P100" not in str(clinic.sql("SELECT * FROM history"))
