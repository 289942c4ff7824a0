"""The steps that the worker and the library share."""

import numpy as np

from funduswatch.analysis.facts import Options
from funduswatch.imaging.decode import Picture
from funduswatch.measures.quality import assess_quality
from funduswatch.measures.values import Measurements, Quality
from funduswatch.measures.vessels import choose_scale, measure_vessels
from funduswatch.vessels.segmentation import Segmentation

# JPEG leaves this much colour in a grey picture that was saved as RGB.
_GREY_TOLERANCE = 3


def measure(picture: Picture, segmentation: Segmentation, options: Options) -> Measurements:
    height, width = picture.rgb.shape[:2]
    site = options.micrometres_per_pixel
    diameter_px = segmentation.field.diameter_px
    scale = choose_scale(
        diameter_px,
        picture.dicom.pixel_spacing_um if picture.dicom else None,
        site.get(f"{width}x{height}") or site.get(f"{height}x{width}"),
    )
    return measure_vessels(segmentation.mask, segmentation.fov, diameter_px, scale)


def assess(picture: Picture, segmentation: Segmentation, measurements: Measurements) -> Quality:
    is_red_free = bool(picture.dicom and picture.dicom.is_red_free)
    return assess_quality(
        picture.rgb,
        segmentation.fov,
        segmentation.field.centre_px,
        measurements,
        is_grey_of_unknown_kind=_looks_grey(picture) and not is_red_free,
    )


def _looks_grey(picture: Picture) -> bool:
    step = max(1, min(picture.rgb.shape[:2]) // 32)
    colourful = np.ptp(picture.rgb[::step, ::step], axis=2) > _GREY_TOLERANCE
    return bool(colourful.mean() < 0.02)
