"""Read elements of a header that may break any rule. What is malformed counts as absent.

Nothing here changes the header, so its text can still be copied byte for byte afterwards.
pydicom is imported late, so that a command that reads one JPEG does not wait for it.
"""

import math
import re
import warnings
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from pydicom import Dataset


def values(header: "Dataset", keyword: str) -> list[Any]:
    """An element's values or items: none if it is absent, empty or malformed."""
    from pydicom.dataelem import RawDataElement, convert_raw_data_element

    try:
        with warnings.catch_warnings(action="ignore"):
            element = header.get_item(keyword)
            if isinstance(element, RawDataElement):
                encoding = header.original_character_set or None
                element = convert_raw_data_element(element, encoding=encoding, ds=header)
            if element is None or element.is_empty:
                return []
            return list(element.value) if element.VR == "SQ" or element.VM > 1 else [element.value]
    except MemoryError:
        raise
    except Exception:  # pydicom converts a value on first use, with errors of many kinds.
        return []


def text(header: "Dataset", keyword: str) -> str | None:
    """An element's value as text without padding, or None if there is none."""
    return "\\".join(map(str, values(header, keyword))).strip(" \0") or None


def stored_bytes(header: "Dataset", keyword: str) -> bytes:
    """A text element as the file holds it, without its padding."""
    stored = getattr(header.get_item(keyword), "value", None)
    return stored.rstrip(b" \0") if isinstance(stored, bytes) else b""


def numbers(header: "Dataset", keyword: str) -> list[float]:
    """An element's values, if all are finite numbers."""
    try:
        found = [float(value) for value in values(header, keyword)]
    except (ValueError, TypeError):
        return []
    return found if all(map(math.isfinite, found)) else []


def items(header: "Dataset", keyword: str) -> list["Dataset"]:
    """The first few items of a sequence: none that we read has more."""
    from pydicom import Dataset

    return [item for item in values(header, keyword)[:8] if isinstance(item, Dataset)]


def coded(header: "Dataset", keyword: str) -> list[tuple[str, str]]:
    """The value and the meaning of each code in a sequence."""
    return [
        (text(item, "CodeValue") or "", text(item, "CodeMeaning") or "")
        for item in items(header, keyword)
    ]


def image_type(header: "Dataset") -> str:
    """The values of Image Type that say what the picture shows."""
    return " ".join(map(str, values(header, "ImageType")[2:]))


def find_kind(kinds: dict[str, str], *texts: str | None) -> str | None:
    """The first key of `kinds` whose pattern, in capitals, matches whole words of the texts."""
    words = re.sub(r"[\W_]+", " ", " ".join(filter(None, texts))).upper()
    return next(
        (kind for kind, terms in kinds.items() if re.search(rf"\b({terms})\b", words)), None
    )
