"""Records in words, shared by the terminal and the review page."""

from datetime import datetime
from typing import Any

from funduswatch.measures.values import Flag
from funduswatch.reasons import Reason
from funduswatch.store.records import Record, Story

EYES = {"L": "Left eye", "R": "Right eye"}

# Each measure's name for people, and its key: for a length, without the unit.
_LENGTHS = (
    ("Median calibre", "calibre_median"),
    ("Spread of calibre (IQR)", "calibre_iqr"),
    ("Centre-line length", "centre_line_length"),
)
_SCALE_FREE = (
    ("Tortuosity", "tortuosity_ratio", ".3f"),
    ("Fractal dimension", "fractal_dimension", ".3f"),
    ("Branch points", "branch_point_count", ",d"),
)


def local_time(timestamp: str | None, layout: str = "%Y-%m-%d %H:%M:%S") -> str:
    """A stored UTC time in the site's own time zone."""
    return f"{datetime.fromisoformat(timestamp).astimezone():{layout}}" if timestamp else ""


def patient_name(run: Record) -> str:
    """DICOM's Family^Given^Middle^Prefix^Suffix as "Family, Given Middle Prefix Suffix"."""
    spelling = next(filter(None, (run["patient_name"] or "").split("=")), "")
    family, *rest = spelling.split("^")
    return ", ".join(filter(None, (family, " ".join(filter(None, rest)))))


def flag_labels(run: Record) -> list[str]:
    return [Flag(flag).label for flag in (run["flags"] or "").split(",") if flag]


def reason_of(run: Record) -> Reason | None:
    return next((reason for reason in Reason if reason == run["reason"]), None)


def describe_measurements(values: Record) -> dict[str, str]:
    if not values:
        return {}
    described = {"Vessel density": f"{values['vessel_density_fraction']:.1%}"}
    for label, key in _LENGTHS:
        if (micrometres := values[f"{key}_um"]) is not None:
            is_long = micrometres >= 10_000
            described[label] = (
                f"{micrometres / 1000:,.0f} mm" if is_long else f"{micrometres:.0f} µm"
            )
        elif (pixels := values[f"{key}_px"]) is not None:
            described[label] = f"{pixels:,.{0 if pixels >= 100 else 1}f} px"
    for label, key, layout in _SCALE_FREE:
        if values[key] is not None:
            described[label] = format(values[key], layout)
    described["Field diameter"] = f"{values['field_diameter_px']:,.0f} px"
    if values["scale_um_per_px"] is not None:
        source = {"dicom": "DICOM header"}.get(values["scale_source"], "settings")
        described["Scale"] = f"{values['scale_um_per_px']:.2f} µm/px, from the {source}"
    return described


def describe_provenance(story: Story) -> tuple[dict[str, str], dict[str, str]]:
    """What anybody may want to know, and what an auditor does."""
    run, made = story.run, story.provenance
    plain = {
        "File": run["source_path"],
        "Received": local_time(run["received_at"]),
        "Finished": local_time(run["finished_at"]),
        "Camera": run["camera"],
        "Image": made and f"{made['format']}, {made['width_px']} x {made['height_px']} px",
        "Model": run["model"],
    }
    technical = {
        "Result folder": run["result_dir"],
        "File size": run["source_bytes"] is not None and f"{run['source_bytes']:,} bytes",
        "File SHA-256": run["source_sha256"],
        "Model SHA-256": run["model_sha256"],
        **{output["name"]: output["sha256"] for output in story.outputs},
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


def describe_event(event: Record) -> str:
    particulars = ", ".join(filter(None, (event["model"], event["detail"])))
    words = event["kind"].replace("_", " ")
    return f"{words} ({particulars})" if particulars else words


def _pairs(values: Record) -> str:
    return ", ".join(
        f"{key} {value:.4g}" if isinstance(value, float) else f"{key} {value}"
        for key, value in values.items()
    )


def _known(described: dict[str, Any]) -> dict[str, str]:
    return {label: str(value) for label, value in described.items() if value}
