"""All that depends on a file's name. The worker sees none, so equal bytes are computed once."""

import itertools
import re
from dataclasses import dataclass, replace
from fnmatch import fnmatchcase
from pathlib import PurePosixPath
from typing import TYPE_CHECKING, Literal, Self

from funduswatch.core.reasons import Reason
from funduswatch.imaging.dicom.metadata import DicomMetadata, Eye
from funduswatch.pipeline.metadata import Refusal

if TYPE_CHECKING:
    from funduswatch.core.settings import Settings

IdentitySource = Literal["dicom", "exif", "path", "picture", "correction"]

_IMAGE_SUFFIX = re.compile(
    r"\.(jpe?g|jpe|jfif|mpo|png|p[pgn]m|tiff?|bmp|dcm|dicom|jp2|j2k|gif|webp)$", re.IGNORECASE
)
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


def may_be_picture(path: str) -> bool:
    """Whether a file's name could be a picture's. DICOM often has no ending, or digits."""
    return bool(_IMAGE_SUFFIX.search(path)) or not PurePosixPath(path).suffix[1:].isalpha()


@dataclass(frozen=True, repr=False)  # No repr, so that a stray log line cannot name the patient.
class Identity:
    """Whose eye a photograph shows, and when it was taken."""

    patient_id: str | None = None
    patient_id_source: IdentitySource | None = None
    eye: Eye | None = None
    eye_source: IdentitySource | None = None
    patient_issuer: str | None = None
    """Who gave out the id. Equal ids from different issuers are different patients."""
    taken_at: str | None = None
    taken_at_source: IdentitySource | None = None

    def with_picture(self, seen: Eye | None) -> Self:
        """The same, with the side that the picture shows if no other is stated."""
        if self.eye_source not in (None, "picture"):
            return self
        return replace(self, eye=seen, eye_source="picture" if seen else None)


@dataclass(frozen=True)
class PathRules:
    """A site's patterns. Paths are relative to the incoming folder, with forward slashes."""

    eye_patterns: tuple[str, ...] | None = None
    """None for the built-in rules."""
    patient_id_patterns: tuple[str, ...] = ()
    skip_patterns: tuple[str, ...] = ()

    @classmethod
    def from_settings(cls, settings: "Settings") -> Self:
        """The rules that a site's settings give."""
        return cls(settings.eye_patterns, settings.patient_id_patterns, settings.skip_patterns)

    def skip(self, source_path: str) -> Refusal | None:
        """The refusal for a file that the site's patterns leave out."""
        forms = source_path.casefold(), PurePosixPath(source_path).name.casefold()
        for number, pattern in enumerate(self.skip_patterns, start=1):
            if any(fnmatchcase(form, pattern.casefold()) for form in forms):
                return Refusal(Reason.SKIPPED_BY_NAME, f"pattern {number}")
        return None

    def explain(self, source_path: str, refusal: Refusal) -> Refusal:
        """Turn `other_file` into `not_an_image` if the file is named like a picture."""
        if refusal.reason is Reason.OTHER_FILE and _IMAGE_SUFFIX.search(source_path):
            return Refusal(Reason.NOT_AN_IMAGE)
        return refusal

    def identify(self, source_path: str, dicom: DicomMetadata | None) -> Identity:
        """The patient and eye, from the header or else the path. Conflicting matches give none."""
        dicom = dicom or DicomMetadata()
        patient_id = dicom.patient_id or self._patient_id(source_path)
        eye = dicom.eye or (None if dicom.is_eye_ambiguous else self._eye(source_path))
        return Identity(
            patient_id,
            "dicom" if dicom.patient_id else "path" if patient_id else None,
            eye,
            "dicom" if dicom.eye else "path" if eye else None,
        )

    def _patient_id(self, path: str) -> str | None:
        matches = (re.search(pattern, path) for pattern in self.patient_id_patterns)
        found = {match["id"] for match in matches if match and match["id"]}
        return found.pop() if len(found) == 1 else None

    def _eye(self, path: str) -> Eye | None:
        if self.eye_patterns is None:
            return eye_from_path(path)
        sides = {
            side
            for pattern in self.eye_patterns
            for match in re.finditer(pattern, path)
            for side in ("left", "right")
            if match.groupdict().get(side) is not None
        }
        return "L" if sides == {"left"} else "R" if sides == {"right"} else None


def eye_from_path(path: str) -> Eye | None:
    """The side that a file's name and its own folder state, or None if they give none or both.

    `path` is relative, with forward slashes. A wrong side is worse than none, and Os and Right are
    also surnames, R an initial, and left a corner of a picture. So a word counts only where the
    words around it rule those readings out.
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
