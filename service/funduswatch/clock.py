"""The one form in which times are stored: UTC, ISO 8601, milliseconds. It sorts as text."""

from datetime import UTC, datetime, timedelta


def to_timestamp(moment: datetime) -> str:
    return moment.astimezone(UTC).isoformat(timespec="milliseconds").replace("+00:00", "Z")


def utc_now(plus_seconds: float = 0.0) -> str:
    return to_timestamp(datetime.now(UTC) + timedelta(seconds=plus_seconds))
