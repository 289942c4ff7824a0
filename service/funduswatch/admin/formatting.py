"""Records as CSV or JSON, and in words for the terminal and the review page."""

import csv
import json
from collections.abc import Iterable, Mapping, Sequence
from datetime import datetime
from typing import TYPE_CHECKING, Any, TextIO

from funduswatch.core.reasons import Reason
from funduswatch.core.spreadsheet import as_text
from funduswatch.measures.catalogue import (
    CATALOGUE,
    KEYS,
    MICROMETRES,
    PIXELS,
    VERSION_KEY,
    Unmeasured,
)
from funduswatch.measures.flags import Flag

if TYPE_CHECKING:
    from funduswatch.store.records import RunDetail

EYES = {"L": "Left eye", "R": "Right eye"}


def local_time(timestamp: str | None, layout: str = "%Y-%m-%d %H:%M:%S") -> str:
    """A stored UTC time in the site's own time zone."""
    return f"{datetime.fromisoformat(timestamp).astimezone():{layout}}" if timestamp else ""


def patient_name(run: Mapping[str, Any]) -> str:
    """DICOM's Family^Given^Middle^Prefix^Suffix as "Family, Given Middle Prefix Suffix"."""
    spelling = next(filter(None, (run["patient_name"] or "").split("=")), "")
    family, *rest = spelling.split("^")
    return ", ".join(filter(None, (family, " ".join(filter(None, rest)))))


def flag_labels(run: Mapping[str, Any]) -> list[str]:
    """A run's quality flags in words."""
    return [Flag(flag).label for flag in (run["flags"] or "").split(",") if flag]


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


def write_csv(runs: Iterable[Mapping[str, Any]], columns: Sequence[str], out: TextIO) -> None:
    """Write a heading and a row for each run, with `columns` and then the measurements."""
    writer = csv.writer(out)
    writer.writerow([*columns, *KEYS])
    for run in runs:
        cells = [as_text(run[column]) for column in columns]
        writer.writerow([*cells, *map(run["measurements"].get, KEYS)])


def write_json(runs: Iterable[Mapping[str, Any]], out: TextIO) -> None:
    """Write the runs as a JSON array, with one object on each line."""
    encode = json.JSONEncoder(ensure_ascii=False).encode
    out.write("[")
    for number, run in enumerate(runs):
        out.write(f"{',' if number else ''}\n{encode(run)}")
    out.write("\n]\n")
