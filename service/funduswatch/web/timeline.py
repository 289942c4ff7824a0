"""A patient's photographs as visits, and the one that stands for an eye at each visit."""

from collections.abc import Iterable, Sequence
from itertools import groupby

from funduswatch.admin.formatting import flags_of
from funduswatch.measures.flags import Flag
from funduswatch.store.records import ViewRow

SIDES = {"R": "Right eye", "L": "Left eye", None: "Side not known"}
"""In the order in which a clinician faces them."""

_DOUBTS = {
    Flag.NOT_SAME_EYE: "it may be of another eye",
    Flag.TWO_PATIENTS: "it is filed under two patients",
    Flag.EYE_MISMATCH: "it may be of the other eye",
    "ungradable": "it is ungradable",
    "retake": "a retake was asked for",
}


def day_of(photograph: ViewRow) -> str | None:
    """The day taken as YYYY-MM-DD, by the camera's clock, or None if that is not known."""
    return (photograph["taken_at"] or "")[:10] or None


def doubt_about(photograph: ViewRow) -> str | None:
    """Why a row of `photographs` is left out of its eye's measurements over time, if it is."""
    marks = (*flags_of(photograph), photograph["sign_off"])
    return next((doubt for mark, doubt in _DOUBTS.items() if mark in marks), None)


def distinct(photographs: Sequence[ViewRow]) -> list[ViewRow]:
    """One row for each set of identical files, with `copies`, their number. The order is kept."""
    sets: dict[object, list[ViewRow]] = {}
    for each in photographs:
        sets.setdefault(each["source_sha256"] or each["run_id"], []).append(each)
    counts = {max(copies, key=_known_of)["run_id"]: len(copies) for copies in sets.values()}
    return [each | {"copies": n} for each in photographs if (n := counts.get(each["run_id"]))]


def by_visit(photographs: Iterable[ViewRow]) -> dict[str | None, list[ViewRow]]:
    """Photographs that are sorted by date, by their day. Those without one are under None."""
    return {day: list(group) for day, group in groupby(photographs, day_of)}


def one_for_each_visit(photographs: Iterable[ViewRow]) -> list[ViewRow]:
    """Of one eye's photographs, latest first: the best usable one of each day, earliest first."""
    usable = (p for p in photographs if p["status"] == "done" and day_of(p) and not doubt_about(p))
    return [max(visit, key=_merit) for visit in reversed(by_visit(usable).values())]


def _known_of(copy: ViewRow) -> tuple[object, ...]:
    """A verdict on one copy holds for them all, so the copy that has it is shown."""
    return (
        copy["status"] == "done",
        copy["sign_off"] in _DOUBTS,
        bool(copy["sign_off"]),
        Flag.EYE_MISMATCH not in flags_of(copy),
        bool(copy["taken_at"]),
        -copy["arrival_id"],
    )


def _merit(photograph: ViewRow) -> tuple[object, ...]:
    """Accepted, then with the fewest flags, then with the most measurements."""
    measured = sum(value is not None for value in photograph["measurements"].values())
    return photograph["sign_off"] == "accepted", -len(flags_of(photograph)), measured
