"""`funduswatch evaluate`."""

import csv
import json
import sys
from enum import StrEnum
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any

import typer

from funduswatch.cli import labelled_data as data
from funduswatch.cli.printing import print_table, printable
from funduswatch.cli.progress import ProgressReport
from funduswatch.core.spreadsheet import as_text

if TYPE_CHECKING:
    from funduswatch.training.evaluation import Score

_HEADINGS = ("Se", "Sp", "Acc", "Dice", "IoU", "MCC", "AUC", "clDice", "Thin", "Image")


class Format(StrEnum):
    TABLE = "table"
    CSV = "csv"
    JSON = "json"


def evaluate(
    model: Annotated[
        str | None, typer.Option(metavar="M", help="A name, name@version or a model file.")
    ] = None,
    manifest: data.ManifestOption = None,
    dataset: data.DatasetOption = None,
    images: data.ImagesOption = None,
    masks: data.MasksOption = None,
    fields: data.FieldsOption = None,
    form: Annotated[Format, typer.Option("--format", help="How to print the scores.")] = (
        Format.TABLE
    ),
    roc: Annotated[
        Path | None, typer.Option(metavar="FILE", help="Plot ROC curves (.png, .svg or .pdf).")
    ] = None,
    overlays: Annotated[
        Path | None, typer.Option(metavar="DIR", help="Draw each image's errors here.")
    ] = None,
) -> None:
    """Score a model on the test rows of a manifest, or on folders of photographs and masks."""
    if roc and roc.suffix.lower() not in (".png", ".svg", ".pdf"):
        raise typer.BadParameter("--roc must end in .png, .svg or .pdf.")
    examples = data.list_examples("test", manifest, dataset, (images, masks, fields))

    from funduswatch.retina.tasks import load_model
    from funduswatch.training import evaluation, pictures

    loaded = load_model(model)
    scores = evaluation.evaluate(loaded, examples, ProgressReport(), overlays)
    means = evaluation.means(scores)
    if form is Format.JSON:
        head = {"model": loaded.label, "model_sha256": loaded.sha256}
        rows = {"means": list(map(_row, means)), "images": list(map(_row, scores))}
        typer.echo(json.dumps(head | rows, indent=2))
    elif form is Format.CSV:
        _print_csv([_row(score) for score in (*scores, *means)])
    else:
        typer.echo(f"{loaded.label}, threshold {loaded.manifest.threshold:.3f}")
        _print_tables(scores, means)
    if seen := sorted({(s.dataset, s.image) for s in scores if s.images_in_training}):
        names = ", ".join(printable(image) for _, image in seen)
        typer.echo(
            f"Warning: the model's training data holds {len(seen)} of these images, so their "
            f"scores flatter it: {names}",
            err=True,
        )
    if roc:
        curves = {
            f"{mean.dataset} (AUC {mean.figures['auc']:.3f})": mean.roc
            for mean in means
            if mean.region == evaluation.FIELD and mean.roc is not None
        }
        roc.parent.mkdir(parents=True, exist_ok=True)
        title = f"{loaded.label}: mean ROC inside the field"
        pictures.write_roc(roc, title, evaluation.ROC_RATES, curves)


def _row(score: "Score") -> dict[str, Any]:
    from funduswatch.training.evaluation import FIGURES

    return {
        "dataset": score.dataset,
        "image": score.image or "mean",
        "rater": score.rater,
        "region": score.region,
        "images": score.images,
        "images_in_training": int(score.images_in_training),
    } | {name: round(score.figures[name], 6) if name in score.figures else None for name in FIGURES}


def _print_csv(rows: list[dict[str, Any]]) -> None:
    writer = csv.DictWriter(sys.stdout, list(rows[0]))
    writer.writeheader()
    for row in rows:
        writer.writerow({key: as_text(value) for key, value in row.items()})


def _print_tables(scores: list["Score"], means: list["Score"]) -> None:
    from funduswatch.training.evaluation import FIELD, FIGURES, FRAME, MODEL

    shown = [*(score for score in scores if score.rater == MODEL), *means]
    for dataset in dict.fromkeys(score.dataset for score in scores):
        for region, words in ((FIELD, "inside the field of view"), (FRAME, "on the whole frame")):
            typer.secho(f"\n{printable(dataset)}, {words}", bold=True)
            rows = [
                [
                    *(f"{s.figures[name]:.4f}" if name in s.figures else "-" for name in FIGURES),
                    (s.image or f"mean of {s.images}")
                    + ("" if s.rater == MODEL else ", second observer"),
                ]
                for s in shown
                if (s.dataset, s.region) == (dataset, region)
            ]
            print_table(rows, _HEADINGS)
