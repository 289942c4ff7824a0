"""The built-in rules that read the eye from a path. A wrong side is worse than none.

Os and Right are also surnames, R is also an initial, and left is also a corner of a picture. So a
word counts only where the words around it rule those readings out.
"""

import itertools
import re

from funduswatch.imaging.dicom.facts import Eye

_LETTER = r"(?P<side>[RL])"
# A lone letter can be an initial, unless it stands among numbers or follows an id and a date.
_LETTER_PATTERNS = (
    rf"\d[-_ ]{_LETTER}(?:[-_ ]\d|\.\w+$|$)",
    rf"\d_(?:19|20)\d{{6}}(?:_?\d{{6}})?_{_LETTER}_",
)
_GAPS = re.compile(r"[-_ .,()^]+")
_BIRTH_YEAR = r"(?:19\d\d|20[01]\d)"
_BIRTH_DATE = re.compile(rf"(?:{_BIRTH_YEAR} ?\d\d ?\d\d|\d\d ?\d\d ?{_BIRTH_YEAR})(?!\d)")
_BOTH = re.compile(r"OU|(?i:both|bilateral)")
_NAME_PREFIX = re.compile(r"v[ao]n|de[nr]?|te[nr]?", re.IGNORECASE)
_DIRECTION = re.compile(
    r"upper|lower|top|bottom|up|down|mid|middle|far|gaze|look\w*|corner|half|side|quadrant|panel"
    r"|rotated?|flipped|mirrored|turned|shifted|to|from",
    re.IGNORECASE,
)
# These follow an eye, as in "left superior", but come before a direction.
_DIRECTION_BEFORE = re.compile(r"(?:sup|inf)(?:erior)?", re.IGNORECASE)
_NO_NAME = re.compile(
    r"eye|img|image|photo(?:graph)?|pic(?:ture)?|fundus|retina|colou?r|cfp?|rgb|red|free|redfree"
    r"|visible|macular?|dis[ck]|onh|fovea|central|cent(?:re|er)e?d?|nasal|temporal|superior"
    r"|inferior|field|patient|pat|id|scan|capture|export|exam|visit|study|sample|test|copy|raw",
    re.IGNORECASE,
)


def eye_from_path(path: str) -> Eye | None:
    """The side that a file's name and its own folder state, or None if they give none or both.

    `path` is relative, with forward slashes.
    """
    *folders, name = path.split("/")
    words = [word for word in _GAPS.split(re.sub(r"\.[A-Za-z]\w{1,4}$", "", name)) if word]
    if any(map(_BOTH.fullmatch, words)):
        return None
    sides = {_side(word) for place, word in enumerate(words) if _names_eye(words, place)}
    sides |= {found["side"] for rule in _LETTER_PATTERNS for found in re.finditer(rule, name)}
    sides |= {_side(folder) for folder in folders[-1:]}
    sides -= {None}
    return "L" if sides == {"L"} else "R" if sides == {"R"} else None


def _side(word: str) -> str | None:
    return {"OD": "R", "OS": "L"}.get(word) or {"right": "R", "left": "L"}.get(word.lower())


def _names_eye(words: list[str], place: int) -> bool:
    """Whether the word at `place` is a side, and neither part of a name nor a direction."""
    word, before, after = words[place], words[:place][::-1], words[place + 1 :]
    if not _side(word):
        return False
    previous, following = next(iter(before), ""), next(iter(after), "")
    if following.lower() == "eye":
        return True
    is_direction = _DIRECTION_BEFORE.fullmatch(previous) or any(
        map(_DIRECTION.fullmatch, (previous, following))
    )
    if _NAME_PREFIX.fullmatch(previous) or (is_direction and len(word) > 2):
        return False
    names_before, names_after = _names(before, word), _names(after, word)
    # Some systems write a surname in capitals beside a given name that is not.
    stands_out = word.isupper() and not any(name.isupper() for name in names_before)
    if len(names_before) >= 2 and stands_out:
        return True
    if _BIRTH_DATE.match(" ".join(after)) and (names_before or not before):
        return False
    return len(names_before) >= 2 or (not names_after and (stands_out or not names_before))


def _names(neighbours: list[str], word: str) -> list[str]:
    """The nearest words that could make up a person's name together with `word`."""

    def could_join(other: str) -> bool:
        is_word = other.replace("'", "").isalpha() and not _NO_NAME.fullmatch(other)
        return is_word and not _side(other) and other.islower() == word.islower()

    return list(itertools.takewhile(could_join, neighbours))
