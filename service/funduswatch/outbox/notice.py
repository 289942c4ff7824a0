"""The short text that stands in the outbox where a result would have been."""

import re
from datetime import datetime

from funduswatch.reasons import Reason


def notice_text(
    source_path: str, received_at: str, run_id: int, reason: Reason, detail: str
) -> bytes:
    time = datetime.fromisoformat(received_at).astimezone()
    lines = [
        f"There is no result for {source_path}",
        "",
        f"Why: {reason.summary}",
        *([f"Details: {detail}"] if detail else []),
        f"What to do: {reason.remedy}",
        "",
        f"The file arrived on {time:%Y-%m-%d at %H:%M}.",
        f"For your administrator: run {run_id}, {reason.status}, reason {reason.value}.",
    ]
    # With the mark and these line ends, every version of Windows' Notepad shows it properly.
    return "".join(f"{line}\r\n" for line in lines).encode("utf-8-sig")


def read_notice(data: bytes) -> tuple[int, str]:
    """The run id and source path in a notice. Raises ValueError for any other text."""
    layout = r"There is no result for (.*)\r\n\r\nWhy: .*For your administrator: run (\d{1,15}),"
    if not (match := re.match(layout, data[:100_000].decode("utf-8-sig"), re.DOTALL)):
        raise ValueError("not a notice")
    return int(match[2]), match[1]
