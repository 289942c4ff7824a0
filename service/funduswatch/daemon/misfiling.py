"""Which of a patient's photographs to compare, and which of them are then taken for misfiled.

On each side, photographs that match form a group, and the groups are ranked. A group is misfiled
if it differs from a higher one that is not misfiled itself. docs/change.md gives the reasons.
"""

from collections import Counter, defaultdict
from collections.abc import Iterator, Mapping, Sequence
from itertools import product

from funduswatch.store.comparisons import Pair, Photograph, Verdicts, pair_of

MOST_PAIRS = 20
"""For one photograph's turn. `neighbours` gives up to 7 of them."""

_NEAREST = 4
# Every group is held against this many of the highest, so that an eye's scattered groups unite.
_LEADING_GROUPS = 3
# Pairs that are tried between two groups before "cannot tell" stands.
_TRIES = 2


def neighbours(subject: Photograph, photographs: Mapping[int, Photograph]) -> list[Pair]:
    """A photograph's pairs with the nearest by date, the visits before and after, and the earliest.

    Undated photographs count as the latest, in order of arrival. An unknown side may be either.
    """
    pictures = _pictures(photographs)
    ours = [p for p in photographs.values() if not (p.eye and subject.eye) or p.eye == subject.eye]
    timeline = sorted(ours, key=lambda p: (p.taken_at is None, p.taken_at, p.arrival_id))
    place, shown = timeline.index(subject), {pictures[subject.arrival_id]}
    others = []
    for index in sorted(range(len(timeline)), key=lambda index: abs(index - place)):
        if (picture := pictures[timeline[index].arrival_id]) not in shown:
            shown.add(picture)
            others.append(index)
    # The earliest is of no use as a baseline if nothing is left of it.
    usable = [i for i in others if timeline[i].map_sha256 or timeline[i].has_original]
    dated = [i for i in usable if _day(timeline[i]) not in (None, _day(subject))]
    chosen = others[:_NEAREST] + sorted(usable)[:1]
    chosen += [i for i in dated if i < place][:1] + [i for i in dated if i > place][:1]
    return [pair_of(subject.arrival_id, timeline[i].arrival_id) for i in dict.fromkeys(chosen)]


def open_question(photographs: Mapping[int, Photograph], verdicts: Verdicts) -> Pair | None:
    """A pair that may tell whether two groups are one eye, or None if no more are needed."""
    return next((pair for side in _sides(photographs, verdicts) for pair in side.questions()), None)


def misfiled(photographs: Mapping[int, Photograph], verdicts: Verdicts) -> set[int]:
    """The photographs that are to have `not_same_eye`. None of them has an unknown side."""
    return {each for side in _sides(photographs, verdicts) for each in side.misfiled()}


class _Side:
    """The groups among those photographs of one side that have been compared, highest first."""

    def __init__(self, photographs: Mapping[int, Photograph], verdicts: Verdicts) -> None:
        self._verdicts = {
            pair: same
            for pair, same in verdicts.items()
            if all(each in photographs for each in pair)
        }
        self._pictures = _pictures(photographs)
        compared = {self._pictures[each] for pair in self._verdicts for each in pair}
        members = {p: photographs[p] for p in photographs if self._pictures[p] in compared}
        groups = self._connect(members)
        disputed = {each for pair, same in self._verdicts.items() if same is False for each in pair}
        by_visit = all(
            all(p.taken_at for p in group)
            for group in groups
            if any(p.arrival_id in disputed for p in group)
        )
        self._groups = sorted(groups, key=lambda group: self._rank(group, by_visit))
        rank_of = {p.arrival_id: rank for rank, group in enumerate(self._groups) for p in group}
        self._between: dict[Pair, list[bool | None]] = defaultdict(list)
        for (one, other), same in self._verdicts.items():
            self._between[pair_of(rank_of[one], rank_of[other])].append(same)

    def misfiled(self) -> Iterator[int]:
        rejected: set[int] = set()
        for (higher, lower), found in sorted(self._between.items()):
            if higher != lower and higher not in rejected and False in found:
                rejected.add(lower)
        return (p.arrival_id for rank in rejected for p in self._groups[rank])

    def questions(self) -> Iterator[Pair]:
        # One that has given clear answers is likely to give another.
        answers = Counter(
            each for pair, same in self._verdicts.items() if same is not None for each in pair
        )
        best = [
            sorted((p.arrival_id for p in group), key=lambda each: -answers[each])[:_TRIES]
            for group in self._groups
        ]
        for lower in range(len(best)):
            for higher in range(min(lower, _LEADING_GROUPS)):
                found = self._between.get((higher, lower), [])
                if False not in found and len(found) < _TRIES:
                    pairs = (pair_of(*two) for two in product(best[higher], best[lower]))
                    yield from (pair for pair in pairs if pair not in self._verdicts)

    def _connect(self, members: Mapping[int, Photograph]) -> list[list[Photograph]]:
        """Copies of one picture, and pictures that match, are in one group."""
        group_of = {each: [photograph] for each, photograph in members.items()}
        first: dict[str, int] = {}
        links = [(first.setdefault(self._pictures[each], each), each) for each in members]
        for link in links + [pair for pair, same in self._verdicts.items() if same]:
            smaller, larger = sorted((group_of[each] for each in link), key=len)
            if smaller is not larger:
                larger += smaller
                group_of |= {p.arrival_id: larger for p in smaller}
        return list({id(group): group for group in group_of.values()}.values())

    def _rank(self, group: Sequence[Photograph], by_visit: bool) -> tuple[object, ...]:
        """The lowest comes first. Each picture counts once, with its earliest day."""
        days: dict[str, str | None] = {}
        for photograph in sorted(group, key=lambda p: (p.taken_at is None, p.taken_at)):
            days.setdefault(self._pictures[photograph.arrival_id], _day(photograph))
        return (
            all(p.looks_like_other_side for p in group),
            -len({*days.values()} - {None}) if by_visit else 0,
            -len(days),
            min((p.filed_at, p.arrival_id) for p in group),
        )


def _sides(photographs: Mapping[int, Photograph], verdicts: Verdicts) -> Iterator[_Side]:
    for eye in sorted({p.eye for p in photographs.values() if p.eye}):
        yield _Side({each: p for each, p in photographs.items() if p.eye == eye}, verdicts)


def _pictures(photographs: Mapping[int, Photograph]) -> dict[int, str]:
    """A key for each, which copies share: equal files, and files that differ only in a header."""
    maps = {p.source_sha256: p.map_sha256 for p in photographs.values() if p.map_sha256}
    return {each: maps.get(p.source_sha256, p.source_sha256) for each, p in photographs.items()}


def _day(photograph: Photograph) -> str | None:
    return photograph.taken_at and photograph.taken_at[:10]
