"""`funduswatch.analyse_many`: many files on all cores, as rows of a table."""

import os
from collections.abc import Iterable
from dataclasses import asdict
from pathlib import Path

import joblib
from tqdm import tqdm

from funduswatch.admin.input_files import InputFile, find_sources
from funduswatch.admin.result_table import FileRow, refusal_row, result_row
from funduswatch.core.errors import ImageRefusedError
from funduswatch.core.reasons import Reason
from funduswatch.library.analysis import analyse_loaded
from funduswatch.library.corrections import Corrections
from funduswatch.library.sources import load_to_keep
from funduswatch.measures.vessels import ImplausibleScaleError
from funduswatch.pipeline.metadata import Refusal
from funduswatch.pipeline.naming import PathRules
from funduswatch.retina.tasks import ModelSpec, load_models
from funduswatch.workers.failure import as_job_failure

_Path = str | os.PathLike[str]


def analyse_many(
    paths: _Path | Iterable[_Path],
    model: ModelSpec = None,
    *,
    micrometres_per_pixel: float | None = None,
    workers: int | None = None,
    progress: bool = True,
) -> list[FileRow]:
    """Analyse files and folders, and return a row for each file, as `pandas.DataFrame` takes them.

    A file without a result has a row too, with its `status` and `reason`. `workers` is the number
    of processes, by default one for each core. Nothing is written.
    """
    if workers is not None and workers < 1:
        raise ValueError(f"workers must be 1 or more, not {workers}")
    load_models(model)  # So that a wrong name is one error, and not one for each file.
    named = [paths] if isinstance(paths, str | os.PathLike) else paths
    files = find_sources([Path(path) for path in named])
    count = max(1, min(workers or joblib.cpu_count(), len(files)))
    # Unlike those of multiprocessing, these processes do not run the user's script again.
    with joblib.parallel_config("loky", inner_max_num_threads=1):
        rows = joblib.Parallel(count, return_as="generator", max_nbytes=None)(
            joblib.delayed(_row)(file, Path.cwd(), _anywhere(model), micrometres_per_pixel)
            for file in files
        )
        return list(tqdm(rows, total=len(files), unit="file", disable=not progress))


def _anywhere(model: ModelSpec) -> ModelSpec:
    """Processes are reused, and stay in the folder in which they started."""
    is_file = isinstance(model, str | Path) and Path(model).is_file()
    return Path(str(model)).absolute() if is_file else model


def _row(file: InputFile, folder: Path, model: ModelSpec, um_per_px: float | None) -> FileRow:
    models = load_models(model)
    try:
        if file.is_found_link:
            raise ImageRefusedError(Reason.NOT_A_REGULAR_FILE)
        loaded = load_to_keep(folder / file.path)
        found = analyse_loaded(loaded, file.relative, models, um_per_px, Corrections())
    except ImplausibleScaleError as error:
        raise ValueError(f"{file.path}: {error}") from None
    except ImageRefusedError as error:
        refusal = Refusal.from_error(error)
    except OSError:
        refusal = Refusal(Reason.UNREADABLE)
    except Exception as error:
        refusal = Refusal(as_job_failure(error).reason)
    else:
        flags, values = [flag.value for flag in found.quality.flags], asdict(found.measurements)
        label = next(iter(models)).label
        return _without_folder(result_row(str(file.path), found.identity, flags, label, values))
    identity = PathRules().identify(file.relative, refusal.dicom, refusal.exif_time)
    return _without_folder(refusal_row(str(file.path), identity, refusal))


def _without_folder(row: FileRow) -> FileRow:
    return {column: value for column, value in row.items() if column != "result_dir"}
