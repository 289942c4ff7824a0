"""The steps that the worker and the library share."""

from funduswatch.analysis.facts import Options
from funduswatch.imaging.colour import looks_grey
from funduswatch.imaging.decode import Picture
from funduswatch.measures.quality import assess_quality
from funduswatch.measures.values import Measurements, Quality
from funduswatch.measures.vessels import choose_scale, measure_vessels
from funduswatch.vessels.segmentation import Segmentation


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
        is_grey_of_unknown_kind=looks_grey(picture.rgb) and not is_red_free,
    )
