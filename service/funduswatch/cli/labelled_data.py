"""What `train` and `evaluate` share: where the labelled photographs are."""

from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer

if TYPE_CHECKING:
    from funduswatch.training.examples import Example, Split
    from funduswatch.training.landmarks.examples import LandmarkExample

ManifestOption = Annotated[
    Path | None,
    typer.Option(metavar="CSV", help="A table with the columns split and image, and the labels."),
]
DatasetOption = Annotated[
    list[str] | None,
    typer.Option(metavar="NAME", help="Use only this data set of the manifest. Repeatable."),
]
ImagesOption = Annotated[
    Path | None, typer.Option(metavar="DIR", help="Photographs, in place of a manifest.")
]
MasksOption = Annotated[
    Path | None,
    typer.Option(metavar="DIR", help="The task's masks, named like the photographs."),
]
FieldsOption = Annotated[
    Path | None, typer.Option(metavar="DIR", help="Field-of-view masks, if there are any.")
]


def list_examples(
    split: "Split",
    manifest: Path | None,
    datasets: list[str] | None,
    folders: tuple[Path | None, Path | None, Path | None],
) -> "list[Example]":
    """Return the examples of a manifest's `split`, or of the image, mask and field folders."""
    from funduswatch.training.examples import pair_folders, read_manifest

    images, masks, fields = folders
    if manifest and not any(folders):
        return read_manifest(manifest, split, datasets or ())
    if images and masks and not manifest and not datasets:
        return pair_folders(images, masks, fields)
    raise typer.BadParameter("Give either --manifest (and --dataset), or --images and --masks.")


def list_landmark_examples(
    split: "Split",
    manifest: Path | None,
    datasets: list[str] | None,
    folders: tuple[Path | None, Path | None, Path | None],
) -> "list[LandmarkExample]":
    """As `list_examples`, for discs and foveas. The masks in a folder are those of discs."""
    from funduswatch.training.landmarks.examples import LandmarkExample, read_landmarks

    if manifest and not any(folders):
        return read_landmarks(manifest, split, datasets or ())
    pairs = list_examples(split, manifest, datasets, folders)
    return [LandmarkExample(pair.dataset, pair.image, disc=pair.vessels) for pair in pairs]


def list_artery_vein_examples(
    split: "Split",
    manifest: Path | None,
    datasets: list[str] | None,
    folders: tuple[Path | None, Path | None, Path | None],
) -> "list[Example]":
    """As `list_examples`, with masks that show arteries red and veins blue."""
    from funduswatch.training.artery_vein.examples import read_artery_vein

    if manifest and not any(folders):
        return read_artery_vein(manifest, split, datasets or ())
    return list_examples(split, manifest, datasets, folders)
