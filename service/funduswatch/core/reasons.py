"""Why a file has no result. The codes are stored in sites' databases, so they never change."""

from enum import StrEnum
from typing import Literal, Self

ReasonStatus = Literal["skipped", "rejected", "failed"]

_NOTHING_TO_DO = "Nothing needs doing."
_EXPORT_AGAIN = "Export the photograph from the camera again."
_ASK_FOR_RETRY = "Ask your administrator to run `funduswatch retry`."


class Reason(StrEnum):
    """A reason code, with its status and the words that clinic staff read."""

    status: ReasonStatus
    summary: str
    remedy: str

    def __new__(cls, code: str, status: ReasonStatus, summary: str, remedy: str) -> Self:
        member = str.__new__(cls, code)
        member._value_ = code
        member.status, member.summary, member.remedy = status, summary, remedy
        return member

    @property
    def may_be_unfinished(self) -> bool:
        """Whether a copy that is still under way looks the same, so that waiting can cure it."""
        return self in (Reason.EMPTY, Reason.INCOMPLETE)

    OTHER_FILE = (
        "other_file",
        "skipped",
        "This file is not a picture.",
        _NOTHING_TO_DO,
    )
    DOCUMENT = (
        "document",
        "skipped",
        "This file is a document, not a photograph.",
        "If the photograph is only inside it, export the photograph itself as JPEG or DICOM.",
    )
    OTHER_DICOM = (
        "other_dicom",
        "skipped",
        "This DICOM file holds something other than a fundus photograph.",
        _NOTHING_TO_DO,
    )
    OTHER_EYE_IMAGING = (
        "other_eye_imaging",
        "skipped",
        "This is a kind of eye image that the model was not trained on.",
        "If you need vessel results for this eye, take a colour or red-free fundus photograph.",
    )
    SKIPPED_BY_NAME = (
        "skipped_by_name",
        "skipped",
        "This clinic's settings skip files with such a name.",
        "If it is a fundus photograph, ask your administrator to check `skip_patterns`.",
    )
    NOT_A_REGULAR_FILE = (
        "not_a_regular_file",
        "skipped",
        "This is a link, pipe or device, and those are never opened.",
        "Copy the photograph itself into the folder, not a shortcut to it.",
    )
    REMOVED = (
        "removed",
        "skipped",
        "The file was removed or overwritten before a whole copy of it could be taken.",
        "If you still need a result, export the photograph again.",
    )
    OWN_OUTPUT = (
        "own_output",
        "skipped",
        "This file is part of a result, not a photograph from a camera.",
        _NOTHING_TO_DO,
    )
    ERASED_BEFORE = (
        "erased_before",
        "rejected",
        "This very photograph was erased on request, so it is not taken in again by itself.",
        "If it was only misfiled, ask your administrator to run `funduswatch retry` with this "
        "run's number. Otherwise delete it.",
    )
    CANCELLED = (
        "cancelled",
        "skipped",
        "This run with another model was cancelled before it started.",
        _NOTHING_TO_DO,
    )
    EMPTY = (
        "empty",
        "rejected",
        "The file is empty.",
        _EXPORT_AGAIN,
    )
    INCOMPLETE = (
        "incomplete",
        "rejected",
        "Part of the picture is missing: the file was not copied to its end.",
        f"{_EXPORT_AGAIN} If this keeps happening, have the camera's network cable checked.",
    )
    DAMAGED = (
        "damaged",
        "rejected",
        "The file is damaged, so its picture cannot be trusted.",
        _EXPORT_AGAIN,
    )
    NOT_AN_IMAGE = (
        "not_an_image",
        "rejected",
        "The file is named like a picture but holds none.",
        f"{_EXPORT_AGAIN} Look for an error message on the camera's screen.",
    )
    UNSUPPORTED_FORMAT = (
        "unsupported_format",
        "rejected",
        "The picture is saved in a format that cannot be read here.",
        "Export it again as JPEG, PNG, TIFF or uncompressed DICOM.",
    )
    MULTI_FRAME = (
        "multi_frame",
        "rejected",
        "The file holds several pictures.",
        "Export each photograph as a file of its own.",
    )
    SEVERAL_PHOTOGRAPHS = (
        "several_photographs",
        "rejected",
        "The picture shows more than one photograph.",
        "Export each photograph alone, as a file of its own.",
    )
    TOO_LARGE = (
        "too_large",
        "rejected",
        "The file or its picture is far larger than any fundus photograph.",
        "Export the single photograph at the camera's normal size.",
    )
    TOO_SMALL = (
        "too_small",
        "rejected",
        "The picture is too small to show vessels. It may be a thumbnail.",
        "Export the photograph at full size.",
    )
    BLANK = (
        "blank",
        "rejected",
        "The picture is blank.",
        "Check the lens cap and the flash, and take the photograph again.",
    )
    NOT_FUNDUS = (
        "not_fundus",
        "rejected",
        "The picture does not look like a photograph of the retina.",
        "Check that the right picture was exported. If it was, take the photograph again.",
    )
    UNREADABLE = (
        "unreadable",
        "failed",
        "The file could not be opened.",
        "Ask your administrator to check that it exists and that the service may read it.",
    )
    WORKER_CRASHED = (
        "worker_crashed",
        "failed",
        "The program stopped while it was working on this file.",
        f"{_ASK_FOR_RETRY} If it fails again, export the photograph in another format.",
    )
    TIMED_OUT = (
        "timed_out",
        "failed",
        "Work on this file took too long.",
        f"{_ASK_FOR_RETRY} The computer may be overloaded.",
    )
    OUT_OF_MEMORY = (
        "out_of_memory",
        "failed",
        "The computer ran out of memory while it was working on this file.",
        f"{_ASK_FOR_RETRY} The service may need more memory or fewer workers.",
    )
    ORIGINAL_LOST = (
        "original_lost",
        "failed",
        "The service's own copy of the photograph is missing or has been altered.",
        f"{_EXPORT_AGAIN} Ask your administrator to run `funduswatch verify`.",
    )
    OUTBOX_REFUSED = (
        "outbox_refused",
        "failed",
        "The result could not be saved under this file's name and folder.",
        "Export it again with a short, plain name, or ask your administrator to check the outbox.",
    )
    INTERNAL_ERROR = (
        "internal_error",
        "failed",
        "The program met an error of its own. The photograph is not at fault.",
        f"{_ASK_FOR_RETRY} If it fails again, they should report it with the service's log.",
    )

    def describe(self, detail: str = "") -> str:
        """The cause, the particulars of one file, and the remedy, as one paragraph."""
        cause = f"{self.summary.removesuffix('.')} ({detail})." if detail else self.summary
        return f"{cause} {self.remedy}"
