"""The one function that every worker runs, whether in a process here or on a cluster."""

import hashlib
import time
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import asdict
from typing import Any

import numpy as np
from numpy.typing import NDArray

from funduswatch import __version__
from funduswatch.analysis import steps
from funduswatch.analysis.facts import Facts, ImageFacts, ModelFacts, Options, Refusal, Result
from funduswatch.analysis.fundus import find_fundus
from funduswatch.build import software_versions
from funduswatch.errors import ImageRefusedError
from funduswatch.forest.model import Model
from funduswatch.imaging.decode import Picture, decode_image
from funduswatch.imaging.encode import encode_jpeg, encode_png
from funduswatch.imaging.overlay import draw_overlay
from funduswatch.measures.values import Measurements, Quality
from funduswatch.measures.vessels import measure_vessels
from funduswatch.vessels import segmentation as vessels


def process_image(data: bytes, model: Model, options: Options) -> Result | Refusal:
    """Turn a file's bytes into a result folder's files, or into the reason why not.

    It touches no file and knows no name. An exception from it is our fault, never the input's.
    """
    timings_ms: dict[str, float] = {}
    try:
        with _timed(timings_ms, "decode"):
            picture = decode_image(data)
    except ImageRefusedError as error:
        return Refusal.from_error(error)
    try:
        with _timed(timings_ms, "field"):
            field = find_fundus(picture.rgb)
    except ImageRefusedError as error:
        return Refusal(error.reason, error.detail, picture.dicom)
    with _timed(timings_ms, "segment"):
        found = vessels.segment_pixels(picture.rgb, field, model)
        planes: dict[str, NDArray[Any]] = {
            "mask": found.mask,
            "fov": found.fov,
            "probability": found.probability_u8,
        }
    with _timed(timings_ms, "measure"):
        measurements = steps.measure(picture, found, options)
    with _timed(timings_ms, "quality"):
        quality = steps.assess(picture, found, measurements)
    with _timed(timings_ms, "render"):
        files = {f"{name}.png": encode_png(plane) for name, plane in planes.items()}
        files["overlay.jpg"] = _overlay(picture, found, quality)
    notes: tuple[str, ...] = ()
    if picture.dicom_header is not None and options.dicom_output:
        with _timed(timings_ms, "dicom"):
            recipe = [hashlib.sha256(data).hexdigest(), model.sha256, repr(options)]
            recipe += software_versions().values()
            derived, notes = _dicom_files(
                picture, found, measurements, quality, files["overlay.jpg"], " ".join(recipe)
            )
            files |= derived
    height, width = picture.rgb.shape[:2]
    manifest = model.manifest
    facts = Facts(
        image=ImageFacts(
            picture.format, picture.decoder, width, height, picture.bits, picture.is_grey
        ),
        camera=picture.camera,
        dicom=picture.dicom,
        model=ModelFacts(
            manifest.name, manifest.version, model.sha256, manifest.method, manifest.threshold
        ),
        software=software_versions(),
        settings=options.to_dict(),
        field_px=int(np.count_nonzero(found.fov)),
        vessel_px=int(np.count_nonzero(found.mask)),
        quality=quality,
        measurements=measurements,
        outputs={name: hashlib.sha256(content).hexdigest() for name, content in files.items()},
        timings_ms=timings_ms,
        notes=notes,
    )
    return Result(files, facts)


def warm_up(model: Model) -> None:
    """Compile or load every kernel, so that the first photograph is as quick as the rest."""
    vessels.warm_up(model)
    mask = np.eye(64, dtype=np.bool_)
    measure_vessels(mask, np.ones_like(mask), diameter_px=1024)
    draw_overlay(np.zeros((64, 64, 3), np.uint8), mask, model.label, [])
    software_versions()


def _overlay(picture: Picture, found: vessels.Segmentation, quality: Quality) -> bytes:
    """The last use of the pixels, so it draws on them rather than on a copy where it may."""
    canvas = picture.rgb if picture.rgb.flags.writeable else picture.rgb.copy()
    warnings = [flag.label for flag in quality.flags]
    draw_overlay(canvas, found.mask, f"funduswatch {found.model.label}", warnings)
    return encode_jpeg(canvas)


def _dicom_files(
    picture: Picture,
    found: vessels.Segmentation,
    measurements: Measurements,
    quality: Quality,
    overlay_jpeg: bytes,
    fingerprint: str,
) -> tuple[dict[str, bytes], tuple[str, ...]]:
    """The DICOM objects, or a note that says why there are none."""
    from funduswatch.imaging.dicom import output  # highdicom is slow to load.

    assert picture.dicom_header is not None
    if missing := output.missing_references(picture.dicom_header):
        return {}, (f"No DICOM output: the source has no usable {' or '.join(missing)}.",)
    manifest = found.model.manifest
    derivation = output.Derivation(__version__, manifest.name, manifest.version, fingerprint)
    flags = [(flag.value, flag.label) for flag in quality.flags]
    return output.derive_objects(
        picture.dicom_header, derivation, found.mask, overlay_jpeg, asdict(measurements), flags
    ), ()


@contextmanager
def _timed(timings_ms: dict[str, float], stage: str) -> Iterator[None]:
    start = time.perf_counter()
    yield
    timings_ms[stage] = round(1000 * (time.perf_counter() - start), 1)
