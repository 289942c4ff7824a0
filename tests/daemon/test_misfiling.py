"""Which photographs are compared and flagged, with a table in the place of the vessels."""

import itertools
import random
from dataclasses import replace

import pytest

from funduswatch.daemon.misfiling import MOST_PAIRS, misfiled, neighbours, open_question
from funduswatch.store.comparisons import Photograph


def photograph(number, eye="R", taken_at=None, picture=None, looks_like_other_side=False):
    picture = picture or str(number)
    filed_at = f"2027-01-01T{number:06}"
    known = (number, eye, taken_at, picture, f"map {picture}", filed_at, looks_like_other_side)
    return Photograph(*known, number, has_original=True, is_queued=False, is_flagged=False)


def arrive(shots):
    """Give each shot its turn. A shot is whose eye it shows, or ? if it is too poor, and traits."""
    photographs, verdicts, most = {}, {}, 0

    def compare(pair):
        assert pair not in verdicts
        one, other = (shots[each][0] for each in pair)
        verdicts[pair] = None if "?" in (one, other) else one == other

    for number, (_, traits) in enumerate(shots):
        photographs[number], before = photograph(number, **traits), len(verdicts)
        for pair in neighbours(photographs[number], photographs):
            compare(pair)
        while len(verdicts) - before < MOST_PAIRS and (
            pair := open_question(photographs, verdicts)
        ):
            compare(pair)
        most = max(most, len(verdicts) - before)
    return misfiled(photographs, verdicts), verdicts, most


def flagged(shots):
    """Whose eyes the flagged shots show."""
    return "".join(sorted(shots[number][0] for number in arrive(shots)[0]))


def plain(eyes):
    return [(eye, {}) for eye in eyes]


@pytest.mark.parametrize(
    ("eyes", "expected"),
    [("a", ""), ("aa", ""), ("ab", "b"), ("abc", "bc"), ("abba", "bb"), ("a?", ""), ("?a?b", "b")],
)
def test_the_newcomer_loses_a_tie_and_cannot_tell_flags_nothing(eyes, expected):
    assert flagged(plain(eyes)) == expected


@pytest.mark.parametrize(
    ("eyes", "expected"), [("aab", "b"), ("aaabb", "bb"), ("aabc", "bc"), ("aaab??", "b")]
)
def test_only_the_odd_ones_are_flagged_in_any_order(eyes, expected):
    assert {flagged(plain(order)) for order in set(itertools.permutations(eyes))} == {expected}


def test_visits_count_before_shots_unless_a_date_is_unknown():
    visits = [("a", {"taken_at": f"{year}-03-01T10:00:00"}) for year in (2024, 2025)]
    sitting = [("b", {"taken_at": f"2026-03-01T10:0{minute}:00"}) for minute in range(3)]
    assert {flagged(order) for order in itertools.permutations(visits + sitting)} == {"bbb"}
    assert flagged(plain("aaa") + [("b", traits) for _, traits in visits]) == "bb"


def test_copies_are_neither_compared_nor_counted_and_share_their_flag():
    copies = [("b", {"picture": "one"})] * 3
    assert arrive(copies)[1] == {}
    assert {flagged(order) for order in itertools.permutations(copies + plain("aa"))} == {"bbb"}
    first = photograph(1)
    other_header = replace(photograph(2), map_sha256=first.map_sha256)
    assert neighbours(first, {1: first, 2: other_header}) == []


def test_those_that_look_like_the_other_side_never_outvote_one_that_does_not():
    shots = [("b", {"looks_like_other_side": True})] * 2 + plain("a")
    assert {flagged(order) for order in itertools.permutations(shots)} == {"bb"}
    assert flagged([("a", {"looks_like_other_side": True}), *plain("a")]) == ""


def test_sides_are_kept_apart_and_an_unknown_side_is_compared_but_never_counts():
    shots = [("l", {"eye": None}), ("l", {"eye": None}), ("r", {"eye": "R"}), ("l", {"eye": "L"})]
    found, verdicts, _ = arrive(shots)
    assert found == set()
    assert (verdicts[0, 2], verdicts[0, 3], (2, 3) in verdicts) == (False, True, False)


def test_a_wrong_no_between_two_that_match_a_third_flags_neither():
    photographs = {number: photograph(number) for number in range(3)}
    assert misfiled(photographs, {(0, 1): False, (0, 2): True, (1, 2): True}) == set()


def test_one_that_differs_only_from_a_misfiled_one_is_not_flagged():
    photographs = {number: photograph(number) for number in range(4)}
    assert misfiled(photographs, {(0, 1): True, (0, 2): False, (2, 3): False, (0, 3): None}) == {2}


def test_a_long_sitting_still_reaches_the_visits_on_both_sides_and_the_earliest_usable():
    days = ["2019", "2020", "2021", "2022", *["2023"] * 11, "2024", "2025"]
    photographs = {n: photograph(n, taken_at=f"{day}-01-02") for n, day in enumerate(days)}
    photographs[0] = replace(photographs[0], map_sha256=None, has_original=False)
    partners = {each for pair in neighbours(photographs[9], photographs) for each in pair}
    assert partners - {9} == {1, 3, 7, 8, 10, 11, 15}


@pytest.mark.parametrize("seed", range(25))
def test_a_long_record_in_any_order_takes_few_pairs_and_gets_the_right_flags(seed):
    chance, shots = random.Random(seed), []
    visits = ["a"] * chance.randint(5, 20) + chance.choices("bcd", k=chance.randint(0, 4))
    chance.shuffle(visits)
    for year, eye in enumerate(visits, start=2000):
        for minute in range(chance.randint(1, 6)):
            is_poor = minute and chance.random() < 0.25
            shots.append(("?" if is_poor else eye, {"taken_at": f"{year}-05-05T10:0{minute}:00"}))
    if seed % 2:
        chance.shuffle(shots)
    found, verdicts, most = arrive(shots)
    assert found == {number for number, (eye, _) in enumerate(shots) if eye in "bcd"}
    assert most <= MOST_PAIRS
    assert len(verdicts) < 10 * len(shots)
