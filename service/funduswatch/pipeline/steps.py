"""The one pipeline: predict, then measure, then render. The worker and the library both run it."""

import time
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from dataclasses import asdict, dataclass, replace
from functools import cached_property
from typing import Any

from numpy.typing import NDArray

from funduswatch.core.build import BUILD
from funduswatch.core.orientation import Orientation
from funduswatch.forest.model import ModelSet
from funduswatch.imaging.decode import Picture
from funduswatch.imaging.encode import encode_jpeg, encode_png
from funduswatch.imaging.overlay import draw_overlay
from funduswatch.measures.catalogue import (
    Measurements,
    Unmeasured,
    in_all_units,
    none_measured,
    reasons_in,
)
from funduswatch.measures.flags import Flag, Quality, check_side
from funduswatch.measures.graph import VesselGraph
from funduswatch.measures.profiles import fit_widths
from funduswatch.measures.quality import Region, assess_quality, is_measurable
from funduswatch.measures.segments import SEGMENTS_FILE, encode_segments
from funduswatch.measures.tree import VesselTree
from funduswatch.measures.vessels import choose_scale, measure_vessels
from funduswatch.measures.zones import Anchors
from funduswatch.pipeline.fundus import find_fundus
from funduswatch.pipeline.metadata import Options
from funduswatch.retina.artery_vein.painting import ARTERY, CROSSING, PALETTE, VEIN
from funduswatch.retina.colour import looks_grey
from funduswatch.retina.landmarks.values import Landmarks
from funduswatch.retina.tasks import ARTERY_VEIN, LANDMARKS, TASKS, VESSELS, task_of
from funduswatch.retina.vessels.task import graph_of

_FINE_FIELD_PX = 2000
"""Above this diameter even thin vessels are wide enough to stay clear in a coarser JPEG."""


@dataclass(frozen=True, eq=False)
class Findings:
    """What measuring the predictions has found."""

    tree: VesselTree
    measurements: Measurements
    unmeasured: dict[str, Unmeasured]
    """Why each null measurement is null, by its name without a unit."""
    quality: Quality
    notes: tuple[str, ...] = ()

    @property
    def graph(self) -> VesselGraph:
        return self.tree.graph


class Pipeline:
    """One photograph's way through the steps. Each step runs once, and only if it is asked for.

    `masks` are (H, W) arrays by task name, each of which stands in for that task's model. A task
    with neither a model nor a mask is left out. `known` are predictions that are made already.
    Raises `ImageRefusedError` if there is no fundus.
    """

    def __init__(
        self,
        picture: Picture,
        models: ModelSet,
        options: Options,
        masks: Mapping[str, NDArray[Any]] | None = None,
        known: Mapping[str, Any] | None = None,
    ) -> None:
        self.picture, self.options = picture, options
        self._masks, self._known = masks or {}, known or {}
        self.models = {task_of(m).name: m for m in models if task_of(m).name not in self._masks}
        self.timings_ms: dict[str, float] = {}
        if any(mask.shape != picture.rgb.shape[:2] for mask in self._masks.values()):
            raise ValueError(f"a mask must have the picture's shape, {picture.rgb.shape[:2]}")
        with timed(self.timings_ms, "field"):
            self.field = replace(
                find_fundus(picture.rgb), orientation=Orientation(options.orientation)
            )

    @cached_property
    def predictions(self) -> dict[str, Any]:
        """Predict: each task's prediction, by the task's name."""
        found: dict[str, Any] = {}
        for task in TASKS:
            if task.name in self._known:
                found[task.name] = self._known[task.name]
            elif task.name in self._masks:
                found[task.name] = task.code.from_mask(self._masks[task.name], self.field)
            elif model := self.models.get(task.name):
                with timed(self.timings_ms, "segment" if task.name == VESSELS else task.name):
                    found[task.name] = task.code.predict(self.picture.rgb, self.field, model, found)
        return found

    @property
    def landmarks(self) -> Landmarks:
        """The disc, fovea and side. Without a model or a mask for them, none is in view."""
        return self.predictions.get(LANDMARKS) or Landmarks(self.field)

    @cached_property
    def findings(self) -> Findings:
        """Measure: the vessel graph, the measurements, and the photograph's quality."""
        rgb, dicom, vessels = self.picture.rgb, self.picture.dicom, self.predictions[VESSELS]
        with timed(self.timings_ms, "measure"):
            (height, width), site = rgb.shape[:2], self.options.micrometres_per_pixel
            scale = choose_scale(
                self.field.diameter_px,
                dicom.pixel_spacing_um if dicom else None,
                site.get(f"{width}x{height}") or site.get(f"{height}x{width}"),
            )
            graph = graph_of(vessels)
            classified = self.predictions.get(ARTERY_VEIN)
            tree = VesselTree(
                graph,
                fit_widths(rgb, vessels.mask, vessels.fov, graph),
                classified.artery_probability if classified else None,
                _anchors(self.landmarks),
            )
            values = measure_vessels(tree, vessels.fov)
            measurements = in_all_units(values, scale)
        with timed(self.timings_ms, "quality"):
            is_unclear = looks_grey(rgb) and not (dicom and dicom.is_red_free)
            quality = assess_quality(
                rgb,
                vessels.fov,
                self.field.centre_px,
                measurements,
                *_regions(self.landmarks),
                is_grey_of_unknown_kind=is_unclear,
            )
        flags = check_side(quality.flags, dicom.eye if dicom else None, self.landmarks.eye)
        quality = replace(quality, flags=flags)
        if is_measurable(quality):
            return Findings(tree, measurements, reasons_in(values), quality)
        note = "No measurements: too few vessels can be made out in this picture."
        values = none_measured(Unmeasured.TOO_POOR) | {"field_diameter": self.field.diameter_px}
        return Findings(tree, in_all_units(values, scale), reasons_in(values), quality, (note,))

    def tabulate(self) -> dict[str, bytes]:
        """The table of segments, by its file name. A picture too poor to measure has no rows."""
        found = self.findings
        with timed(self.timings_ms, "table"):
            scale, is_poor = found.measurements.scale_um_per_px, not is_measurable(found.quality)
            table = encode_segments(
                found.tree, scale, unmeasured=found.unmeasured, is_empty=is_poor
            )
            return {SEGMENTS_FILE: table}

    def describe(self) -> dict[str, Any]:
        """What the tasks add to `result.json`."""
        tasks = (task for task in TASKS if task.name in self.predictions)
        return {k: v for t in tasks for k, v in t.code.describe(self.predictions[t.name]).items()}

    def render(self) -> dict[str, bytes]:
        """Render: the masks and the overlay, by file name. It may draw on the picture's pixels."""
        # The overlay is about the picture alone. The side that is stated can be corrected later.
        flags = self.findings.quality.flags
        warnings = [flag.label for flag in flags if flag is not Flag.EYE_MISMATCH]
        with timed(self.timings_ms, "render"):
            files = {
                f"{name}.png": encode_png(plane, PALETTE if name == ARTERY_VEIN else None)
                for task in TASKS
                if task.name in self.predictions
                for name, plane in task.code.planes(self.predictions[task.name]).items()
            }
            rgb, model = self.picture.rgb, self.models.get(VESSELS)
            canvas = rgb if rgb.flags.writeable and rgb.flags.c_contiguous else rgb.copy()
            caption = f"funduswatch {model.label if model else 'given mask'}"
            found = self.predictions.get(ARTERY_VEIN)
            vessels = found.classes if found else self.predictions[VESSELS].mask
            draw_overlay(canvas, vessels, caption, warnings, *self.landmarks.drawing)
            is_fine = self.field.diameter_px > _FINE_FIELD_PX and not self.picture.dicom
            jpeg = encode_jpeg(canvas, quality=75, chroma="420") if is_fine else encode_jpeg(canvas)
            return files | {"overlay.jpg": jpeg}

    def render_dicom(self, overlay_jpeg: bytes, origin: str) -> tuple[dict[str, bytes], list[str]]:
        """For a DICOM source: the derived objects by file name, or a note on why there are none.

        `origin` stands for all that went into them, and goes into their UIDs.
        """
        if (header := self.picture.dicom_header) is None or not self.options.dicom_output:
            return {}, []
        with timed(self.timings_ms, "dicom"):
            from funduswatch.imaging.dicom import output  # pydicom is slow to load.

            if missing := " or ".join(output.missing_references(header)):
                return {}, [f"No DICOM output: the source has no usable {missing}."]
            manifest, findings = self.models[VESSELS].manifest, self.findings
            derivation = output.Derivation(BUILD, manifest.name, manifest.version, origin)
            flags = [(flag.value, flag.label) for flag in findings.quality.flags]
            mask, values = self.predictions[VESSELS].mask, asdict(findings.measurements)
            parts = [(output.DISC, LANDMARKS, self.landmarks.disc_mask)]
            if found := self.predictions.get(ARTERY_VEIN):
                both = found.classes == CROSSING
                parts.append((output.ARTERIES, ARTERY_VEIN, (found.classes == ARTERY) | both))
                parts.append((output.VEINS, ARTERY_VEIN, (found.classes == VEIN) | both))
            made_by = {t: (m.manifest.name, m.manifest.version) for t, m in self.models.items()}
            others = [
                output.Segment(kind, part, *made_by.get(task, ("mask", "0")))
                for kind, task, part in parts
                if part is not None
            ]
            files = output.derive_objects(
                header, derivation, mask, overlay_jpeg, values, flags, others
            )
            return files, []


def _anchors(found: Landmarks) -> Anchors | None:
    disc, fovea = found.disc, found.fovea
    fovea_px = (fovea.x_px, fovea.y_px) if fovea else None
    return Anchors((disc.x_px, disc.y_px), disc.diameter_px, fovea_px) if disc else None


def _regions(found: Landmarks) -> tuple[Region | None, Region | None]:
    """The disc, and the macula unless the photograph was aimed at the disc."""
    disc, macula, size_px = found.disc, found.macula, found.disc_diameter_px
    return (
        Region(disc.x_px, disc.y_px, size_px / 2) if disc else None,
        Region(macula.x_px, macula.y_px, size_px)
        if macula and found.centred_on != "disc"
        else None,
    )


@contextmanager
def timed(timings_ms: dict[str, float], stage: str) -> Iterator[None]:
    """Note under `stage` how long the block takes."""
    start = time.perf_counter()
    yield
    timings_ms[stage] = round(1000 * (time.perf_counter() - start), 1)
