"""`funduswatch train`."""

import os
from pathlib import Path
from typing import Annotated

import typer

from funduswatch.cli import labelled_data as data
from funduswatch.cli.progress import ProgressReport
from funduswatch.core.errors import RefusedError


def train(
    out: Annotated[Path, typer.Option(metavar="FILE", help="The model file to write (.fwm).")],
    method: Annotated[
        str,
        typer.Option(
            metavar="M", help="cascade, icf or gabor for vessels; landmarks; artery_vein."
        ),
    ] = "cascade",
    manifest: data.ManifestOption = None,
    dataset: data.DatasetOption = None,
    images: data.ImagesOption = None,
    masks: data.MasksOption = None,
    fields: data.FieldsOption = None,
    name: Annotated[
        str | None, typer.Option(help="The model's name.", show_default="the file's")
    ] = None,
    version: Annotated[str, typer.Option(help="The model's version.")] = "1",
    seed: Annotated[int, typer.Option(min=0, max=2**31, help="Seeds every random choice.")] = 0,
    settings: Annotated[
        list[str] | None,
        typer.Option("--set", metavar="KEY=VALUE", help="Change a method's parameter. Repeatable."),
    ] = None,
    credits: Annotated[
        Path | None, typer.Option(metavar="TOML", help="Each data set's credit and licence.")
    ] = None,
    lesions: Annotated[
        tuple[Path, str] | None,
        typer.Option(
            metavar="CSV NAME",
            help="A table and a data set in it, of photographs with lesions. They need no masks.",
        ),
    ] = None,
) -> None:
    """Fit a model on the train rows of a manifest, or on folders of photographs and masks."""
    from funduswatch.retina.tasks import ARTERY_VEIN, LANDMARKS

    where = manifest, dataset, (images, masks, fields)
    discs = data.list_landmark_examples("train", *where) if method == LANDMARKS else []
    list_masks = data.list_artery_vein_examples if method == ARTERY_VEIN else data.list_examples
    examples = [] if discs else list_masks("train", *where)
    if out.exists():
        raise RefusedError(f"{out} exists already. Choose another name, or remove it.")
    out.parent.mkdir(parents=True, exist_ok=True)
    if not os.access(out.parent, os.W_OK):
        raise RefusedError(f"{out.parent} is not writable.")

    from funduswatch.training import trainer
    from funduswatch.training.artery_vein.trainer import train_artery_vein
    from funduswatch.training.examples import read_photographs
    from funduswatch.training.landmarks.trainer import train_landmarks

    recipe = trainer.Recipe(
        method,
        name or out.stem,
        version,
        seed,
        parameters=dict(setting.partition("=")[::2] for setting in settings or ()),
        credits=trainer.read_credits(credits) if credits else {},
        lesions={lesions[1]: read_photographs(*lesions)} if lesions else {},
    )
    if discs:
        model = train_landmarks(recipe, discs, ProgressReport())
    elif method == ARTERY_VEIN:
        model = train_artery_vein(recipe, examples, ProgressReport())
    else:
        model = trainer.train(recipe, examples, ProgressReport())
    out.write_bytes(model.data)
    typer.echo(
        f"Wrote {model.label} to {out}: {len(model.data) / 1e6:.1f} MB, fitted on "
        f"{len(discs or examples)} photographs, threshold {model.manifest.threshold:.3f}."
    )
