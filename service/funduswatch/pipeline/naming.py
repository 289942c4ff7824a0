"""All that depends on a file's name. The worker sees none, so equal bytes are computed once."""

import itertools
import re
import unicodedata
from collections.abc import Mapping
from dataclasses import dataclass, field
from fnmatch import fnmatchcase
from pathlib import PurePosixPath
from typing import TYPE_CHECKING, Any, Self

from funduswatch.core.reasons import Reason
from funduswatch.imaging.dicom.metadata import DicomMetadata, Eye
from funduswatch.pipeline import dates
from funduswatch.pipeline.identity import Identity
from funduswatch.pipeline.metadata import Options, Refusal

if TYPE_CHECKING:
    from funduswatch.core.settings import Settings

_PATTERN_SETTINGS = ("eye_patterns", "patient_id_patterns", "skip_patterns", "taken_at_patterns")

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


@dataclass(frozen=True, repr=False)
class PathRules:
    """What a site's settings say of a file by its path.

    Paths are relative to the incoming folder, with forward slashes.
    """

    eye_patterns: tuple[str, ...] | None = None
    """None for the built-in rules."""
    patient_id_patterns: tuple[str, ...] = ()
    skip_patterns: tuple[str, ...] = ()
    taken_at_patterns: tuple[str, ...] = ()
    options: Options = field(default_factory=Options)
    camera_name: str | None = None
    patient_issuer: str | None = None
    cameras: Mapping[str, "PathRules"] = field(default_factory=dict)
    """The rules that hold in place of these below a folder, by its folded path."""

    @classmethod
    def from_settings(cls, settings: "Settings") -> Self:
        """The rules that a site's settings give."""
        patterns = {key: getattr(settings, key) for key in _PATTERN_SETTINGS}
        cameras = {
            _folded(f"{folder}/"): cls(
                **patterns | camera.model_dump(include={*patterns}, exclude_none=True),
                options=Options.from_settings(settings, camera),
                camera_name=camera.name or folder,
                patient_issuer=camera.patient_issuer,
            )
            for folder, camera in settings.cameras.items()
        }
        return cls(**patterns, options=Options.from_settings(settings), cameras=cameras)

    def of(self, source_path: str) -> "PathRules":
        """The rules of the deepest camera's folder that holds the file, or else the site's."""
        holding = [key for key in self.cameras if _folded(source_path).startswith(key)]
        return self.cameras[max(holding, key=len)] if holding else self

    def skip(self, source_path: str) -> Refusal | None:
        """The refusal for a file that the patterns leave out."""
        forms = source_path.casefold(), PurePosixPath(source_path).name.casefold()
        for number, pattern in enumerate(self.of(source_path).skip_patterns, start=1):
            if any(fnmatchcase(form, pattern.casefold()) for form in forms):
                return Refusal(Reason.SKIPPED_BY_NAME, f"pattern {number}")
        return None

    def explain(self, source_path: str, refusal: Refusal) -> Refusal:
        """Turn `other_file` into `not_an_image` if the file is named like a picture."""
        if refusal.reason is Reason.OTHER_FILE and _IMAGE_SUFFIX.search(source_path):
            return Refusal(Reason.NOT_AN_IMAGE)
        return refusal

    def identify(
        self, source_path: str, dicom: DicomMetadata | None, exif_time: str | None = None
    ) -> Identity:
        """The patient, eye and date, from the file or else its path.

        Matches that conflict give none. A camera's issuer comes before the header's, where makers
        often leave one default for all their customers.
        """
        rules, dicom = self.of(source_path), dicom or DicomMetadata()
        eye = None if dicom.is_eye_ambiguous else rules._eye(source_path)
        return Identity(
            *_first_known(dicom=dicom.patient_id, path=rules._patient_id(source_path)),
            *_first_known(dicom=dicom.eye, path=eye),
            rules.patient_issuer or dicom.patient_issuer,
            *_first_known(
                dicom=dates.dicom_time(dicom.acquired_at),
                exif=dates.exif_time(exif_time),
                path=rules._taken_at(source_path),
            ),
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

    def _taken_at(self, path: str) -> str | None:
        """A path can hold a date of birth too, so every match of every pattern must agree."""
        times = {
            time
            for pattern in self.taken_at_patterns
            for match in re.finditer(pattern, path)
            if (time := dates.join_time(*map(match.groupdict().get, dates.PARTS)))
        }
        fullest = max(times, key=len, default="")
        return fullest if fullest and all(map(fullest.startswith, times)) else None


def _folded(path: str) -> str:
    """Windows ignores case in the name of a folder, and macOS decomposes its accents."""
    return unicodedata.normalize("NFC", path).casefold()


def _first_known(**by_source: str | None) -> tuple[Any, Any]:
    """The first value that there is, and its source."""
    return next(((value, source) for source, value in by_source.items() if value), (None, None))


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
