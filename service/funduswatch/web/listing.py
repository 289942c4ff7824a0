"""The two lists of photographs, Today and Search, as a query string names them."""

from collections.abc import Mapping
from dataclasses import dataclass, replace
from datetime import date, datetime

from flask import url_for

from funduswatch.admin.filters import parse_filter, start_of
from funduswatch.store.filters import RunFilter, as_photographs
from funduswatch.store.schema import UNFINISHED, Status

PAGE_RUNS = 48
WHOLE_NAME = "="
"""In front of a camera's name, it asks for just that camera. Alone, for one not recorded."""

# What staff look after. The rest is one filter away.
_EVERYDAY = (*UNFINISHED, Status.DONE, Status.REJECTED, Status.FAILED)

FIELDS = {
    "today": ("status", "flag"),
    "search": (
        *("search", "patient", "issuer", "status", "flag", "eye", "camera", "model"),
        *("taken_since", "taken_until", "since", "until", "all_runs"),
    ),
}


@dataclass(frozen=True, repr=False)  # No repr, so that a stray log line cannot name a patient.
class Listing:
    name: str
    """A key of `FIELDS`."""
    typed: dict[str, str]
    """The fields that are filled in."""

    @classmethod
    def named_by(cls, name: str, args: Mapping[str, str]) -> "Listing":
        return cls(name, {key: args[key] for key in FIELDS[name] if args.get(key, "").strip()})

    @property
    def query(self) -> dict[str, str]:
        """What a link to a photograph carries, so that its page knows the list."""
        return {"list": self.name, **self.typed}

    def fits_calendar(self, field: str) -> bool:
        """Whether a browser's date field can show what the field holds, unlike "7d"."""
        text = self.typed.get(field, "")
        try:
            return not text or str(date.fromisoformat(text)) == text
        except ValueError:
            return False

    def url(self, before: int | None = None, anchor: str | None = None) -> str:
        """The address of the list, from its start or from below the id `before`."""
        return url_for(f"pages.{self.name}", **self.typed, before=before, _anchor=anchor)  # type: ignore[arg-type]

    def wanted(self, now: datetime) -> RunFilter:
        """Raises FilterError."""
        typed = dict(self.typed)
        all_runs = typed.pop("all_runs", None)
        is_whole = typed.get("camera", "").startswith(WHOLE_NAME)
        camera = typed.pop("camera").removeprefix(WHOLE_NAME) if is_whole else None
        wanted = replace(parse_filter(typed, now), whole_camera=camera)
        wanted = wanted if all_runs else as_photographs(wanted)
        if self.name == "today":
            return replace(wanted, since=start_of(now.date()), status=wanted.status or _EVERYDAY)
        return wanted
