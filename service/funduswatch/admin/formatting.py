"""Records in words, for the terminal and the review page."""

from collections.abc import Mapping
from dataclasses import dataclass
from datetime import datetime
from typing import TYPE_CHECKING, Any, Literal

from funduswatch.core.reasons import Reason
from funduswatch.measures.catalogue import (
    CATALOGUE,
    MICROMETRES,
    PIXELS,
    VERSION_KEY,
    Unmeasured,
)
from funduswatch.measures.flags import Flag

if TYPE_CHECKING:
    from funduswatch.store.records import RunDetail

EYES = {"L": "Left eye", "R": "Right eye"}
SIGN_OFFS = {"accepted": "Accepted", "ungradable": "Ungradable", "retake": "Retake asked for"}
_ON_ITS_WAY = "The result is on its way."
# The advice for the whole picture also mends its parts.
_PART_OF = {
    Flag.DISC_TOO_DARK: Flag.TOO_DARK,
    Flag.MACULA_TOO_DARK: Flag.TOO_DARK,
    Flag.DISC_HAZY: Flag.BLURRED_OR_HAZY,
    Flag.MACULA_HAZY: Flag.BLURRED_OR_HAZY,
}
_WITHOUT_REASON = {
    "waiting": ("Waiting", "The file is to be read again."),
    "queued": ("Queued", _ON_ITS_WAY),
    "running": ("Working", _ON_ITS_WAY),
    "superseded": ("Replaced", "This copy was unfinished, and the finished file replaced it."),
    "forgotten": ("Forgotten", "Its images and names have been erased."),
}


@dataclass(frozen=True)
class Outcome:
    """How a run stands, in words for staff."""

    tone: Literal["plain", "warn", "bad"]
    title: str
    cause: str = ""
    """Why there is no result."""
    advice: tuple[str, ...] = ()
    """What to do, as sentences."""


def local_time(timestamp: str | None, layout: str = "%Y-%m-%d %H:%M:%S") -> str:
    """A stored UTC time in the site's own time zone."""
    return f"{datetime.fromisoformat(timestamp).astimezone():{layout}}" if timestamp else ""


def patient_name(run: Mapping[str, Any]) -> str:
    """DICOM's Family^Given^Middle^Prefix^Suffix as "Family, Given Middle Prefix Suffix"."""
    spelling = next(filter(None, (run["patient_name"] or "").split("=")), "")
    family, *rest = spelling.split("^")
    return ", ".join(filter(None, (family, " ".join(filter(None, rest)))))


def who(run: Mapping[str, Any]) -> str:
    """The patient's name or id, or else the file's whole path, whose folder may be the name."""
    return patient_name(run) or run["patient_id"] or run["source_path"] or "Forgotten file"


def taken(run: Mapping[str, Any]) -> str:
    """When the photograph was taken, to the minute by the camera's clock. Empty if unknown."""
    return str(run["taken_at"] or "")[: len("2027-01-31T14:00")].replace("T", " ")


def flag_labels(run: Mapping[str, Any]) -> list[str]:
    """A run's quality flags in words."""
    return [flag.label for flag in flags_of(run)]


def flags_of(run: Mapping[str, Any]) -> list[Flag]:
    """The flags of a row of `audit`."""
    return [Flag(flag) for flag in (run["flags"] or "").split(",") if flag]


def outcome(run: Mapping[str, Any]) -> Outcome:
    """What has become of a run, and what staff should do about it."""
    status, reason = run["status"], reason_of(run)
    if status == "done":
        flags = flags_of(run)
        advice = tuple(flag.advice for flag in flags if _PART_OF.get(flag) not in flags)
        return Outcome("warn", "Flagged", advice=advice) if advice else Outcome("plain", "Done")
    if status == "waiting" and reason:
        # A file is read only once its size stands still, so this one has stopped growing.
        title = "The copy has stopped" if reason.may_be_unfinished else "Cannot be read yet"
        remedy = f"Unless it is still being copied, {reason.remedy[0].lower()}{reason.remedy[1:]}"
        return Outcome("warn", title, reason.summary, (remedy,))
    if status in _WITHOUT_REASON:
        return Outcome("plain", *_WITHOUT_REASON[status])
    cause, remedies = (reason.summary, (reason.remedy,)) if reason else ("", ())
    return Outcome("plain" if status == "skipped" else "bad", status.capitalize(), cause, remedies)


def reason_of(run: Mapping[str, Any]) -> Reason | None:
    """A run's reason, or None if it has none that this release knows."""
    return next((reason for reason in Reason if reason == run["reason"]), None)


def describe_measurements(
    values: Mapping[str, Any], unmeasured: Mapping[str, str], *, headline: bool = True
) -> dict[str, str]:
    """Text by label, in the best unit, for the few that people read first or else for the rest.

    `unmeasured` has the reasons for null values. What an older run did not measure is left out.
    """
    described = {}
    reasons = {reason.value: reason.label for reason in Unmeasured}
    for each in (each for each in CATALOGUE if each.is_headline == headline):
        known = {u: v for key, u in each.keys.items() if (v := values.get(key)) is not None}
        if known.get(MICROMETRES, 0) >= 10_000:
            described[each.label] = f"{known[MICROMETRES] / 1000:,.0f} mm"
        elif MICROMETRES not in known and known.get(PIXELS, 0) >= 100:
            described[each.label] = f"{known[PIXELS]:,.0f} px"
        elif known:
            unit = MICROMETRES if MICROMETRES in known else next(iter(known))
            described[each.label] = unit.layout.format(known[unit])
        elif each.name in unmeasured:
            described[each.label] = reasons.get(unmeasured[each.name], unmeasured[each.name])
    if not headline and VERSION_KEY in values:
        described["Version of the measurements"] = str(values[VERSION_KEY])
    if headline and values.get("scale_um_per_px") is not None:
        source = {"dicom": "DICOM header"}.get(values["scale_source"], "settings")
        described["Scale"] = f"{values['scale_um_per_px']:.2f} µm/px, from the {source}"
    return described


def describe_provenance(detail: "RunDetail") -> tuple[dict[str, str], dict[str, str]]:
    """Two tables of text by label: the facts for staff, and the hashes and versions."""
    run, made = detail.run, detail.provenance
    plain = {
        "File": run["source_path"],
        "Received": local_time(run["received_at"]),
        "Finished": local_time(run["finished_at"]),
        "Camera": run["camera"],
        "Image": made and f"{made['format']}, {made['width_px']} x {made['height_px']} px",
        "Model": ", ".join(detail.models) or run["model"],
    }
    technical = {
        "Result folder": run["result_dir"],
        "File size": run["source_bytes"] is not None and f"{run['source_bytes']:,} bytes",
        "File SHA-256": run["source_sha256"],
        "Model SHA-256": run["model_sha256"],
        **{output["name"]: output["sha256"] for output in detail.outputs},
    }
    if made:
        technical |= {
            "Study UID": made["dicom"].get("study_instance_uid"),
            "Instance UID": made["dicom"].get("sop_instance_uid"),
            "Copied from run": made["reused_run_id"],
            "Decoder": made["decoder"],
            "Quality scores": _pairs(made["quality_scores"]),
            "Times (ms)": _pairs(made["timings_ms"]),
            "Settings": _pairs(made["settings"]),
            "Software": _pairs(made["software"]),
        }
    return _known(plain), _known(technical)


def describe_event(event: Mapping[str, Any]) -> str:
    """One row of the view `history` as a phrase."""
    particulars = ", ".join(filter(None, (event["model"], event["detail"])))
    words = event["kind"].replace("_", " ")
    return f"{words} ({particulars})" if particulars else words


def _pairs(values: Mapping[str, Any]) -> str:
    return ", ".join(
        f"{key} {value:.4g}" if isinstance(value, float) else f"{key} {value}"
        for key, value in values.items()
    )


def _known(described: dict[str, Any]) -> dict[str, str]:
    return {label: str(value) for label, value in described.items() if value}
