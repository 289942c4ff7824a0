"""How steady the vessel measurements are, how they agree with human labels, and what they cost.

python -m benchmarks.measurements DATA_FOLDER [--split train]
"""

import argparse
import csv
import statistics
import time
import warnings
from collections import defaultdict
from dataclasses import replace
from pathlib import Path

import cv2
import numpy as np

from docs.measurement_table import rows, table
from funduswatch.forest.model import ModelSet
from funduswatch.imaging.decode import decode_image, picture_from_array
from funduswatch.measures.catalogue import KEYS, in_all_units
from funduswatch.measures.graph import VesselGraph
from funduswatch.measures.profiles import FittedWidths
from funduswatch.measures.vessels import measure_vessels
from funduswatch.pipeline.metadata import Options
from funduswatch.pipeline.steps import Pipeline
from funduswatch.retina.artery_vein.task import classes_of
from funduswatch.retina.tasks import ARTERY_VEIN, LANDMARKS, VESSELS, load_models
from funduswatch.retina.vessels.task import graph_of
from funduswatch.training.examples import read_manifest
from funduswatch.training.labelled import load

ALL_VESSELS = (
    "vessel_density_fraction",
    "centre_line_length_px",
    "calibre_median_px",
    "calibre_iqr_px",
    "tortuosity_ratio",
    "fractal_dimension",
    "branch_point_count",
)
EQUIVALENTS = ("crae_px", "crve_px", "avr")
HRF_DEGREES = 45


def read(path: Path) -> np.ndarray:
    return decode_image(path.read_bytes()).rgb


def pipeline(rgb: np.ndarray, masks: dict[str, np.ndarray] | None = None) -> Pipeline:
    models = ModelSet(()) if masks else load_models()
    return Pipeline(picture_from_array(np.ascontiguousarray(rgb)), models, Options(), masks)


def values(measurements, zoom: float = 1) -> dict[str, float]:
    """By key, with NaN for null, and with pixels as they were before the zoom."""
    found = {key: getattr(measurements, key) for key in KEYS if key != "scale_source"}
    return {
        key: np.nan if value is None else value / (zoom if key.endswith("_px") else 1)
        for key, value in found.items()
    }


def measured(rgb: np.ndarray, masks=None, zoom: float = 1) -> dict[str, float]:
    return values(pipeline(rgb, masks).findings.measurements, zoom)


def column(results: list[dict[str, float]], key: str) -> np.ndarray:
    return np.array([result[key] for result in results])


def cropped(whole: Pipeline) -> np.ndarray:
    """A 30-degree circle of the photograph, as near to the disc as the field allows."""
    field, rgb = whole.field, whole.picture.rgb
    radius = field.diameter_px / 2 * 30 / HRF_DEGREES
    (x, y), slack = field.centre_px, field.diameter_px / 2 - radius
    x = np.clip(whole.landmarks.disc.x_px, x - slack, x + slack)
    inside = cv2.circle(np.zeros_like(rgb), (round(x), round(y)), round(radius), (1, 1, 1), -1)
    return (rgb * inside)[:, max(round(x - radius) - 30, 0) : round(x + radius) + 30]


def cell(percents: list[float], shares: list[float]) -> str:
    """A figure for each kind of vessel, and the share of photographs with a value unless all."""
    text = ", ".join("-" if np.isnan(each) else f"{each:.1f}" for each in percents)
    return text if min(shares) == 1 else f"{text} ({min(shares):.0%})"


def steadiness(data: Path, hrf: list[dict[str, str]]) -> list[dict[str, float]]:
    """Print the manual's table, and return the measurements of the unchanged photographs."""
    eyes = defaultdict(list)
    for path in sorted((data / "repeats").iterdir()):
        eyes[path.name.split("_")[0]].append(measured(read(path)))
    wholes, changed = [], ([], [], [])
    for row in hrf:
        whole = pipeline(rgb := read(data / row["image"]))
        wholes.append(values(whole.findings.measurements))
        quarter = cv2.resize(rgb, None, fx=0.25, fy=0.25, interpolation=cv2.INTER_AREA)
        changed[0].append(measured(quarter, zoom=0.25))
        changed[1].append(measured(cv2.GaussianBlur(rgb, (0, 0), 5)))
        changed[2].append(measured(cropped(whole)))
    figures = {}
    for name, _, keys in rows():
        shots = np.array([[column(eye, key) for eye in eyes.values()] for key in keys])
        spreads = 100 * np.nanstd(shots, axis=2, ddof=1) / np.nanmean(shots, axis=2)
        figures[name] = [cell(np.nanmean(spreads, axis=1), np.isfinite(shots).mean(axis=(1, 2)))]
        for results in changed:
            shifts = 100 * np.abs([column(results, key) / column(wholes, key) - 1 for key in keys])
            figures[name].append(cell(np.nanmean(shifts, axis=1), np.isfinite(shifts).mean(axis=1)))
    print(table(figures))
    for key in EQUIVALENTS[:2]:
        shifts = np.abs([column(results, key) / column(wholes, key) - 1 for results in changed])
        print(
            f"`{key}`, worst image at a quarter, blurred, cropped:",
            *(f"{worst:.1%}" for worst in np.nanmax(shifts, axis=1)),
            f"and over 5% in {np.count_nonzero(shifts > 0.05)} of {shifts.size}",
        )
    return wholes


def agree(ours: list[dict[str, float]], truths: list[dict[str, float]], key: str) -> str:
    pairs = np.array([column(ours, key), column(truths, key)])
    one, other = pairs[:, np.isfinite(pairs).all(axis=0)]
    text = f"{np.corrcoef(one, other)[0, 1]:.2f}, {np.mean(one / other - 1):+.1%}"
    return f"{text}, {np.mean(np.abs(one - other)):.3f} (n = {len(one)})" if key == "avr" else text


def print_agreement(keys: tuple[str, ...], raters: dict[str, tuple[list, list]]) -> None:
    print(f"\n| Measure | {' | '.join(raters)} |\n|{'---|' * (len(raters) + 1)}")
    for key in keys:
        print(f"| `{key}` | {' | '.join(agree(*pair, key) for pair in raters.values())} |")


def half_height_widths(green: np.ndarray, graph: VesselGraph) -> np.ndarray:
    """Widths that assume no shape: between the places where each side has climbed half-way."""
    places, widths = graph.points_px @ (1, 1j), np.full(len(graph.points_px), np.nan)
    known, step = np.flatnonzero(graph.widths_px > 0), 0.25
    for run in np.split(known, np.flatnonzero(np.diff(known) > 1) + 1):
        for piece in np.array_split(run, max(len(run) // 24, 1)):
            across = 1j * np.exp(1j * np.angle(places[piece + 2] - places[piece - 2]))
            half = np.median(graph.widths_px[piece]) / 2
            reach = np.arange(0, half + 0.005 * graph.field_diameter_px, step)
            widths[piece] = 0
            for side in (across, -across):
                cuts = (places[piece, None] + np.outer(side, reach)).astype(np.complex64)
                levels = cv2.remap(green, cuts.real.copy(), cuts.imag.copy(), cv2.INTER_LINEAR)
                profile = levels.mean(axis=0)
                wall = profile[: int(half / step) + 1].argmin()
                is_past = profile[wall:] > (profile[wall] + profile[wall:].max()) / 2
                widths[piece] += step * (wall + is_past.argmax() - 0.5)
    return np.where(widths > 0, widths, np.nan)


def equivalents_against_labels(data: Path, hrf: list[dict[str, str]], ours: list) -> None:
    truths = defaultdict(list)
    for row in hrf:
        label = cv2.imread(str(data / row["artery_vein"]))[..., ::-1]
        x, y, diameter = (round(float(row[f"disc_{name}"])) for name in ("x", "y", "diameter"))
        disc = cv2.circle(np.zeros(label.shape[:2], np.uint8), (x, y), diameter // 2, 1, -1)
        masks = {
            VESSELS: (label > 127).any(axis=2),
            LANDMARKS: disc,
            ARTERY_VEIN: classes_of(label),
        }
        given = pipeline(read(data / row["image"]), masks)
        tree, green = given.findings.tree, given.picture.rgb[..., 1].astype(np.float32)
        for name, widths in {
            "Fitted widths": tree.fitted.widths_px,
            "Widths at half height": half_height_widths(green, tree.graph),
            "Widths as drawn": tree.graph.widths_px,
        }.items():
            found = measure_vessels(replace(tree, fitted=FittedWidths(widths, 0)), given.field.mask)
            truths[name].append(values(in_all_units(found, None)))
    print_agreement(EQUIVALENTS, {name: (ours, found) for name, found in truths.items()})


def vessels_against_labels(data: Path, split: str) -> None:
    raters = defaultdict(lambda: ([], []))
    for dataset in ("drive", "stare", "chase", "hrf"):
        for example in read_manifest(data / "manifest.csv", split, [dataset]):
            labelled = load(example)
            rated = {dataset.upper(): measured(labelled.rgb)}
            if dataset == "drive" and labelled.second_observer is not None:
                rated["second observer"] = measured(
                    labelled.rgb, {VESSELS: labelled.second_observer}
                )
            truth = measured(labelled.rgb, {VESSELS: labelled.vessels})
            for rater, found in rated.items():
                raters[rater][0].append(found)
                raters[rater][1].append(truth)
    print_agreement(ALL_VESSELS, raters)


def cost(data: Path, hrf: list[dict[str, str]]) -> None:
    spans = []
    for row in hrf:
        steps = pipeline(read(data / row["image"]))
        marks = [time.process_time()]
        graph_of(steps.predictions[VESSELS])
        marks.append(time.process_time())
        assert steps.findings.measurements and steps.tabulate()
        spans.append(1000 * np.diff([*marks, time.process_time()]))
    predicting, measuring = map(statistics.median, np.transpose(spans))
    print(
        f"\nHRF, CPU time: the models and the graph take {predicting:.0f} ms;",
        f"measurements, quality and the table of segments add {measuring:.0f} ms",
    )


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("data", type=Path)
    parser.add_argument("--split", default="test")
    arguments = parser.parse_args()
    data, split = arguments.data, arguments.split
    cv2.setNumThreads(1)
    # A measurement that is null throughout has no mean, and the tables show a dash for it.
    warnings.filterwarnings("ignore", "Mean of empty slice|Degrees of freedom")
    with (data / "anatomy.csv").open() as file:
        hrf = [r for r in csv.DictReader(file) if (r["dataset"], r["split"]) == ("hrf", split)]
    equivalents_against_labels(data, hrf, steadiness(data, hrf))
    vessels_against_labels(data, split)
    cost(data, hrf)


if __name__ == "__main__":
    main()
