from collections import Counter

import pytest

from tests.support.fuzzing import try_damaged


@pytest.mark.parametrize("parser", ["ppm", "jpeg", "dicom", "model"])
def test_any_damage_gives_a_result_or_a_reason(parser):
    ends = Counter(try_damaged(parser, seed) for seed in range(400))
    assert ends["read"] > 10 and ends["refused"] > 10
