"""The one function that every worker runs, whether in a process here or on a cluster."""

import hashlib
from collections.abc import Mapping
from contextlib import suppress
from dataclasses import replace

import numpy as np

from funduswatch.core.build import software_versions
from funduswatch.core.errors import ImageRefusedError
from funduswatch.forest.model import ModelSet
from funduswatch.imaging.decode import decode_image
from funduswatch.imaging.overlay import draw_overlay
from funduswatch.measures import vessels
from funduswatch.pipeline import comparison
from funduswatch.pipeline.metadata import (
    ImageMetadata,
    ModelMetadata,
    Options,
    Refusal,
    Result,
    ResultMetadata,
    cache_key,
)
from funduswatch.pipeline.steps import Pipeline, timed
from funduswatch.retina.tasks import ARTERY_VEIN, VESSELS, task_of


def process_image(data: bytes, models: ModelSet, options: Options) -> Result | Refusal:
    """Turn a file's bytes into a result folder's files, or into the reason why not.

    It touches no file and knows no name. An exception from it is our fault, never the input's.
    """
    timings_ms: dict[str, float] = {}
    try:
        with timed(timings_ms, "decode"):
            picture = decode_image(data)
    except ImageRefusedError as error:
        return Refusal.from_error(error)
    try:
        pipeline = Pipeline(picture, models, options)
    except ImageRefusedError as error:
        return Refusal(error.reason, error.detail, picture.dicom, picture.camera, picture.exif_time)
    pipeline.timings_ms = timings_ms | pipeline.timings_ms
    vessel_map = _encode_map(pipeline)
    result = result_of(pipeline, hashlib.sha256(data).hexdigest() if picture.dicom else "", {})
    return replace(result, vessel_map=vessel_map)


def _encode_map(pipeline: Pipeline) -> bytes:
    """Empty after a fault, which must not cost the result. Whoever compares reports the lack."""
    _ = pipeline.findings
    with timed(pipeline.timings_ms, "map"), suppress(Exception):
        return comparison.map_vessels(pipeline).encode()
    return b""


def result_of(pipeline: Pipeline, source_sha256: str, given: Mapping[str, ModelMetadata]) -> Result:
    """Run a pipeline to its end. `given` stands for the masks that no model made."""
    picture, options = pipeline.picture, pipeline.options
    files = pipeline.render() | pipeline.tabulate()
    origin = f"{source_sha256} {cache_key(ModelSet(tuple(pipeline.models.values())), options)}"
    derived, notes = pipeline.render_dicom(files["overlay.jpg"], origin)
    files |= derived
    if ARTERY_VEIN in pipeline.models and pipeline.predictions[ARTERY_VEIN] is None:
        notes.insert(0, "No arteries and veins: they cannot be told apart in a grey photograph.")
    height, width = picture.rgb.shape[:2]
    used = {task: ModelMetadata.of(model) for task, model in pipeline.models.items()} | {**given}
    metadata = ResultMetadata(
        image=ImageMetadata(
            picture.format, picture.decoder, width, height, picture.bits, picture.is_grey
        ),
        camera=picture.camera,
        dicom=picture.dicom,
        camera_model=picture.camera,
        exif_time=picture.exif_time,
        model=used[VESSELS],
        models=used,
        software=software_versions(),
        settings=options.to_dict(),
        quality=pipeline.findings.quality,
        measurements=pipeline.findings.measurements,
        unmeasured=pipeline.findings.unmeasured,
        outputs={name: hashlib.sha256(content).hexdigest() for name, content in files.items()},
        timings_ms=pipeline.timings_ms,
        notes=[*pipeline.findings.notes, *notes],
        **pipeline.describe(),
    )
    return Result(files, metadata)


def warm_up(models: ModelSet) -> None:
    """Compile or load every kernel, so that the first photograph is as quick as the rest."""
    for model in models:
        task_of(model).code.warm_up(model)
    mask = np.eye(64, dtype=np.bool_)
    vessels.warm_up()
    draw_overlay(np.zeros((64, 64, 3), np.uint8), mask, models.label, [])
    comparison.warm_up()
    software_versions()
