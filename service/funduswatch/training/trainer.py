"""From labelled photographs to a model file, for any method."""

import tomllib
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from importlib.metadata import version
from pathlib import Path
from typing import Any, TypeVar

import numpy as np
from pydantic import TypeAdapter, ValidationError

from funduswatch.core.errors import RefusedError
from funduswatch.forest.model import (
    Arrays,
    Manifest,
    Model,
    Record,
    TrainingSet,
    first_fault,
    read_model,
    write_model,
)
from funduswatch.retina.tasks import TASKS
from funduswatch.retina.vessels.cascade.method import CascadeParameters
from funduswatch.retina.vessels.methods import METHODS
from funduswatch.retina.vessels.segmentation import segment_pixels
from funduswatch.training import random_forest
from funduswatch.training.cascade.fit import fit as fit_cascade
from funduswatch.training.cascade.real_lesions import Patch, cut_lesions
from funduswatch.training.examples import Example
from funduswatch.training.labelled import check, load, load_photograph, pixel_sha256, trimmed
from funduswatch.training.metrics import Counts
from funduswatch.training.progress import Progress, part_of, silent

_LIBRARIES = ("funduswatch", "scikit-learn", "numpy", "opencv-python-headless")
_Parameters = TypeVar("_Parameters", bound=Record)


class Credit(Record):
    """A data set's authors and licence."""

    credit: str = "not stated"
    licence: str = "not stated"


@dataclass(frozen=True)
class Recipe:
    """What to fit, and what to call it."""

    method: str
    name: str
    version: str = "1"
    seed: int = 0
    parameters: Mapping[str, Any] = field(default_factory=dict)
    """Only those that differ from the method's defaults."""
    credits: Mapping[str, Credit] = field(default_factory=dict)
    lesions: Mapping[str, Sequence[Path]] = field(default_factory=dict)
    """By data set, photographs without labels whose lesions a cascade learns to leave unmarked."""


def read_credits(path: Path) -> dict[str, Credit]:
    """Read a TOML file with a table of `credit` and `licence` for each data set."""
    try:
        tables = tomllib.loads(path.read_text(encoding="utf-8-sig"))
        return TypeAdapter(dict[str, Credit]).validate_python(tables)
    except ValidationError as error:
        raise RefusedError(f"{path}: {first_fault(error)}") from error
    except ValueError as error:
        raise RefusedError(f"{path} is not UTF-8 TOML: {error}") from error


def train(recipe: Recipe, examples: Sequence[Example], progress: Progress = silent) -> Model:
    """Fit a model. The same recipe, examples and libraries give the same bytes."""
    method = METHODS.get(recipe.method)
    if method is None:
        known = ", ".join(name for task in TASKS for name in task.methods)
        raise RefusedError(f"There is no method {recipe.method!r}. Choose {known}.")
    parameters, draft = draft_manifest(recipe, method.parameter_type)
    hashes = check(examples, part_of(progress, 0.01))
    used = [(example.dataset, sha256) for example, sha256 in zip(examples, hashes, strict=True)]
    donors = [(name, path) for name, paths in recipe.lesions.items() for path in paths]
    cutting = 0.04 if donors else 0
    patches: list[Patch] = []
    for name, path in progress(donors, "Cutting out lesions", cutting) if donors else ():
        rgb, field_of_view = load_photograph(path)
        patches += cut_lesions(rgb, field_of_view)
        used.append((name, pixel_sha256(rgb)))
    fitting = part_of(progress, 0.97 - cutting)
    if isinstance(parameters, CascadeParameters):
        arrays = fit_cascade(parameters, examples, patches, recipe.seed, fitting)
    else:
        arrays = random_forest.fit(method, parameters, examples, recipe.seed, fitting)
    manifest = draft.model_copy(update={"training_data": training_sets(recipe, used)})
    return calibrate(manifest, arrays, examples, part_of(progress, 0.02))


def calibrate(
    manifest: Manifest, arrays: Arrays, examples: Sequence[Example], progress: Progress = silent
) -> Model:
    """Give fitted arrays the threshold that does best on `examples`, by the data sets' means."""
    draft = read_model(write_model(manifest, arrays))
    goal = str(manifest.parameters.get("threshold_goal", "dice"))
    curves: dict[str, list[Any]] = {}
    for example in progress(examples, "Choosing the threshold"):
        labelled = load(example)
        is_trimmed = example.dataset == manifest.parameters.get("trimmed")
        vessels = trimmed(labelled.vessels) if is_trimmed else labelled.vessels
        levels = segment_pixels(labelled.rgb, labelled.field, draft).probability_u8
        counts = Counts.of(levels, vessels, labelled.region)
        curves.setdefault(example.dataset, []).append(getattr(counts, goal))
    means = {dataset: np.mean(rows, axis=0) for dataset, rows in curves.items()}
    parameters = METHODS[manifest.method].parameter_type.model_validate(manifest.parameters)
    is_cascade = isinstance(parameters, CascadeParameters)
    weights = [parameters.weight_of(name) if is_cascade else 1 for name in means]
    level = int(np.average(list(means.values()), axis=0, weights=weights)[:255].argmax())
    chosen = {
        "threshold": round((level + 0.5) / 255, 4),
        "scores": {f"training_{goal}.{name}": round(row[level], 4) for name, row in means.items()},
    }
    return read_model(write_model(manifest.model_copy(update=chosen), arrays))


def draft_manifest(recipe: Recipe, kind: type[_Parameters]) -> tuple[_Parameters, Manifest]:
    """Return a recipe's parameters and the start of its manifest, or raise `RefusedError`."""
    try:
        parameters = kind.model_validate(recipe.parameters)
    except ValidationError as error:
        known = ", ".join(kind.model_fields)
        raise RefusedError(f"{first_fault(error)}. {recipe.method} has {known}.") from error
    if recipe.lesions and not isinstance(parameters, CascadeParameters):
        raise RefusedError(f"Only cascade can use photographs of lesions, and not {recipe.method}.")
    try:
        return parameters, Manifest(
            name=recipe.name,
            version=recipe.version,
            method=recipe.method,
            parameters=parameters.model_dump(mode="json"),
            threshold=0.5,
            seed=recipe.seed,
            fitted_with={library: version(library) for library in _LIBRARIES},
        )
    except ValidationError as error:
        raise RefusedError(
            f"A model cannot be called {recipe.name}@{recipe.version}. Give --name and --version "
            "of up to 64 ASCII letters, digits, '.', '_' and '-'."
        ) from error


def training_sets(recipe: Recipe, used: Sequence[tuple[str, str]]) -> tuple[TrainingSet, ...]:
    """Return what a model records of the photographs `used`: pairs of data set and pixel hash."""
    by_dataset: dict[str, list[str]] = {}
    for dataset, sha256 in used:
        by_dataset.setdefault(dataset, []).append(sha256)
    return tuple(
        TrainingSet(
            name=name, image_sha256=tuple(images), **dict(recipe.credits.get(name, Credit()))
        )
        for name, images in by_dataset.items()
    )
