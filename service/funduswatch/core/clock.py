"""The one form in which times are stored: UTC, ISO 8601, milliseconds. It sorts as text."""

from datetime import UTC, datetime, timedelta


def to_timestamp(moment: datetime) -> str:
    """A time with a time zone, in the stored form."""
    return moment.astimezone(UTC).isoformat(timespec="milliseconds").replace("+00:00", "Z")


def utc_now(plus_seconds: float = 0.0) -> str:
    """The present time, moved by `plus_seconds`, in the stored form."""
    return to_timestamp(datetime.now(UTC) + timedelta(seconds=plus_seconds))
