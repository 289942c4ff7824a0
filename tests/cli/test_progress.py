import sys

from funduswatch.cli.progress import ProgressReport
from funduswatch.training.progress import part_of


def work(seconds_each):
    """Two steps at an even pace: two items, then eight."""
    now = [0.0]
    report = ProgressReport(lambda: now[0])
    for items in (report(range(2), "Reading", 0.2), part_of(report, 0.8)(range(8), "Fitting")):
        for _ in items:
            now[0] += seconds_each


def test_a_log_gets_the_share_done_and_the_time_left(capsys):
    work(16)
    assert capsys.readouterr().err.splitlines() == [
        "  0%  Reading",
        " 20%  Fitting, about 2 min left",
        " 40%  Fitting, about 2 min left",
        " 60%  Fitting, about 1 min left",
        " 80%  Fitting, under a minute left",
    ]


def test_a_terminal_gets_one_line_that_is_cleared_at_the_end(capsys, monkeypatch):
    monkeypatch.setattr(sys.stderr, "isatty", lambda: True)
    work(60)
    shown = capsys.readouterr().err
    assert "\n" not in shown
    assert "\r 70%  Fitting, about 3 min left" in shown
    assert shown.endswith("\r\x1b[K")
