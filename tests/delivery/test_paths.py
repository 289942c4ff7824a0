import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from funduswatch.delivery.naming import outbox_paths


def first_path(source_path):
    return next(outbox_paths(source_path, "2027-01-02T12:00:00Z", 17))


@pytest.mark.parametrize(
    ("source_path", "start"),
    [
        ("Müller, J. 50%/eye.jpg", "Müller, J. 50%/eye.jpg_"),
        ("M\\xfcller/M\\xf6ller.jpg", "M%FCller/M%F6ller.jpg_"),
        ("14:16/who?.jpg", "14%3A16/who%3F.jpg_"),
        ("Doe J./a /1.jpg", "Doe J%2E/a%20/1.jpg_"),
        ("Con/aux.jpg", "Con_/aux_.jpg_"),
        ("Conrad/1.jpg", "Conrad/1.jpg_"),
    ],
)
def test_only_what_windows_forbids_is_changed(source_path, start):
    assert first_path(source_path).startswith(start)


PIECES = [*'aü .:"*?<>|\\\x01\n\udcfc', "\\xfc", "NUL", "com1", "x" * 125]
NAMES = st.lists(st.sampled_from(PIECES), min_size=1, max_size=6).map("".join)


@settings(max_examples=300, deadline=None, derandomize=True)
@given(st.lists(NAMES, min_size=1, max_size=3))
def test_every_name_is_valid_on_windows(names):
    parts = first_path("/".join(names)).split("/")
    assert len(parts) == len(names)
    for part in parts:
        assert 0 < len(part.encode()) <= 255
        assert part.isprintable() and not set(part) & set('<>:"\\|?*')
        assert not part.endswith((".", " "))
        assert part.partition(".")[0].rstrip(" ").upper() not in ("NUL", "COM1")
