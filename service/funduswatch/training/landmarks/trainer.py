"""From photographs with labelled discs and foveas to a landmarks model file."""

from collections.abc import Sequence

from funduswatch.core.errors import RefusedError
from funduswatch.forest.model import Model, read_model, write_model
from funduswatch.retina.landmarks.model import LandmarkParameters
from funduswatch.retina.landmarks.thumbnail import make_thumbnail, to_thumbnail
from funduswatch.retina.tasks import load_vessel_model
from funduswatch.retina.vessels.segmentation import segment_pixels
from funduswatch.training.labelled import check_each, pixel_sha256
from funduswatch.training.landmarks.augment import Sample
from funduswatch.training.landmarks.examples import LandmarkExample, load_landmarks
from funduswatch.training.landmarks.fit import DISC_THRESHOLD, fit
from funduswatch.training.progress import Progress, part_of, silent
from funduswatch.training.trainer import Recipe, draft_manifest, training_sets

_MAX_PHOTOGRAPHS = 2000
"""Each one's thumbnail, of about 1.5 MB, stays in memory."""


def train_landmarks(
    recipe: Recipe, examples: Sequence[LandmarkExample], progress: Progress = silent
) -> Model:
    """Fit a model. The same recipe, examples and libraries give the same bytes."""
    parameters, draft = draft_manifest(recipe, LandmarkParameters)
    if not (any(each.has_size for each in examples) and any(each.fovea_px for each in examples)):
        raise RefusedError(
            "landmarks needs a manifest in which some rows fill disc or disc_diameter, and some "
            "fill fovea_x and fovea_y."
        )
    if len(examples) > _MAX_PHOTOGRAPHS:
        raise RefusedError(f"landmarks takes {_MAX_PHOTOGRAPHS:,} photographs at most.")
    vessel_model = load_vessel_model(parameters.vessel_model)

    def read(example: LandmarkExample) -> tuple[LandmarkExample, Sample, str]:
        labelled = load_landmarks(example)
        rgb, field, fovea = labelled.rgb, labelled.field, labelled.fovea_px
        sample = Sample(
            make_thumbnail(rgb, field, segment_pixels(rgb, field, vessel_model)),
            to_thumbnail(labelled.disc.outline_px, field),
            None if fovea is None else to_thumbnail(fovea, field),
        )
        return example, sample, pixel_sha256(rgb)

    loaded = check_each(read, examples, part_of(progress, 0.1))
    outlined = [sample for example, sample, _ in loaded if example.has_size]
    located = [sample for example, sample, _ in loaded if not example.has_size]
    arrays = fit(parameters, outlined, located, recipe.seed, part_of(progress, 0.9))
    sets = training_sets(recipe, [(example.dataset, sha256) for example, _, sha256 in loaded])
    manifest = draft.model_copy(update={"training_data": sets, "threshold": DISC_THRESHOLD})
    return read_model(write_model(manifest, arrays))
