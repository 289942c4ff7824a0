"""Small means of writing DICOM data sets, and the coded concepts that several objects use."""

from collections.abc import Sequence
from typing import Any

from pydicom import Dataset

Code = tuple[str, str, str]
"""A value, its scheme and its meaning. pydicom's own class loads every code of the standard."""

_SHORT_CHARACTERS = 16

RETINA = ("5665001", "SCT", "Retina")
BLOOD_VESSEL = ("59820001", "SCT", "Blood vessel")
SIDES = {"L": ("7771000", "SCT", "Left"), "R": ("24028007", "SCT", "Right")}


def item(**elements: Any) -> Dataset:
    """A data set with these elements, by their keywords."""
    dataset = Dataset()
    for keyword, value in elements.items():
        setattr(dataset, keyword, value)
    return dataset


def code_sequence(code: Code, **more: Any) -> Sequence[Dataset]:
    """The one item of a code sequence."""
    value, scheme, meaning = code
    named = {"CodeValue" if len(value) <= _SHORT_CHARACTERS else "LongCodeValue": value}
    return [item(**named, CodingSchemeDesignator=scheme, CodeMeaning=meaning, **more)]
