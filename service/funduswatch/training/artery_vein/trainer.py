"""From photographs with labelled arteries and veins to a model file."""

from collections.abc import Sequence

import numpy as np

from funduswatch.core.errors import RefusedError
from funduswatch.forest.model import Model, read_model, write_model
from funduswatch.retina.artery_vein.model import ArteryVeinParameters
from funduswatch.training.artery_vein.examples import load_classes
from funduswatch.training.artery_vein.fit import fit
from funduswatch.training.artery_vein.samples import Sample, draw_samples, earlier_models
from funduswatch.training.examples import Example
from funduswatch.training.labelled import check_each, pixel_sha256
from funduswatch.training.progress import Progress, part_of, silent
from funduswatch.training.trainer import Recipe, draft_manifest, training_sets

_MAX_PICTURES = 2000
"""Each photograph and each copy keeps about 5 MB in memory."""


def train_artery_vein(
    recipe: Recipe, examples: Sequence[Example], progress: Progress = silent
) -> Model:
    """Fit a model. The same recipe, examples and libraries give the same bytes."""
    parameters, draft = draft_manifest(recipe, ArteryVeinParameters)
    if len(examples) * (parameters.copies + 1) > _MAX_PICTURES:
        raise RefusedError(
            f"artery_vein takes at most {_MAX_PICTURES:,} pictures, counting each photograph's "
            f"{parameters.copies} copies. Use fewer with --set copies=N."
        )
    models, checking = earlier_models(parameters.vessel_model), part_of(progress, 0.03)
    hashes = check_each(lambda each: pixel_sha256(load_classes(each).rgb), examples, checking)
    samples: list[Sample] = []
    for number, example in enumerate(progress(examples, "Altering and segmenting", 0.45)):
        rng = np.random.default_rng([recipe.seed, number])
        samples += draw_samples(load_classes(example), number, parameters.copies, models, rng)
    if len({sample.fold for sample in samples if sample.truth.any()}) < 2:
        raise RefusedError("artery_vein needs two or more photographs whose vessels can be found.")
    arrays, answers = fit(parameters, samples, recipe.seed, part_of(progress, 0.52))
    right = [
        sample.weights @ (np.sign(answer) == sample.truth)
        for sample, answer in zip(samples, answers, strict=True)
    ]
    used = [(example.dataset, sha256) for example, sha256 in zip(examples, hashes, strict=True)]
    found = {
        "training_data": training_sets(recipe, used),
        "scores": {"held_out_accuracy": round(float(np.mean(right)), 4)},
    }
    return read_model(write_model(draft.model_copy(update=found), arrays))
