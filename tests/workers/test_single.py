import numpy as np
import pytest

from funduswatch import Reason
from funduswatch.imaging.decode import decode_image
from funduswatch.workers.protocol import JobFailedError
from funduswatch.workers.single import PhotographDecoder
from tests.support.pictures import dicom, photograph, saved


def test_the_review_page_decodes_within_the_workers_memory_and_carries_on():
    decoder = PhotographDecoder(deadline_seconds=120, memory_mb=512)
    huge = saved(np.zeros((12000, 12000), np.uint8), "PNG", compress_level=1)
    with pytest.raises(JobFailedError) as caught:
        decoder.to_jpeg(huge)
    assert caught.value.reason is Reason.OUT_OF_MEMORY
    assert decoder.to_jpeg(huge[:5000]).reason is Reason.INCOMPLETE
    shown = decode_image(decoder.to_jpeg(dicom(photograph()))).rgb
    assert np.abs(shown - photograph().astype(int)).mean() < 2
