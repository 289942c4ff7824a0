import shutil
import stat

import pytest

from funduswatch.admin import backup
from funduswatch.imaging.encode import encode_jpeg
from tests.support.clinic import photograph
from tests.support.service import until

SCAN = "Lovelace Ada/scan.dcm"


def backups(clinic):
    return sorted((clinic.root / "backups").iterdir())


def in_backup(clinic, folder, source_path):
    return folder / clinic.original(source_path).relative_to(clinic.root / "state")


def test_backup_under_load_restores_to_a_service_that_carries_on(clinic, retina):
    with clinic.serving():
        for number in range(12):
            clinic.drop(f"new/{number}.jpg", encode_jpeg(photograph(retina, 410 + number)))
            clinic.drop(f"new/{number}.pdf", b"%PDF-1.4\n" + bytes([65 + number]))
        until(lambda: clinic.audit("--name", "new/", "--status", "done"))
        clinic.run("backup")
    shutil.rmtree(clinic.root / "state")

    clinic.run("restore", backups(clinic)[0])
    clinic.run("verify")
    clinic.serve_once()
    clinic.run("verify", "--recompute", "--sample", "2")
    statuses = [run["status"] for run in clinic.audit("--name", "new/")]
    assert sorted(statuses) == ["done"] * 12 + ["skipped"] * 12
    assert len(clinic.audit()) == 7 + 24
    assert clinic.sql("SELECT count(*) FROM history WHERE kind = 'restored'") == [(1,)]


def test_backups_are_private_share_unchanged_files_and_rotate(clinic):
    clinic.configure(backups_kept=2)
    for _ in range(3):
        clinic.run("backup")
    (clinic.root / "backups/funduswatch-notes").mkdir()
    clinic.run("backup")
    older, newer, _notes = backups(clinic)
    assert in_backup(clinic, older, SCAN).samefile(in_backup(clinic, newer, SCAN))
    assert not in_backup(clinic, newer, SCAN).samefile(clinic.original(SCAN))
    assert stat.S_IMODE(newer.stat().st_mode) == 0o700
    assert clinic.sql("SELECT count(*) FROM history WHERE kind = 'backup'") == [(4,)]


def test_a_folder_named_by_hand_is_never_pruned(clinic):
    clinic.configure(backups_kept=1)
    for _ in range(2):
        clinic.run("backup", clinic.root / "backups")
    assert len(backups(clinic)) == 2


def test_damage_in_one_backup_does_not_pass_to_the_next(clinic):
    clinic.run("backup")
    in_backup(clinic, backups(clinic)[0], SCAN).write_bytes(b"rot")
    clinic.run("backup")
    fresh = in_backup(clinic, backups(clinic)[1], SCAN)
    assert fresh.read_bytes() == clinic.original(SCAN).read_bytes()


def test_a_lost_original_fails_the_backup_and_the_restore_but_the_rest_is_saved(clinic):
    lost = clinic.original(SCAN)
    lost.unlink()
    assert str(lost) in clinic.run("backup", code=1)
    shutil.rmtree(clinic.root / "state")
    assert lost.name in clinic.run("restore", backups(clinic)[0], code=1)
    clinic.run("verify", "--name", ".jpg")


def test_a_file_that_is_skipped_during_the_backup_is_no_loss(clinic, monkeypatch):
    run_id, original = clinic.row(SCAN)["run_id"], clinic.original(SCAN)
    clinic.sql("UPDATE runs SET status = 'queued' WHERE id = ?", run_id)
    shutil.rmtree(clinic.output("Lovelace Ada/P100_OD.jpg", "").parent)
    copy_database = backup.copy_database

    def copy_then_skip(*arguments):
        copy_database(*arguments)
        clinic.sql("UPDATE runs SET status = 'skipped', original_kept = 0 WHERE id = ?", run_id)
        original.unlink()

    with monkeypatch.context() as patch:
        patch.setattr(backup, "copy_database", copy_then_skip)
        clinic.run("backup")
    shutil.rmtree(clinic.root / "state")
    clinic.run("restore", backups(clinic)[0])
    assert clinic.row(SCAN)["status"] == "skipped"


def test_restore_never_replaces_a_database_or_uses_a_damaged_one(clinic):
    clinic.run("backup")
    (folder,) = backups(clinic)
    assert "already has a database" in clinic.run("restore", folder, code=1)
    shutil.rmtree(clinic.root / "state")
    assert "not a backup" in clinic.run("restore", folder.parent, code=1)
    copy = folder / "funduswatch.db"
    copy.write_bytes(copy.read_bytes()[:20_000])
    assert "damaged" in clinic.run("restore", folder, code=1)
    assert not clinic.settings.database.exists()


def test_a_backup_is_not_written_where_staff_or_intake_would_see_it(shared_clinic):
    assert "cannot lie inside" in shared_clinic.run(
        "backup", shared_clinic.root / "outbox/b", code=1
    )


@pytest.mark.parametrize("table", ["results", "identifiers", "events"])
def test_a_damaged_database_is_never_backed_up_over_the_good_backups(clinic, table):
    clinic.configure(backups_kept=1)
    clinic.run("backup")
    good = backups(clinic)
    clinic.zero_a_page(table)
    for _ in range(2):
        assert "damaged" in clinic.run("backup", code=1)
    assert backups(clinic) == good
    if table == "results":
        assert "The last backup failed" in clinic.run("status", code=2)
    shutil.rmtree(clinic.root / "state")
    clinic.run("restore", *good)
    clinic.run("verify")


def test_rotation_goes_on_past_a_lost_original_and_keeps_any_good_copy(clinic):
    clinic.configure(backups_kept=2)
    clinic.original("=1+1.jpg").unlink()
    clinic.run("backup", code=1)
    whole = clinic.original(SCAN).read_bytes()
    clinic.original(SCAN).unlink()
    clinic.run("backup", code=1)
    in_backup(clinic, backups(clinic)[1], SCAN).unlink()
    for _ in range(3):
        clinic.run("backup", code=1)
    assert [in_backup(clinic, each, SCAN).read_bytes() for each in backups(clinic)] == [whole] * 2


def test_the_last_backup_from_before_the_history_was_altered_stays(clinic):
    clinic.configure(backups_kept=1)
    clinic.run("backup")
    (good,) = backups(clinic)
    clinic.sql("DROP TRIGGER events_no_update")
    for _ in range(3):
        assert "altered" in clinic.run("backup", code=1)
    oldest, newest = backups(clinic)
    assert oldest == good
    shutil.rmtree(clinic.root / "state")
    assert "Restored" in clinic.run("restore", newest, code=1)


@pytest.mark.parametrize("loss", ["emptied", "deleted", "without tables"])
def test_a_lost_database_never_becomes_a_new_site(clinic, loss):
    clinic.run("backup")
    for path in clinic.settings.state.glob("funduswatch.db*"):
        path.unlink()
    if loss != "deleted":
        clinic.settings.database.touch()
    if loss == "without tables":
        clinic.sql("PRAGMA journal_mode = WAL")
    for words, code in [(["serve", "--once"], 1), (["models", "add", "icf"], 1), (["status"], 3)]:
        assert "funduswatch restore" in clinic.run(*words, code=code)
    if loss != "without tables":
        clinic.run("restore", *backups(clinic))
        clinic.run("verify")


def test_an_emptied_backup_is_refused(clinic):
    clinic.run("backup")
    (backups(clinic)[0] / "funduswatch.db").write_bytes(b"")
    shutil.rmtree(clinic.root / "state")
    assert "damaged" in clinic.run("restore", *backups(clinic), code=1)
