"""`funduswatch segment`."""

import gc
from collections import Counter
from collections.abc import Iterator
from contextlib import closing, contextmanager
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer

from funduswatch.cli.options import settings_from
from funduswatch.cli.printing import printable
from funduswatch.cli.progress import counting_bar
from funduswatch.core.errors import RefusedError

if TYPE_CHECKING:
    from funduswatch.admin.segment import Written
    from funduswatch.core.settings import Settings
    from funduswatch.pipeline.metadata import Refusal
    from funduswatch.workers.protocol import Workers


def segment(
    paths: Annotated[
        list[Path], typer.Argument(metavar="PATH...", help="Photographs, or folders to search.")
    ],
    out: Annotated[
        Path,
        typer.Option(
            "--out",
            "-o",
            metavar="DIR",
            help="Results go to DIR/<stem>/, and a table to DIR/results.csv.",
        ),
    ],
    model: Annotated[
        str | None,
        typer.Option(
            metavar="M", help="cascade, icf or gabor, with an optional @version, or a file."
        ),
    ] = None,
    workers: Annotated[
        int | None, typer.Option(metavar="N", help="Processes to use. Default: one for each core.")
    ] = None,
    config: Annotated[
        Path | None,
        typer.Option(
            metavar="FILE", help="Settings file. Default: the installed service's, if any."
        ),
    ] = None,
) -> None:
    """Segment files or folders, without the service or its database.

    It carries on past a bad file and then exits 1. Run again, it does only what is left.
    """
    from funduswatch.workers.child import use_one_thread

    use_one_thread()
    with _without_garbage_collection(len(paths) == 1 and not paths[0].is_dir()):
        _segment(paths, out, model, workers, config)


@contextmanager
def _without_garbage_collection(wanted: bool) -> Iterator[None]:
    """One file's time goes on loading libraries, and a fifth of that on collecting among them."""
    if wanted:
        gc.disable()
    try:
        yield
    finally:
        if wanted:
            gc.freeze()
            gc.enable()


def _segment(
    paths: list[Path], out: Path, model: str | None, workers: int | None, config: Path | None
) -> None:
    from funduswatch.admin.input_files import find_sources
    from funduswatch.admin.segment import Batch, Written
    from funduswatch.core.logs import configure_logging
    from funduswatch.retina.tasks import load_models

    settings = settings_from(config, workers=workers)
    configure_logging("error", settings.log_format)
    chosen = load_models(model)
    sources = find_sources(paths, out)
    if not sources:
        raise RefusedError(f"There are no files in {printable(', '.join(map(str, paths)))}.")
    bar = counting_bar(len(sources) > 1)  # A single file's worker is forked, so no thread may run.
    statuses: Counter[str] = Counter()
    with (
        closing(_start_workers(settings, len(sources))) as pool,
        closing(Batch(pool, chosen, settings, out).run(sources)) as outcomes,
        bar,
    ):
        task = bar.add_task(f"Segmenting with {chosen.label}", total=len(sources))
        for source, outcome in outcomes:
            status = "done" if isinstance(outcome, Written) else outcome.reason.status
            statuses[status] += 1
            print(printable(f"{source.path}: {_describe(outcome)}"), flush=True)
            bar.advance(task)
    print(", ".join(f"{count} {status}" for status, count in sorted(statuses.items())))
    if statuses["rejected"] or statuses["failed"]:
        raise typer.Exit(1)


def _start_workers(settings: "Settings", files: int) -> "Workers":
    if files == 1 and not settings.cluster_scheduler:
        from funduswatch.workers.single import SingleWorker

        return SingleWorker(settings.job_seconds, settings.worker_memory_mb)
    from funduswatch.workers.local import count_cores, start_workers

    count = min(settings.workers or count_cores(), files)
    return start_workers(settings.model_copy(update={"workers": count}))


def _describe(outcome: "Written | Refusal") -> str:
    from funduswatch.admin.formatting import EYES, flag_labels
    from funduswatch.pipeline.metadata import Refusal

    if isinstance(outcome, Refusal):
        return f"{outcome.reason.status} ({outcome.reason}). {outcome.message}"
    done, row = "already done" if outcome.is_from_earlier_run else "done", outcome.row
    about = [row["patient_id"] and f"Patient {row['patient_id']}", EYES.get(row["eye"])]
    remarks = [f"{remark}." for remark in (*about, *flag_labels(row)) if remark]
    return "  ".join([f"{done}, in {outcome.folder}", *remarks, *outcome.notes])
