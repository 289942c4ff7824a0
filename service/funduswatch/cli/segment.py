"""`funduswatch segment`."""

import gc
import sys
from collections import Counter
from collections.abc import Iterator
from contextlib import closing, contextmanager
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer

from funduswatch.cli.printing import printable
from funduswatch.errors import RefusedError

if TYPE_CHECKING:
    from funduswatch.analysis.facts import Refusal
    from funduswatch.operations.segment import Written
    from funduswatch.settings import Settings
    from funduswatch.workers.seam import Workers


def segment(
    paths: Annotated[
        list[Path], typer.Argument(metavar="PATH...", help="Photographs, or folders to search.")
    ],
    out: Annotated[
        Path, typer.Option("--out", "-o", metavar="DIR", help="Results go to DIR/<stem>/.")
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
    from rich.console import Console
    from rich.progress import MofNCompleteColumn, Progress

    from funduswatch.logs import configure_logging
    from funduswatch.operations.segment import Batch, Written
    from funduswatch.operations.segment_sources import find_sources
    from funduswatch.settings import load_settings
    from funduswatch.vessels.catalogue import load_model

    settings = load_settings(config, workers=workers)
    configure_logging("error", settings.log_format)
    chosen = load_model(model)
    sources = find_sources(paths, out)
    if not sources:
        raise RefusedError(f"There are no files in {printable(', '.join(map(str, paths)))}.")
    console = Console(stderr=True)
    columns = (*Progress.get_default_columns(), MofNCompleteColumn())
    bar = Progress(
        *columns,
        console=console,
        transient=True,
        # The bar has a thread, and a single file's worker is forked.
        disable=not console.is_terminal or len(sources) == 1,
        # Otherwise lines meant for a file or a pipe would go to the terminal, above the bar.
        redirect_stdout=sys.stdout.isatty(),
    )
    statuses: Counter[str] = Counter()
    with closing(_start_workers(settings, len(sources))) as pool, bar:
        task = bar.add_task(f"Segmenting with {chosen.label}", total=len(sources))
        for source, outcome in Batch(pool, chosen, settings, out).run(sources):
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
    from funduswatch.workers.local import count_cores
    from funduswatch.workers.start import start_workers

    count = min(settings.workers or count_cores(), files)
    return start_workers(settings.model_copy(update={"workers": count}))


def _describe(outcome: "Written | Refusal") -> str:
    from funduswatch.analysis.facts import Refusal

    if isinstance(outcome, Refusal):
        return f"{outcome.reason.status} ({outcome.reason}). {outcome.message}"
    done = "already done" if outcome.is_from_earlier_run else "done"
    remarks = [*(f"{flag.label}." for flag in outcome.flags), *outcome.notes]
    return "  ".join([f"{done}, in {outcome.folder}", *remarks])
