"""`funduswatch evaluate`."""

import csv
import json
import sys
from collections.abc import Mapping, Sequence
from enum import StrEnum
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any

import typer

from funduswatch.cli import labelled_data as data
from funduswatch.cli.printing import print_table, printable
from funduswatch.cli.progress import ProgressReport
from funduswatch.core.spreadsheet import as_text

if TYPE_CHECKING:
    from funduswatch.forest.model import Model
    from funduswatch.training.evaluation import Score
    from funduswatch.training.scores import TaskScore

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

    from funduswatch.retina.tasks import LANDMARKS, VESSELS, load_model, task_of
    from funduswatch.training import evaluation, pictures
    from funduswatch.training.artery_vein import evaluation as artery_vein
    from funduswatch.training.landmarks import evaluation as landmarks

    loaded, where = load_model(model), (manifest, dataset, (images, masks, fields))
    if (task := task_of(loaded).name) != VESSELS:
        if roc:
            raise typer.BadParameter("--roc is for vessel models.")
        if task == LANDMARKS:
            discs = data.list_landmark_examples("test", *where)
            found = landmarks.evaluate_landmarks(loaded, discs, ProgressReport(), overlays)
            _print_task(loaded, form, found, landmarks.FIGURES, landmarks.MEDIANS)
        else:
            labels = data.list_artery_vein_examples("test", *where)
            found = artery_vein.evaluate_artery_vein(loaded, labels, ProgressReport(), overlays)
            _print_task(loaded, form, found, artery_vein.FIGURES)
        return
    examples = data.list_examples("test", *where)
    scores = evaluation.evaluate(loaded, examples, ProgressReport(), overlays)
    means = evaluation.means(scores)
    if form is Format.TABLE:
        typer.echo(f"{loaded.label}, threshold {loaded.manifest.threshold:.3f}")
        _print_tables(scores, means)
    else:
        _print_rows(loaded, form, list(map(_row, scores)), list(map(_row, means)))
    _warn_of_training_images(scores)
    if roc:
        curves = {
            f"{mean.dataset} (AUC {mean.figures['auc']:.3f})": mean.roc
            for mean in means
            if mean.region == evaluation.FIELD and mean.roc is not None
        }
        roc.parent.mkdir(parents=True, exist_ok=True)
        title = f"{loaded.label}: mean ROC inside the field"
        pictures.write_roc(roc, title, evaluation.ROC_RATES, curves)


def _print_task(
    model: "Model",
    form: Format,
    scores: "list[TaskScore]",
    headings: Mapping[str, str],
    medians: Sequence[str] = (),
) -> None:
    from funduswatch.training.scores import summarise

    means, names = summarise(scores, medians), list(headings)
    remark = "; median error" if medians else ""
    if form is Format.TABLE:
        typer.echo(model.label)
        for mean in means:
            typer.secho(f"\n{printable(mean.dataset)}", bold=True)
            rows = [
                [*_cells(s.figures, names), s.image or f"mean of {s.images}{remark}"]
                for s in (*scores, mean)
                if s.dataset == mean.dataset
            ]
            print_table(rows, (*headings.values(), "Image"))
    else:
        images, summaries = (
            [{"dataset": s.dataset, "image": s.image or "mean"} | _numbers(s, names) for s in part]
            for part in (scores, means)
        )
        _print_rows(model, form, images, summaries)
    _warn_of_training_images(scores)


def _warn_of_training_images(scores: "Sequence[Score | TaskScore]") -> None:
    if seen := sorted({(s.dataset, s.image or "") for s in scores if s.images_in_training}):
        names = ", ".join(printable(image) for _, image in seen)
        typer.echo(
            f"Warning: the model's training data holds {len(seen)} of these images, so their "
            f"scores flatter it: {names}",
            err=True,
        )


def _row(score: "Score") -> dict[str, Any]:
    from funduswatch.training.evaluation import FIGURES

    return {
        "dataset": score.dataset,
        "image": score.image or "mean",
        "rater": score.rater,
        "region": score.region,
    } | _numbers(score, FIGURES)


def _numbers(score: "Score | TaskScore", names: Sequence[str]) -> dict[str, Any]:
    figures = {
        name: round(score.figures[name], 6) if name in score.figures else None for name in names
    }
    return {"images": score.images, "images_in_training": int(score.images_in_training), **figures}


def _cells(figures: Mapping[str, float], names: Sequence[str]) -> list[str]:
    return [f"{figures[name]:.4f}" if name in figures else "-" for name in names]


def _print_rows(
    model: "Model", form: Format, images: list[dict[str, Any]], means: list[dict[str, Any]]
) -> None:
    if form is Format.JSON:
        head = {"model": model.label, "model_sha256": model.sha256}
        typer.echo(json.dumps(head | {"means": means, "images": images}, indent=2))
        return
    rows = [*images, *means]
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
                    *_cells(s.figures, FIGURES),
                    (s.image or f"mean of {s.images}")
                    + ("" if s.rater == MODEL else ", second observer"),
                ]
                for s in shown
                if (s.dataset, s.region) == (dataset, region)
            ]
            print_table(rows, _HEADINGS)
