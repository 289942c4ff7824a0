import os
import random
import shutil
import time
from contextlib import suppress

import pytest

from funduswatch.ingest.scanning import Area, Scanner, Tree
from funduswatch.ingest.settling import BurstDetector, Found, ReadyQueue, Settling
from funduswatch.ingest.share import ChangedError, Stamp, read_chunks, stamp_of


class Clock:
    now = 0.0

    def __call__(self):
        return self.now


def stamp(age_seconds=0):
    return Stamp(1, time.time_ns() - age_seconds * 10**9, 0, True)


@pytest.mark.parametrize("seed", range(8))
def test_after_any_changes_the_scans_alone_report_exactly_what_is_there(tmp_path, seed):
    chance, clock, seen = random.Random(seed), Clock(), {}
    scanner = Scanner(Tree(Area(tmp_path), clock), clock, cpu_share=0.01)
    for step in range(40):
        place = tmp_path.joinpath(*chance.choices("abc", k=chance.randint(1, 3)))
        other = tmp_path / chance.choice("abc")
        with suppress(OSError):
            match chance.choice(["write", "write", "write", "remove", "rename"]):
                case "write":
                    place.parent.mkdir(parents=True, exist_ok=True)
                    place.write_bytes(bytes(step))
                case "remove":
                    shutil.rmtree(place) if place.is_dir() else place.unlink()
                case "rename":
                    place.rename(other)
        for _ in range(3):
            clock.now += 1
            scanner.scan(interval_seconds=1000)
            seen |= dict(scanner.take_changes())
        files = [str(path.relative_to(tmp_path)) for path in tmp_path.rglob("*") if path.is_file()]
        assert {k: v for k, v in seen.items() if v} == {p: stamp_of(tmp_path, p) for p in files}


def test_a_new_file_in_a_large_folder_costs_no_stat_of_the_others(tmp_path, monkeypatch):
    for number in range(600):
        (tmp_path / str(number)).touch()
    tree = Tree(Area(tmp_path), Clock())
    tree.list_next()
    assert len(tree.take_changes()) == 600
    (tmp_path / "new").touch()
    (tmp_path / "7").write_text("overwritten")
    asked, lstat = [], os.lstat
    monkeypatch.setattr(os, "lstat", lambda path: asked.append(path) or lstat(path))
    tree.check_folder("")
    assert [path for path, _ in tree.take_changes()] == ["new"]
    assert len(asked) == 2
    list(tree.each_file())
    assert [path for path, _ in tree.take_changes()] == ["7"]


def started(tmp_path, clock, folders):
    for number in range(folders):
        (tmp_path / str(number)).mkdir()
    tree = Tree(Area(tmp_path), clock)
    scanner = Scanner(tree, clock, cpu_share=0.03)
    scanner.take_changes()
    return tree, scanner


def test_after_a_start_the_round_of_folders_lists_only_one_that_changed(tmp_path, monkeypatch):
    tree, _ = started(tmp_path, Clock(), 50)
    (tmp_path / "7/eye.jpg").touch()
    os.utime(tmp_path / "7", (1, 1))
    listed, listdir = [], os.listdir
    monkeypatch.setattr(os, "listdir", lambda path: listed.append(path) or listdir(path))
    list(tree.each_folder())
    assert [path for path, _ in tree.take_changes()] == ["7/eye.jpg"]
    assert listed == [f"{tmp_path}/7"]


def test_a_change_that_hides_behind_a_folders_rounded_times_is_found(tmp_path, monkeypatch):
    clock = Clock()
    tree, _ = started(tmp_path, clock, 300)
    lstat, frozen = os.lstat, {f"{tmp_path}/0": os.lstat(tmp_path / "0")}
    monkeypatch.setattr(os, "lstat", lambda path: frozen.get(path) or lstat(path))
    list(tree.each_unconfirmed())
    (tmp_path / "0/eye.jpg").touch()
    clock.now = 3
    for _ in range(2):
        list(tree.each_unconfirmed())
    assert [path for path, _ in tree.take_changes()] == ["0/eye.jpg"]
    assert list(tree.each_unconfirmed()) == []


def test_a_slow_server_is_asked_in_short_slices_for_a_part_of_the_time(tmp_path, monkeypatch):
    clock, lstat = Clock(), os.lstat
    _, scanner = started(tmp_path, clock, 3000)

    def slow(path):
        clock.now += 0.0005
        return lstat(path)

    monkeypatch.setattr(os, "lstat", slow)
    scanner.scan(interval_seconds=2)
    slices = []
    while scanner.has_work:
        before = clock.now
        scanner.take_changes()
        slices.append(clock.now - before)
    assert max(slices) < 0.45
    assert 0.9 < sum(slices) < 1.4


def test_a_file_settles_only_once_it_has_been_still_and_a_temporary_one_much_later():
    clock = Clock()
    settling = Settling(1, 600, clock)
    for clock.now, path in [(0, "a.jpg.part"), (0, "a.jpg"), (0.2, "b.jpg"), (0.9, "a.jpg")]:
        settling.hold(Found(path, stamp(), "", False))
    order = []
    for clock.now in (1.1, 1.3, 2, 599, 600):
        order.append([found.path for found in settling.take_settled()])
    assert order == [[], ["b.jpg"], ["a.jpg"], [], ["a.jpg.part"]]


def test_a_capture_is_told_from_an_archive_that_is_being_copied_in():
    clock = Clock()
    bursts, line = BurstDetector(clock), ReadyQueue()
    archive = [(f"import/{number}.jpg", stamp()) for number in range(20)]
    archive += [(f"patient {number}/eye.jpg", stamp(86400)) for number in range(20)]
    line.add(bursts.judge(archive))
    line.add(bursts.judge([("camera/eye.jpg", stamp())]))
    line.add(bursts.judge([("import/more.jpg", stamp())]))
    assert [line.take().path for _ in range(3)][0::2] == ["camera/eye.jpg", "import/more.jpg"]
    clock.now = 60
    assert not bursts.judge([("import/capture.jpg", stamp())])[0].is_bulk


def test_a_file_that_changes_while_it_is_read_is_not_taken(tmp_path):
    file = tmp_path / "eye.jpg"
    file.write_bytes(bytes(3 << 20))
    chunks = read_chunks(tmp_path, "eye.jpg", stamp_of(tmp_path, "eye.jpg"))
    next(chunks)
    with file.open("ab") as more:
        more.write(b"more")
    with pytest.raises(ChangedError):
        list(chunks)


def test_a_folder_swapped_for_a_link_is_not_followed(tmp_path):
    (tmp_path / "share/room").mkdir(parents=True)
    (tmp_path / "share/room/eye.jpg").write_text("picture")
    settled = stamp_of(tmp_path / "share", "room/eye.jpg")
    (tmp_path / "share/room").rename(tmp_path / "outside")
    (tmp_path / "share/room").symlink_to(tmp_path / "outside")
    with pytest.raises(ChangedError):
        list(read_chunks(tmp_path / "share", "room/eye.jpg", settled))
