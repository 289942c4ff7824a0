"""When a photograph was taken, as ISO 8601 on the camera's own clock.

A time has an offset only if the file states one, and a date stays a date. Whatever cannot be the
day of a photograph gives None, since a wrong date would put a visit in the wrong place.
"""

import re
from contextlib import suppress
from datetime import date, datetime, timedelta

_DICOM = re.compile(
    r"(\d{4})[.-]?(\d\d)[.-]?(\d\d)(?:(\d\d):?(?:(\d\d):?(\d\d)?(?:\.\d*)?)?)?\s*([+-]\d{4})?"
)
_EXIF = re.compile(
    r"(\d{4})[:/-](\d\d)[:/-](\d\d)(?:[ T](\d\d):(\d\d)(?::(\d\d))?)?\s*([+-][\d:]{5})?"
)
_TYPED = re.compile(r"(\d{4})-(\d\d)-(\d\d)(?:[ T](\d\d):(\d\d)(?::(\d\d))?)?([+-]\d\d:\d\d)?")
PARTS = ("year", "month", "day", "hour", "minute", "second")

_FIRST_YEAR = 1950
# Where a clock starts after its battery has run out, and what anonymisers put in.
_RESETS = {date(year, 1, 1) for year in (1970, 1980, 2000)}
# The camera may be in another time zone.
_AHEAD = timedelta(days=1)


def dicom_time(text: str | None) -> str | None:
    """From DICOM's YYYYMMDDHHMMSS.FFFFFF&ZZXX, which may end after the day or any later part."""
    return _read(_DICOM, text)


def exif_time(text: str | None) -> str | None:
    """From EXIF's YYYY:MM:DD HH:MM:SS, which its offset may follow."""
    return _read(_EXIF, text)


def typed_time(text: str) -> str | None:
    """From YYYY-MM-DD, which HH:MM or HH:MM:SS may follow."""
    found = _TYPED.fullmatch(text.strip())
    time = join_time(*found.groups()) if found else None
    return time if time and found and bool(found[4]) == ("T" in time) else None


def join_time(
    year: str | None,
    month: str | None,
    day: str | None,
    hour: str | None = None,
    minute: str | None = None,
    second: str | None = None,
    offset: str | None = None,
) -> str | None:
    """From the digits of each part. None unless they give a day between 1950 and tomorrow."""
    with suppress(ValueError):
        taken = date(int(year or ""), int(month or ""), int(day or ""))
        if taken.year < _FIRST_YEAR or taken > datetime.now().astimezone().date() + _AHEAD:
            return None
        with suppress(ValueError):
            clock = f"{int(hour or ''):02}:{int(minute or 0):02}:{int(second or 0):02}"
            return datetime.fromisoformat(f"{taken}T{clock}{offset or ''}").isoformat()
        return taken.isoformat()
    return None


def _read(form: re.Pattern[str], text: str | None) -> str | None:
    found = form.match((text or "").strip())
    time = join_time(*found.groups()) if found else None
    return time if time and date.fromisoformat(time[:10]) not in _RESETS else None
